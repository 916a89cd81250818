// Package console tests `router console`: its guards and its API over HTTP, and with the build tag sdk its pages in Chromium.
package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }

const deadLetterRoute = `
[routes.dead]
from = { broker = "rabbit", queue = "dead", dead_letters = true, create = true }
to.home = { broker = "rabbit", queue = "{origin}" }
`

// console is one running `router console`.
type console struct {
	*rig.Router
	tb testing.TB
	// link is what it printed, and base is that without a path.
	link, base, token string
	client            *http.Client
}

var printedLink = regexp.MustCompile(`The console is at (\S+)\n`)

func startConsole(tb testing.TB, r *rig.Rig, flags ...string) *console {
	tb.Helper()
	c := &console{Router: r.Background(append([]string{"console", "--listen", "127.0.0.1:0"}, flags...)...), tb: tb}
	c.client = &http.Client{
		Timeout: rig.Patience, Transport: &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	rig.Eventually(tb, func() error {
		found := printedLink.FindStringSubmatch(c.Log())
		if found == nil {
			return errors.New("the console has printed no link")
		}
		c.link = found[1]
		return nil
	})
	link, err := url.Parse(c.link)
	rig.Must(tb, err)
	c.base, c.token = link.Scheme+"://"+link.Host, link.Query().Get("token")
	return c
}

func (c *console) stop() {
	c.tb.Helper()
	c.Signal(syscall.SIGTERM)
	rig.Equal(c.tb, "the console's exit status", c.Wait(), 0)
}

type response struct {
	status int
	header http.Header
	body   string
}

// send has the token, unless a header replaces it. Headers are given as name and value in turn.
func (c *console) send(method, path, body string, headers ...string) response {
	c.tb.Helper()
	request, err := http.NewRequestWithContext(c.tb.Context(), method, c.base+path, strings.NewReader(body))
	rig.Must(c.tb, err)
	request.Header.Set("Authorization", "Bearer "+c.token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	answer, err := c.client.Do(request)
	rig.Must(c.tb, err)
	defer answer.Body.Close()
	data, err := io.ReadAll(answer.Body)
	rig.Must(c.tb, err)
	if _, rest, found := strings.Cut(string(data), "This page is incomplete"); found {
		c.tb.Errorf("%s has a broken template%s", path, rest)
	}
	return response{answer.StatusCode, answer.Header, string(data)}
}

// expect requires a status, and a body that has all the parts.
func (c *console) expect(r response, status int, parts ...string) string {
	c.tb.Helper()
	if r.status != status {
		c.tb.Fatalf("got status %d, want %d: %s", r.status, status, r.body)
	}
	rig.Contains(c.tb, r.body, parts...)
	return r.body
}

// await asks for a path until its body has all the parts.
func (c *console) await(path string, parts ...string) (body string) {
	c.tb.Helper()
	rig.Eventually(c.tb, func() error {
		body = c.send("GET", path, "").body
		return hasAll(body, parts)
	})
	return body
}

func hasAll(text string, parts []string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("no %q in %.3000s", part, text)
		}
	}
	return nil
}

func decode[T any](tb testing.TB, text string) (value T) {
	tb.Helper()
	rig.Must(tb, json.Unmarshal([]byte(text), &value))
	return value
}

// incident is a router that collects the dead letters of the queue "work".
type incident struct {
	*rig.Rig
	t      *testing.T
	router *rig.Router
	parked int
}

func newIncident(t *testing.T, r *rig.Rig) *incident {
	r.CreateQueue("work")
	r.Routes(rig.Unmanaged + deadLetterRoute)
	return &incident{Rig: r, t: t, router: r.Start("dead")}
}

// fail parks n messages, as Spring AMQP leaves them. id, failure and body are formats with one %d.
func (i *incident) fail(n int, id, failure, body string) (sent []rig.Message) {
	ch := i.Channel()
	for number := range n {
		m := rig.Message{ID: fmt.Sprintf(id, number), Body: fmt.Appendf(nil, body, number)}
		rig.Must(i.t, ch.Publish("", "dead", false, false, amqp.Publishing{MessageId: m.ID, Body: m.Body, Headers: springHeaders("work", fmt.Sprintf(failure, number))}))
		sent = append(sent, m)
	}
	i.awaitMore(n)
	return sent
}

func (i *incident) awaitMore(n int) {
	i.parked += n
	i.WaitForParked(i.parked)
}

func springHeaders(queue, failure string) amqp.Table {
	return amqp.Table{"x-original-exchange": "", "x-original-routingKey": queue, "x-exception-message": failure}
}
