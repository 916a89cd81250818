// Package redrive tests the commands for parked messages, through the built router on real brokers.
package redrive

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"wasmrouter/engine/operation"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }

const (
	window = 64
	// toNowhere parks a JSON object as unmatched, unless it has "ok".
	toNowhere = `{ broker = "nats", stream = "OUT", subject = "out.{subject}", create = true, when = "body.ok" }`
)

func route(r *rig.Rig, from, to string, more ...string) {
	r.Routes(rig.Brokers + rig.Route("main", from, to, fmt.Sprint("in_flight = ", window), "retry.attempts = 1", strings.Join(more, "\n")))
}

// parked parks n messages, and then fixes the route so that it leads to an output.
func parked(t *testing.T, n int, to string) (*rig.Rig, []rig.Message) {
	t.Helper()
	r, sent := rig.New(t), rig.Messages("m", n, 64)
	route(r, rig.FromStream, toNowhere)
	park(r, sent)
	route(r, rig.FromStream, to)
	return r, sent
}

func park(r *rig.Rig, sent []rig.Message) {
	router := r.Start("main")
	r.PublishNATS("in.new", sent)
	r.WaitForStream(storeName, len(sent))
	router.Stop()
}

const storeName = "router_parked"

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

func operations(t *testing.T, r *rig.Rig) []operation.Operation {
	t.Helper()
	return rig.JSONLines[operation.Operation](t, r.Output("ops", "--json"))
}
