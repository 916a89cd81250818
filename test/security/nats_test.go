package security

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

const natsLoginError = "Authorization Violation"

func newNATSFixture(t *testing.T, config string) *fixture {
	t.Helper()
	t.Parallel()
	return newFixture(t, brokers.PrivateNATS(t, config), brokers.NewVhost(t))
}

// reloadNATS makes the server drop the clients that config does not let in.
func (f *fixture) reloadNATS(config string) {
	rig.Must(f.T, f.NATS.Configure(config))
	rig.Must(f.T, f.NATS.Process().Signal(syscall.SIGHUP))
}

func natsTLS(a *authority, mapped bool) string {
	return fmt.Sprintf(`tls { ca_file: "%[1]s/ca.pem", cert_file: "%[1]s/server.pem", key_file: "%[1]s/server.key", timeout: 30, verify_and_map: %v }`+"\n",
		a.dir, mapped)
}

func natsUser(fields string) string {
	return "authorization { timeout: 30, users: [{ " + fields + " }] }"
}

func TestNATSPasswordRotates(t *testing.T) {
	a := newAuthority(t)
	config := func(password string) string {
		return natsTLS(a, false) + natsUser("user: router, password: "+secretPrefix+password)
	}
	f := newNATSFixture(t, config("one"))
	f.Write("ca.pem", []byte(a.pem))
	f.Write("password", []byte("\ufeff"+secretPrefix+"one\r\n"))
	f.configure(fmt.Sprintf(`url = "tls://localhost:%d", user = "router", password_file = "password", `, f.NATS.Port)+trusting, plainRabbit)
	f.start()
	f.rotate(func() { f.reloadNATS(config("two")) }, func() { f.secret("password", secretPrefix+"two\n") }, natsLoginError)
	f.finish()

	f.Write("password", nil)
	f.checkLoginFails("is empty")
}

func TestNATSCertificateRotates(t *testing.T) {
	a := newAuthority(t)
	f := newNATSFixture(t, natsTLS(a, true)+natsUser("user: first"))
	f.certify(a, "first")
	f.configure(fmt.Sprintf(`url = "tls://localhost:%d", `, f.NATS.Port)+mutualTLS, plainRabbit)
	f.start()
	f.rotate(func() { f.reloadNATS(natsTLS(a, true) + natsUser("user: second")) }, func() { f.certify(a, "second") }, natsLoginError)
	f.finish()

	f.Write("ca.pem", []byte(newAuthority(t).pem))
	f.checkLoginFails("unknown authority")
	f.certify(a, "second")
	f.configure(plainNATS+", "+mutualTLS, plainRabbit)
	f.checkLoginFails("certificate for 127.0.0.1")
}

func TestNATSInlineSecrets(t *testing.T) {
	token, password := "authorization { timeout: 30, token: "+secretPrefix+"right }", natsUser("user: u, password: "+secretPrefix+"right")
	for name, c := range map[string]struct{ server, broker string }{
		"token in the URL":    {token, `url = "nats://${SECRET}@${ADDR}"`},
		"token file":          {token, plainNATS + `, token_file = "token"`},
		"password in the URL": {password, `url = "nats://u:${SECRET}@${ADDR}"`},
		"password":            {password, plainNATS + `, user = "u", password = "${SECRET}"`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newNATSFixture(t, c.server)
			f.configure(c.broker, plainRabbit)
			use := func(secret string) {
				f.Env = append(f.Env, "ADDR="+f.NATS.Addr(), "SECRET="+secret)
				f.secret("token", secret)
			}
			use(secretPrefix + "wrong")
			result := f.Command("parked", "list")
			f.checkNoSecrets("an error", result.String())
			if result.Status != 1 || strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, natsLoginError) {
				t.Errorf("want one line with the server's answer: %s", result)
			}
			use(secretPrefix + "right")
			f.start()
			f.finish()
		})
	}
}

func newKey(t *testing.T, kind nkeys.PrefixByte) (pair nkeys.KeyPair, public string, seed []byte) {
	t.Helper()
	pair, err := nkeys.CreatePair(kind)
	rig.Must(t, err)
	public, err = pair.PublicKey()
	rig.Must(t, err)
	seed, err = pair.Seed()
	rig.Must(t, err)
	return pair, public, seed
}

func TestNATSNKey(t *testing.T) {
	_, public, seed := newKey(t, nkeys.PrefixByteUser)
	_, _, stranger := newKey(t, nkeys.PrefixByteUser)
	f := newNATSFixture(t, natsUser("nkey: "+public))
	f.configure(plainNATS+`, nkey_file = "seed"`, plainRabbit)
	f.secret("seed", secretPrefix)
	f.checkLoginFails("nkey_file")
	f.secret("seed", string(stranger))
	f.checkLoginFails(natsLoginError)
	f.secret("seed", string(seed)+"\r\n")
	f.start()
	f.finish()
}

func TestNATSCreds(t *testing.T) {
	operator, operatorID, _ := newKey(t, nkeys.PrefixByteOperator)
	account, accountID, _ := newKey(t, nkeys.PrefixByteAccount)
	stranger, systemID, _ := newKey(t, nkeys.PrefixByteAccount)
	_, userID, seed := newKey(t, nkeys.PrefixByteUser)
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		rig.Must(t, err)
		return token
	}
	claims := jwt.NewAccountClaims(accountID)
	claims.Limits.DiskStorage, claims.Limits.MemoryStorage = jwt.NoLimit, jwt.NoLimit
	f := newNATSFixture(t, fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload { %s: %q, %s: %q }",
		sign(jwt.NewOperatorClaims(operatorID), operator), systemID,
		systemID, sign(jwt.NewAccountClaims(systemID), operator), accountID, sign(claims, operator)))
	f.configure(plainNATS+`, creds_file = "creds"`, plainRabbit)
	issue := func(by nkeys.KeyPair, expires int64) {
		user := jwt.NewUserClaims(userID)
		user.Expires = expires
		creds, err := jwt.FormatUserConfig(sign(user, by), seed)
		rig.Must(t, err)
		f.secret("creds", strings.ReplaceAll(string(creds), "\n", "\r\n"))
	}
	issue(stranger, 1)
	f.checkLoginFails(natsLoginError)
	issue(account, 0)
	f.start()
	f.finish()
}

func TestEmbeddedServerLetsInOnlyItsOwn(t *testing.T) {
	f := newNATSFixture(t, "")
	addr := rig.FreeAddr(t)
	embedded := fmt.Sprintf(`embedded = { dir = "data", listen = %q }`, addr)
	admits := func(userinfo string, want bool) {
		t.Helper()
		conn, err := nats.Connect("nats://" + userinfo + addr)
		conn.Close()
		if want && err != nil || !want && !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("logging in as %q: %v", userinfo, err)
		}
	}
	f.configure(embedded, plainRabbit)
	f.start()
	path := filepath.Join(f.Dir, "data", "router.token")
	info, err := os.Stat(path)
	rig.Must(t, err)
	if info.Mode() != 0o600 {
		t.Errorf("the token's mode is %s", info.Mode())
	}
	content, err := os.ReadFile(path)
	rig.Must(t, err)
	token := strings.TrimSpace(string(content))
	f.secrets = append(f.secrets, token)
	admits("", false)
	admits(secretPrefix+"@", false)
	f.finish()

	for _, c := range []struct{ more, in, out string }{
		{"", token + "@", "u:p@"},
		{`, user = "u", password = "` + secretPrefix + `", allow_insecure = true`, "u:" + secretPrefix + "@", token + "@"},
		{", allow_insecure = true", "", ""},
	} {
		f.configure(embedded+c.more, plainRabbit)
		f.start()
		admits(c.in, true)
		if c.out != "" {
			admits(c.out, false)
		}
		f.Router.Stop()
		f.checkNoSecrets("the log", f.Router.Log())
	}
}
