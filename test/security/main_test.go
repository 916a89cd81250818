// Package security tests logins, their rotation and their secrecy against real brokers.
package security

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }

// secretPrefix begins every password and token that these tests choose.
const secretPrefix = "PLANTED"

// fixture sends messages from a queue through a stream to another queue, so each one needs both logins.
type fixture struct {
	*rig.Fixture
	http    string
	arrived []rig.Message
	secrets []string
}

func newFixture(t *testing.T, server *brokers.NATS, vhost *brokers.Vhost) *fixture {
	t.Helper()
	f := &fixture{Fixture: rig.NewFixture(t, rig.On(t, server, vhost)), http: rig.FreeAddr(t), secrets: []string{secretPrefix}}
	f.Env = append(f.Env, "ROUTER_LOG_LEVEL=debug")
	return f
}

const plainNATS, plainRabbit = `url = "${NATS_URL}"`, `url = "${AMQP_URL}"`

func (f *fixture) header(nats, rabbit string) string {
	return fmt.Sprintf("http.listen = %q\nbrokers.nats = { %s }\nbrokers.rabbit = { %s }\n", f.http, nats, rabbit)
}

func (f *fixture) configure(nats, rabbit string) {
	f.Routes(f.header(nats, rabbit) + `
		[routes.there]
		from = { broker = "rabbit", queue = "in", create = true }
		to.mid = { broker = "nats", stream = "MID", subject = "mid", when = "body.id != nil", create = true }
		[routes.back]
		from = { broker = "nats", stream = "MID", subjects = ["mid"], create = true }
		to.out = { broker = "rabbit", queue = "out", create = true }`)
}

// secret writes a file of which the router must print no line.
func (f *fixture) secret(name, content string) {
	f.Write(name, []byte(content))
	for line := range strings.Lines(content) {
		line = strings.TrimSpace(line)
		if len(line) > 40 && !strings.Contains(line, " ") {
			f.secrets = append(f.secrets, line)
		}
	}
}

func (f *fixture) start() {
	f.T.Helper()
	f.Router = f.Start("there", "back")
	f.send()
	f.awaitAll()
}

func (f *fixture) send() {
	f.T.Helper()
	f.PublishQueue("in", f.Expect(f.Batch(100, 100)))
}

func (f *fixture) awaitAll() {
	f.T.Helper()
	rig.Eventually(f.T, func() error {
		f.arrived = append(f.arrived, f.DrainQueue("out")...)
		if diff := rig.Account(f.Sent, f.arrived); len(diff.Missing)+len(diff.Altered) > 0 {
			return fmt.Errorf("in the output: %s", diff)
		}
		return nil
	})
}

// rotate revokes a credential under traffic, and supplies the next only once the router has been refused.
func (f *fixture) rotate(revoke, supply func(), answer string) {
	f.T.Helper()
	f.send()
	revoke()
	f.send()
	rig.Eventually(f.T, func() error {
		for line := range strings.Lines(f.Router.Log()) {
			if rig.CountLog(line, "route holding") == 1 && strings.Contains(line, answer) {
				return nil
			}
		}
		return fmt.Errorf("no route holds with %q", answer)
	})
	f.checkLoginFails(answer)
	supply()
	f.awaitAll()
}

// checkLoginFails requires a command that needs both brokers to fail with one line that has the words.
func (f *fixture) checkLoginFails(words string) {
	f.T.Helper()
	// A busy broker can take longer over its first login than the command waits.
	rig.Eventually(f.T, func() error {
		result := f.Command("check", "--live")
		f.checkNoSecrets("check --live", result.String())
		rig.Equal(f.T, "check --live failed", result.Status != 0, true)
		if !slices.ContainsFunc(strings.Split(result.String(), "\n"), func(line string) bool {
			return strings.Contains(line, "connecting to broker") && strings.Contains(line, words)
		}) {
			return fmt.Errorf("want a failure that names the broker and says %q: %s", words, result)
		}
		return nil
	})
}

func (f *fixture) checkNoSecrets(where, text string) {
	f.T.Helper()
	for _, secret := range f.secrets {
		if strings.Contains(text, secret) {
			f.T.Errorf("%s shows the secret %q:\n%s", where, secret, text)
		}
	}
}

// finish parks a message, looks for the secrets in all that the router shows, and stops it.
func (f *fixture) finish() {
	f.T.Helper()
	f.PublishQueue("in", []rig.Message{{ID: "bad", Body: []byte("{")}})
	f.checkNoSecrets("parked show", f.Show(f.WaitForParked(1)[0]))
	for _, command := range []string{"parked export", "status --json", "check --live", "graph"} {
		result := f.Command(strings.Fields(command)...)
		if result.Status != 0 || result.Stdout == "" {
			f.T.Errorf("%s: %s", command, result)
		}
		f.checkNoSecrets(command, result.String())
	}
	for _, path := range []string{"/metrics", "/status"} {
		body := rig.Endpoint("http://"+f.http).Get(f.T, path)
		if !strings.Contains(body, "there") {
			f.T.Errorf("%s does not show the route: %s", path, body)
		}
		f.checkNoSecrets(path, body)
	}
	f.Router.Stop()
	f.checkNoSecrets("the log", f.Router.Log())
}
