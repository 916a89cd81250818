package security

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

const rabbitLoginError = "refuses the user or the password"

// securedNode is a node that takes every kind of login. Its TLS port has a certificate for localhost.
type securedNode struct {
	*brokers.Rabbit
	authority *authority
	tlsAddr   string
}

func TestRabbit(t *testing.T) {
	t.Parallel()
	node := securedNode{authority: newAuthority(t), tlsAddr: rig.FreeAddr(t)}
	keyFile := filepath.Join(node.authority.dir, "signing.pem")
	public, err := x509.MarshalPKIXPublicKey(node.authority.key.Public())
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}), 0o600))
	node.Rabbit = brokers.PrivateRabbit(t, fmt.Sprintf(`listeners.ssl.default = %s
ssl_options.cacertfile = %[2]s/ca.pem
ssl_options.certfile = %[2]s/server.pem
ssl_options.keyfile = %[2]s/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
auth_backends.1 = internal
auth_backends.2 = rabbit_auth_backend_oauth2
auth_oauth2.resource_server_id = rabbitmq
auth_oauth2.default_key = static
auth_oauth2.signing_keys.static = %[3]s`, node.tlsAddr, node.authority.dir, keyFile),
		"rabbitmq_auth_mechanism_ssl", "rabbitmq_auth_backend_oauth2")
	for name, test := range map[string]func(*fixture){
		"password rotates":    node.passwordRotates,
		"certificate rotates": node.certificateRotates,
		"token is renewed":    node.tokenIsRenewed,
		"inline secrets":      node.inlineSecrets,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, brokers.PrivateNATS(t, ""), node.NewVhost(t))
			f.Write("ca.pem", []byte(node.authority.pem))
			test(f)
		})
	}
}

func (n securedNode) url(f *fixture) string {
	return fmt.Sprintf(`url = "amqps://%s/%s", `, strings.Replace(n.tlsAddr, "127.0.0.1", "localhost", 1), f.Vhost.Name)
}

func (f *fixture) api(method, path, body string) []byte {
	f.T.Helper()
	answer, err := f.Vhost.Rabbit.API(method, path, body)
	rig.Must(f.T, err)
	return answer
}

func (f *fixture) putUser(name, password string) {
	f.api(http.MethodPut, "users/"+name, fmt.Sprintf(`{"password":%q,"tags":"management"}`, password))
	rig.Must(f.T, f.Vhost.Permit(brokers.User{Name: name}, brokers.Everything))
}

func (n securedNode) passwordRotates(f *fixture) {
	f.putUser("rotating", secretPrefix+"one")
	f.secret("password", secretPrefix+"one\n")
	f.configure(plainNATS, n.url(f)+`user = "rotating", password_file = "password", management_url = "${MANAGEMENT_URL}", `+trusting)
	f.start()
	f.rotate(func() {
		f.putUser("rotating", secretPrefix+"two")
		f.api(http.MethodDelete, "connections/username/rotating", "")
	}, func() { f.secret("password", secretPrefix+"two\n") }, rabbitLoginError)
	f.finish()
}

func (n securedNode) certificateRotates(f *fixture) {
	f.putUser("first", "unused")
	f.putUser("second", "unused")
	f.certify(n.authority, "first")
	f.configure(plainNATS, n.url(f)+mutualTLS)
	f.start()
	f.rotate(func() { f.api(http.MethodDelete, "users/first", "") }, func() { f.certify(n.authority, "second") }, "refuses the certificate")
	f.finish()

	f.certify(newAuthority(f.T), "second")
	f.checkLoginFails("unknown authority")
	f.Write("ca.pem", []byte(n.authority.pem))
	f.checkLoginFails("certificate")
	f.configure(plainNATS, strings.Replace(n.url(f), "localhost", "127.0.0.1", 1)+mutualTLS)
	f.checkLoginFails("certificate for 127.0.0.1")
}

func (n securedNode) inlineSecrets(f *fixture) {
	f.putUser("inline", secretPrefix+"right")
	for _, broker := range []string{`url = "amqp://inline:${SECRET}@${AT}"`, `url = "amqp://${AT}", user = "inline", password = "${SECRET}"`} {
		f.configure(plainNATS, broker+fmt.Sprintf(`, management_url = "http://inline:${SECRET}@%s"`, brokers.Addr(n.ManagementPort)))
		f.Env = append(f.Env, "AT="+n.Addr()+"/"+f.Vhost.Name, "SECRET="+secretPrefix+"wrong")
		f.checkLoginFails(rabbitLoginError)
		f.Env = append(f.Env, "SECRET="+secretPrefix+"right")
		f.start()
		f.finish()
	}
}

// token returns an OAuth 2 token that may read and configure everything, and write to what matches writable, in the fixture's vhost.
func (n securedNode) token(f *fixture, life time.Duration, writable string) string {
	encode := base64.RawURLEncoding.EncodeToString
	text := encode([]byte(`{"alg":"ES256","kid":"static"}`)) + "." + encode(fmt.Appendf(nil,
		`{"sub":"router","aud":"rabbitmq","exp":%d,"scope":"rabbitmq.configure:%[2]s/* rabbitmq.read:%[2]s/* rabbitmq.write:%[2]s/%[3]s"}`,
		time.Now().Add(life).Unix(), f.Vhost.Name, writable))
	digest := sha256.Sum256([]byte(text))
	first, second, err := ecdsa.Sign(rand.Reader, n.authority.key, digest[:])
	rig.Must(f.T, err)
	return text + "." + encode(append(first.FillBytes(make([]byte, 32)), second.FillBytes(make([]byte, 32))...))
}

// connections waits for the broker to list so many of the router's connections, and returns their addresses.
func (f *fixture) connections(want int) (names []string) {
	f.T.Helper()
	rig.Eventually(f.T, func() error {
		var all []struct {
			Name   string `json:"name"`
			Client struct {
				Name string `json:"connection_name"`
			} `json:"client_properties"`
		}
		rig.Must(f.T, json.Unmarshal(f.api(http.MethodGet, "vhosts/"+f.Vhost.Name+"/connections", ""), &all))
		names = nil
		for _, c := range all {
			if strings.HasPrefix(c.Client.Name, "router") {
				names = append(names, c.Name)
			}
		}
		if len(names) != want {
			return fmt.Errorf("the router has %d connections, want %d", len(names), want)
		}
		return nil
	})
	slices.Sort(names)
	return names
}

func (n securedNode) tokenIsRenewed(f *fixture) {
	f.configure(plainNATS, n.url(f)+`token_file = "token", `+trusting)
	f.secret("token", n.token(f, -time.Hour, "*"))
	f.checkLoginFails("refuses the token")

	// Only the second token may publish, so arrivals show that it is in force.
	f.secret("token", n.token(f, time.Hour, "nothing"))
	f.Router = f.Start("there", "back")
	f.send()
	f.Router.WaitForLog("route holding", "route=back", "cause=denied")
	before := f.connections(3)
	f.secret("token", n.token(f, time.Hour, "*"))
	f.awaitAll()
	if after := f.connections(3); !slices.Equal(before, after) {
		f.T.Errorf("connections were %q and are %q", before, after)
	}
	f.finish()
}
