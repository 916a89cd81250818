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

const natsSaysNo = "Authorization Violation"

func natsScene(t *testing.T, config string) *scene {
	t.Helper()
	t.Parallel()
	return newScene(t, brokers.PrivateNATS(t, config), brokers.NewVhost(t))
}

// reloadNATS makes the server drop the clients that config does not let in.
func (s *scene) reloadNATS(config string) {
	rig.Must(s.t, s.NATS.Configure(config))
	rig.Must(s.t, s.NATS.Process().Signal(syscall.SIGHUP))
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
		return natsTLS(a, false) + natsUser("user: router, password: "+planted+password)
	}
	s := natsScene(t, config("one"))
	s.Write("ca.pem", []byte(a.pem))
	s.Write("password", []byte("\ufeff"+planted+"one\r\n"))
	s.configure(fmt.Sprintf(`url = "tls://localhost:%d", user = "router", password_file = "password", `, s.NATS.Port)+trusting, plainRabbit)
	s.start()
	s.rotate(func() { s.reloadNATS(config("two")) }, func() { s.secret("password", planted+"two\n") }, natsSaysNo)
	s.finish()

	s.Write("password", nil)
	s.refused("is empty")
}

func TestNATSCertificateRotates(t *testing.T) {
	a := newAuthority(t)
	s := natsScene(t, natsTLS(a, true)+natsUser("user: first"))
	s.certify(a, "first")
	s.configure(fmt.Sprintf(`url = "tls://localhost:%d", `, s.NATS.Port)+mutualTLS, plainRabbit)
	s.start()
	s.rotate(func() { s.reloadNATS(natsTLS(a, true) + natsUser("user: second")) }, func() { s.certify(a, "second") }, natsSaysNo)
	s.finish()

	s.Write("ca.pem", []byte(newAuthority(t).pem))
	s.refused("unknown authority")
	s.certify(a, "second")
	s.configure(plainNATS+", "+mutualTLS, plainRabbit)
	s.refused("certificate for 127.0.0.1")
}

func TestNATSInlineSecrets(t *testing.T) {
	token, password := "authorization { timeout: 30, token: "+planted+"right }", natsUser("user: u, password: "+planted+"right")
	for name, c := range map[string]struct{ server, broker string }{
		"token in the URL":    {token, `url = "nats://${SECRET}@${ADDR}"`},
		"token file":          {token, plainNATS + `, token_file = "token"`},
		"password in the URL": {password, `url = "nats://u:${SECRET}@${ADDR}"`},
		"password":            {password, plainNATS + `, user = "u", password = "${SECRET}"`},
	} {
		t.Run(name, func(t *testing.T) {
			s := natsScene(t, c.server)
			s.configure(c.broker, plainRabbit)
			use := func(secret string) {
				s.Env = append(s.Env, "ADDR="+s.NATS.Addr(), "SECRET="+secret)
				s.secret("token", secret)
			}
			use(planted + "wrong")
			result := s.Command("parked", "list")
			s.unseen("an error", result.String())
			if result.Status != 1 || strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, natsSaysNo) {
				t.Errorf("want one line with the server's answer: %s", result)
			}
			use(planted + "right")
			s.start()
			s.finish()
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
	s := natsScene(t, natsUser("nkey: "+public))
	s.configure(plainNATS+`, nkey_file = "seed"`, plainRabbit)
	s.secret("seed", planted)
	s.refused("nkey_file")
	s.secret("seed", string(stranger))
	s.refused(natsSaysNo)
	s.secret("seed", string(seed)+"\r\n")
	s.start()
	s.finish()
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
	s := natsScene(t, fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload { %s: %q, %s: %q }",
		sign(jwt.NewOperatorClaims(operatorID), operator), systemID,
		systemID, sign(jwt.NewAccountClaims(systemID), operator), accountID, sign(claims, operator)))
	s.configure(plainNATS+`, creds_file = "creds"`, plainRabbit)
	issue := func(by nkeys.KeyPair, expires int64) {
		user := jwt.NewUserClaims(userID)
		user.Expires = expires
		creds, err := jwt.FormatUserConfig(sign(user, by), seed)
		rig.Must(t, err)
		s.secret("creds", strings.ReplaceAll(string(creds), "\n", "\r\n"))
	}
	issue(stranger, 1)
	s.refused(natsSaysNo)
	issue(account, 0)
	s.start()
	s.finish()
}

func TestEmbeddedServerLetsInOnlyItsOwn(t *testing.T) {
	s := natsScene(t, "")
	addr := freeAddr(t)
	embedded := fmt.Sprintf(`embedded = { dir = "data", listen = %q }`, addr)
	admits := func(userinfo string, want bool) {
		t.Helper()
		conn, err := nats.Connect("nats://" + userinfo + addr)
		conn.Close()
		if want && err != nil || !want && !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("logging in as %q: %v", userinfo, err)
		}
	}
	s.configure(embedded, plainRabbit)
	s.start()
	path := filepath.Join(s.Dir, "data", "router.token")
	info, err := os.Stat(path)
	rig.Must(t, err)
	if info.Mode() != 0o600 {
		t.Errorf("the token's mode is %s", info.Mode())
	}
	content, err := os.ReadFile(path)
	rig.Must(t, err)
	token := strings.TrimSpace(string(content))
	s.secrets = append(s.secrets, token)
	admits("", false)
	admits(planted+"@", false)
	s.finish()

	for _, c := range []struct{ more, in, out string }{
		{"", token + "@", "u:p@"},
		{`, user = "u", password = "` + planted + `", allow_insecure = true`, "u:" + planted + "@", token + "@"},
		{", allow_insecure = true", "", ""},
	} {
		s.configure(embedded+c.more, plainRabbit)
		s.start()
		admits(c.in, true)
		if c.out != "" {
			admits(c.out, false)
		}
		s.router.Stop()
		s.unseen("the log", s.router.Log())
	}
}
