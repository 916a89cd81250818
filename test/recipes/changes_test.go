package recipes

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/docs"
	"wasmrouter/test/rig"
)

// changesPage follows each of its routes with a block of the messages that go in and come out.
const changesPage = "docs/changing-messages.md"

// shownMessage is a message as that page shows it.
type shownMessage struct {
	subject, body string
	headers       map[string]string
}

var firstLineOfMessage = regexp.MustCompile(`^(in|out) +(\S+) +(.*)$`)

// shownMessages reads a block. An indented line is a header or a further line of the body.
func shownMessages(t *testing.T, block docs.Block) (in, out []*shownMessage) {
	t.Helper()
	var last *shownMessage
	for line := range strings.Lines(block.Text) {
		line = strings.TrimSuffix(line, "\n")
		first := firstLineOfMessage.FindStringSubmatch(line)
		header, isHeader := strings.CutPrefix(strings.TrimSpace(line), "header ")
		switch {
		case first != nil:
			last = &shownMessage{subject: first[2], body: first[3], headers: map[string]string{}}
			if first[1] == "in" {
				in = append(in, last)
			} else {
				out = append(out, last)
			}
		case last == nil:
			t.Fatalf("%s does not begin with a message", block.At)
		case isHeader:
			name, value, _ := strings.Cut(header, ": ")
			last.headers[name] = value
		default:
			last.body += "\n" + strings.TrimSpace(line)
		}
	}
	if in == nil || out == nil {
		t.Fatalf("%s must show messages in and out", block.At)
	}
	return in, out
}

func TestChangingMessages(t *testing.T) {
	t.Parallel()
	blocks := docs.ReadPage(t, root, changesPage).Blocks
	recipes := 0
	for i, block := range blocks {
		if block.Language != "toml" {
			continue
		}
		recipes++
		t.Run(path.Base(block.At), func(t *testing.T) {
			t.Parallel()
			in, out := shownMessages(t, blocks[i+1])
			testChange(newRecipe(t, block.Text), in, out)
		})
	}
	rig.Equal(t, "recipes on the page", recipes, 10)
}

// testChange sends messages to the queue of a recipe's one route, and requires that a stream gets exactly out.
func testChange(r *recipe, in, out []*shownMessage) {
	for name := range r.file.child("guests") {
		r.AddGuest("guests/examples/" + name)
		r.allowSlowGuest(name)
	}
	var route, queue string
	for route = range r.file.child("routes") {
		queue = r.file.child("routes").child(route).child("from")["queue"].(string)
	}
	r.CreateQueue(queue)
	r.Bind(queue, "amq.topic", "#")
	firstToken, _, _ := strings.Cut(out[0].subject, ".")
	stream := r.PutStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{firstToken + ".>"}})
	router := r.Start(route)
	for _, m := range in {
		headers := amqp.Table{}
		for name, value := range m.headers {
			headers[name] = value
		}
		r.PublishAMQP("amq.topic", m.subject, amqp.Publishing{Headers: headers, Body: []byte(m.body)})
	}
	r.WaitForEmptyQueue(queue)
	router.Stop()
	rig.Equal(r.t, "messages left in the queue", r.Queue(queue).Messages, 0)
	rig.Equal(r.t, "parked messages", r.Parked(), nil)

	if got := r.StreamLength("OUT"); got != len(out) {
		r.t.Fatalf("%d messages came out, but the page shows %d", got, len(out))
	}
	for i, want := range out {
		stored, err := stream.GetMsg(r.t.Context(), uint64(i+1))
		rig.Must(r.t, err)
		got := shownMessage{subject: stored.Subject, body: string(stored.Data), headers: map[string]string{}}
		for name := range stored.Header {
			if !strings.HasPrefix(name, "Router-") && !strings.HasPrefix(name, "Nats-") {
				got.headers[name] = stored.Header.Get(name)
			}
		}
		rig.Equal(r.t, fmt.Sprint("message ", i+1), got, *want)
	}
}

var keyInCode = regexp.MustCompile("`([a-z][\\w.]* = [^`]+)`")

// TestBloblangTable loads the keys on the right of each row, together, in a route of their own.
func TestBloblangTable(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(path.Join(root, "docs/migrating.md"))
	rig.Must(t, err)
	_, rows, _ := strings.Cut(string(page), "| In Bento | In the router |\n|---|---|\n")
	rows, _, _ = strings.Cut(rows, "\n\n")

	routes, count := rig.Brokers, 0
	for row := range strings.Lines(rows) {
		_, right, _ := strings.Cut(row, " | ")
		keys := keyInCode.FindAllStringSubmatch(strings.ReplaceAll(right, `\|`, "|"), -1)
		if keys == nil {
			t.Errorf("this row has no keys to load: %s", row)
		}
		count++
		routes += fmt.Sprintf("[routes.row%d]\nfrom = { broker = 'rabbit', queue = 'in' }\nto.out.broker = 'nats'\n", count)
		for _, key := range keys {
			if name, _, _ := strings.Cut(key[1], " "); !slices.Contains([]string{"split", "unmatched", "retry.attempts"}, name) {
				routes += "to.out."
			}
			routes += key[1] + "\n"
		}
	}
	if count == 0 {
		t.Fatal("the page has no such table")
	}
	r := rig.New(t)
	r.Routes(routes)
	rig.Contains(t, r.Output("check"), fmt.Sprintf("is valid: %d routes", count))
}
