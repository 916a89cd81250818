// Package security tests logins, their rotation and their secrecy against real brokers.
package security

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }

// planted begins every password and token that these tests choose.
const planted = "PLANTED"

func freeAddr(t *testing.T) string {
	t.Helper()
	port, err := brokers.FreePort()
	rig.Must(t, err)
	return brokers.Addr(port)
}

// scene sends messages from a queue through a stream to another queue, so each one needs both logins.
type scene struct {
	*rig.Rig
	t       *testing.T
	router  *rig.Router
	http    string
	sent    []rig.Message
	arrived []rig.Message
	secrets []string
}

func newScene(t *testing.T, server *brokers.NATS, vhost *brokers.Vhost) *scene {
	t.Helper()
	s := &scene{Rig: rig.On(t, server, vhost), t: t, http: freeAddr(t), secrets: []string{planted}}
	s.Env = append(s.Env, "ROUTER_LOG_LEVEL=debug")
	return s
}

const plainNATS, plainRabbit = `url = "${NATS_URL}"`, `url = "${AMQP_URL}"`

func (s *scene) header(nats, rabbit string) string {
	return fmt.Sprintf("http.listen = %q\nbrokers.nats = { %s }\nbrokers.rabbit = { %s }\n", s.http, nats, rabbit)
}

func (s *scene) configure(nats, rabbit string) {
	s.Routes(s.header(nats, rabbit) + `
		[routes.there]
		from = { broker = "rabbit", queue = "in", create = true }
		to.mid = { broker = "nats", stream = "MID", subject = "mid", when = "body.id != nil", create = true }
		[routes.back]
		from = { broker = "nats", stream = "MID", subjects = ["mid"], create = true }
		to.out = { broker = "rabbit", queue = "out", create = true }`)
}

// secret writes a file whose every line must stay unseen.
func (s *scene) secret(name, content string) {
	s.Write(name, []byte(content))
	for line := range strings.Lines(content) {
		if line = strings.TrimSpace(line); len(line) > 40 && !strings.Contains(line, " ") {
			s.secrets = append(s.secrets, line)
		}
	}
}

func (s *scene) start() {
	s.t.Helper()
	s.router = s.Start("there", "back")
	s.send()
	s.awaitAll()
}

func (s *scene) send() {
	s.t.Helper()
	batch := rig.Messages(fmt.Sprint("m", len(s.sent)), 100, 100)
	s.PublishQueue("in", batch)
	s.sent = append(s.sent, batch...)
}

func (s *scene) awaitAll() {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		s.arrived = append(s.arrived, s.DrainQueue("out")...)
		if tally := rig.Account(s.sent, s.arrived); len(tally.Missing)+len(tally.Altered) > 0 {
			return fmt.Errorf("in the output: %s", tally)
		}
		return nil
	})
}

// rotate revokes a credential under traffic, and supplies the next only once the router has been turned away.
func (s *scene) rotate(revoke, supply func(), answer string) {
	s.t.Helper()
	s.send()
	revoke()
	s.send()
	rig.Eventually(s.t, func() error {
		for line := range strings.Lines(s.router.Log()) {
			if rig.CountLog(line, "route holding") == 1 && strings.Contains(line, answer) {
				return nil
			}
		}
		return fmt.Errorf("no route holds with %q", answer)
	})
	s.refused(answer)
	supply()
	s.awaitAll()
}

// refused requires a command that needs both brokers to fail with one line that has the words.
func (s *scene) refused(words string) {
	s.t.Helper()
	result := s.Command("check", "--live")
	s.unseen("check --live", result.String())
	if result.Status == 0 || !slices.ContainsFunc(strings.Split(result.String(), "\n"), func(line string) bool {
		return strings.Contains(line, "connecting to broker") && strings.Contains(line, words)
	}) {
		s.t.Errorf("want a failure that names the broker and says %q: %s", words, result)
	}
}

func (s *scene) unseen(where, text string) {
	s.t.Helper()
	for _, secret := range s.secrets {
		if strings.Contains(text, secret) {
			s.t.Errorf("%s shows the secret %q:\n%s", where, secret, text)
		}
	}
}

// finish parks a message, looks for the secrets in all that the router shows, and stops it.
func (s *scene) finish() {
	s.t.Helper()
	s.PublishQueue("in", []rig.Message{{ID: "bad", Body: []byte("{")}})
	s.unseen("parked show", s.Show(s.WaitForParked(1)[0]))
	for _, command := range []string{"parked export", "status --json", "check --live", "graph"} {
		result := s.Command(strings.Fields(command)...)
		if result.Status != 0 || result.Stdout == "" {
			s.t.Errorf("%s: %s", command, result)
		}
		s.unseen(command, result.String())
	}
	for _, path := range []string{"/metrics", "/status"} {
		response, err := http.Get("http://" + s.http + path)
		rig.Must(s.t, err)
		body, err := io.ReadAll(response.Body)
		rig.Must(s.t, err)
		rig.Must(s.t, response.Body.Close())
		if !strings.Contains(string(body), "there") {
			s.t.Errorf("%s does not show the route: %s", path, body)
		}
		s.unseen(path, string(body))
	}
	s.router.Stop()
	s.unseen("the log", s.router.Log())
}
