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

const rabbitSaysNo = "refuses the user or the password"

// secured is a node that takes every kind of login. Its TLS port has a certificate for localhost.
type secured struct {
	*brokers.Rabbit
	authority *authority
	tlsAddr   string
}

func TestRabbit(t *testing.T) {
	t.Parallel()
	node := secured{authority: newAuthority(t), tlsAddr: freeAddr(t)}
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
	for name, test := range map[string]func(*scene){
		"password rotates":    node.passwordRotates,
		"certificate rotates": node.certificateRotates,
		"token is renewed":    node.tokenIsRenewed,
		"inline secrets":      node.inlineSecrets,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, brokers.PrivateNATS(t, ""), node.NewVhost(t))
			s.Write("ca.pem", []byte(node.authority.pem))
			test(s)
		})
	}
}

func (n secured) url(s *scene) string {
	return fmt.Sprintf(`url = "amqps://%s/%s", `, strings.Replace(n.tlsAddr, "127.0.0.1", "localhost", 1), s.Vhost.Name)
}

func (s *scene) api(method, path, body string) []byte {
	s.t.Helper()
	answer, err := s.Vhost.Rabbit.API(method, path, body)
	rig.Must(s.t, err)
	return answer
}

func (s *scene) putUser(name, password string) {
	s.api(http.MethodPut, "users/"+name, fmt.Sprintf(`{"password":%q,"tags":"management"}`, password))
	rig.Must(s.t, s.Vhost.Permit(brokers.User{Name: name}, brokers.Everything))
}

func (n secured) passwordRotates(s *scene) {
	s.putUser("rotating", planted+"one")
	s.secret("password", planted+"one\n")
	s.configure(plainNATS, n.url(s)+`user = "rotating", password_file = "password", management_url = "${MANAGEMENT_URL}", `+trusting)
	s.start()
	s.rotate(func() {
		s.putUser("rotating", planted+"two")
		s.api(http.MethodDelete, "connections/username/rotating", "")
	}, func() { s.secret("password", planted+"two\n") }, rabbitSaysNo)
	s.finish()
}

func (n secured) certificateRotates(s *scene) {
	s.putUser("first", "unused")
	s.putUser("second", "unused")
	s.certify(n.authority, "first")
	s.configure(plainNATS, n.url(s)+mutualTLS)
	s.start()
	s.rotate(func() { s.api(http.MethodDelete, "users/first", "") }, func() { s.certify(n.authority, "second") }, "refuses the certificate")
	s.finish()

	s.certify(newAuthority(s.t), "second")
	s.refused("unknown authority")
	s.Write("ca.pem", []byte(n.authority.pem))
	s.refused("certificate")
	s.configure(plainNATS, strings.Replace(n.url(s), "localhost", "127.0.0.1", 1)+mutualTLS)
	s.refused("certificate for 127.0.0.1")
}

func (n secured) inlineSecrets(s *scene) {
	s.putUser("inline", planted+"right")
	for _, broker := range []string{`url = "amqp://inline:${SECRET}@${AT}"`, `url = "amqp://${AT}", user = "inline", password = "${SECRET}"`} {
		s.configure(plainNATS, broker+fmt.Sprintf(`, management_url = "http://inline:${SECRET}@%s"`, brokers.Addr(n.ManagementPort)))
		s.Env = append(s.Env, "AT="+n.Addr()+"/"+s.Vhost.Name, "SECRET="+planted+"wrong")
		s.refused(rabbitSaysNo)
		s.Env = append(s.Env, "SECRET="+planted+"right")
		s.start()
		s.finish()
	}
}

// token returns an OAuth 2 token that may read and configure everything, and write to what matches writable, in the scene's vhost.
func (n secured) token(s *scene, life time.Duration, writable string) string {
	encode := base64.RawURLEncoding.EncodeToString
	text := encode([]byte(`{"alg":"ES256","kid":"static"}`)) + "." + encode(fmt.Appendf(nil,
		`{"sub":"router","aud":"rabbitmq","exp":%d,"scope":"rabbitmq.configure:%[2]s/* rabbitmq.read:%[2]s/* rabbitmq.write:%[2]s/%[3]s"}`,
		time.Now().Add(life).Unix(), s.Vhost.Name, writable))
	digest := sha256.Sum256([]byte(text))
	first, second, err := ecdsa.Sign(rand.Reader, n.authority.key, digest[:])
	rig.Must(s.t, err)
	return text + "." + encode(append(first.FillBytes(make([]byte, 32)), second.FillBytes(make([]byte, 32))...))
}

// connections waits for the broker to list so many of the router's connections, and returns their addresses.
func (s *scene) connections(want int) (names []string) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		var all []struct {
			Name   string `json:"name"`
			Client struct {
				Name string `json:"connection_name"`
			} `json:"client_properties"`
		}
		rig.Must(s.t, json.Unmarshal(s.api(http.MethodGet, "vhosts/"+s.Vhost.Name+"/connections", ""), &all))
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

func (n secured) tokenIsRenewed(s *scene) {
	s.configure(plainNATS, n.url(s)+`token_file = "token", `+trusting)
	s.secret("token", n.token(s, -time.Hour, "*"))
	s.refused("refuses the token")

	// Only the second token may publish, so arrivals show that it is in force.
	s.secret("token", n.token(s, time.Hour, "nothing"))
	s.router = s.Start("there", "back")
	s.send()
	s.router.WaitForLog("route holding", "route=back", "cause=denied")
	before := s.connections(3)
	s.secret("token", n.token(s, time.Hour, "*"))
	s.awaitAll()
	if after := s.connections(3); !slices.Equal(before, after) {
		s.t.Errorf("connections were %q and are %q", before, after)
	}
	s.finish()
}
