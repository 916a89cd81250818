// Package move tests `router move`, through the built router on real brokers. No test has a routes file.
package move

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }

// The router fills in the variables, since no shell runs it.
const (
	fromQueue  = "--from ${AMQP_URL} --from-queue in "
	fromStream = "--from ${NATS_URL} --from-stream IN "
	toQueue    = "--to ${AMQP_URL} --to-queue out "
	toStream   = "--to ${NATS_URL} --to-subject out.{subject} "

	allowCopies = "--allow-copies "
)

func words(flags string) []string { return strings.Fields("move " + flags) }

// move requires an exit status and some output from a move whose words have no spaces. It returns all that was printed.
func move(t *testing.T, r *rig.Rig, flags string, status int, parts ...string) string {
	t.Helper()
	result := r.Command(words(flags)...)
	if result.Status != status {
		t.Fatalf("router move %s: want status %d, got %s", flags, status, result)
	}
	rig.Contains(t, result.Stdout+result.Stderr, parts...)
	return result.Stdout + result.Stderr
}

// numbered returns messages whose bodies have their number as "n".
func numbered(count int) []rig.Message {
	all := make([]rig.Message, count)
	for i := range all {
		all[i] = rig.Message{ID: fmt.Sprint("m-", i), Body: fmt.Appendf(nil, `{"n": %d}`, i)}
	}
	return all
}

func ids(messages []rig.Message) (all []string) {
	for _, m := range messages {
		all = append(all, m.ID)
	}
	return all
}

// drainSource waits for so many messages, which a closed channel may still be returning, and takes all that the queue "in" has.
func drainSource(r *rig.Rig, count int) []rig.Message {
	r.WaitForQueue("in", count)
	return r.DrainQueue("in")
}

func readFile(t *testing.T, r *rig.Rig, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(r.Dir, name))
	rig.Must(t, err)
	return string(text)
}

// checkNothingLeft requires that the router has left no queue and no exchange of its own.
func checkNothingLeft(t *testing.T, r *rig.Rig) {
	t.Helper()
	for _, kind := range []string{"queues", "exchanges"} {
		listing, err := r.Vhost.Rabbit.API(http.MethodGet, kind+"/"+r.Vhost.Name, "")
		rig.Must(t, err)
		var all []struct{ Name string }
		rig.Must(t, json.Unmarshal(listing, &all))
		for _, one := range all {
			if strings.HasPrefix(one.Name, "router") {
				t.Errorf("%s is left among the %s", one.Name, kind)
			}
		}
	}
}
