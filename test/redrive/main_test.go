// Package redrive tests the commands for parked messages, through the built router on real brokers.
package redrive

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/operation"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }

const (
	window   = 64
	fromNATS = `{ broker = "nats", stream = "IN", subjects = ["in.>"], create = true }`
	toNATS   = `{ broker = "nats", stream = "OUT", subject = "out.{subject}", create = true }`
	toRabbit = `{ broker = "rabbit", queue = "out", create = true }`
	// toNowhere parks a JSON object as unmatched, unless it has "ok".
	toNowhere = `{ broker = "nats", stream = "OUT", subject = "out.{subject}", create = true, when = "body.ok" }`
)

func route(r *rig.Rig, from, to string, more ...string) {
	r.Routes(rig.Brokers + fmt.Sprintf("[routes.main]\nin_flight = %d\nretry.attempts = 1\nfrom = %s\nto.out = %s\n%s\n", window, from, to, strings.Join(more, "\n")))
}

// parked parks n messages, and then mends the route so that it leads to an output.
func parked(t *testing.T, n int, to string) (*rig.Rig, []rig.Message) {
	t.Helper()
	r, sent := rig.New(t), rig.Messages("m", n, 64)
	route(r, fromNATS, toNowhere)
	park(r, sent)
	route(r, fromNATS, to)
	return r, sent
}

func park(r *rig.Rig, sent []rig.Message) {
	router := r.Start("main")
	r.PublishNATS("in.new", sent)
	r.WaitForStream(storeName, len(sent))
	router.Stop()
}

const storeName = "router_parked"

func stream(tb testing.TB, r *rig.Rig, name string) jetstream.Stream {
	tb.Helper()
	s, err := r.JetStream().Stream(tb.Context(), name)
	rig.Must(tb, err)
	return s
}

func length(tb testing.TB, r *rig.Rig, name string) int {
	tb.Helper()
	return int(stream(tb, r, name).CachedInfo().State.Msgs)
}

// run requires an exit status and some output from a command whose words have no spaces.
func run(tb testing.TB, r *rig.Rig, command string, status int, parts ...string) string {
	tb.Helper()
	result := r.Command(strings.Fields(command)...)
	if result.Status != status {
		tb.Fatalf("router %s: want status %d, got %s", command, status, result)
	}
	rig.Contains(tb, result.Stdout+result.Stderr, parts...)
	return result.Stdout
}

func lines[T any](t *testing.T, text string) (all []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		var one T
		rig.Must(t, json.Unmarshal([]byte(line), &one))
		all = append(all, one)
	}
	return all
}

func operations(t *testing.T, r *rig.Rig) []operation.Operation {
	t.Helper()
	return lines[operation.Operation](t, r.Output("ops", "--json"))
}
