// Package control tests how a running router is watched and steered.
package control

import (
	"fmt"
	"os"
	"testing"

	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }

func queue(name string) string {
	return fmt.Sprintf(`{ broker = "rabbit", queue = %q, create = true }`, name)
}

// stream takes the subjects under its own name. A message that is not given back does not come again within a test.
func stream(name string) string {
	return fmt.Sprintf(`{ broker = "nats", stream = %q, subjects = ["%s.>"], ack_wait = "1h", create = true }`, name, name)
}

// startVia starts a replica that reaches "far", or the store, over the link that it returns.
func startVia(t *testing.T, r *rig.Rig, variable string, routes ...string) (*rig.Router, *links.Link) {
	t.Helper()
	direct := r.Env
	defer func() { r.Env = direct }()
	newLink := r.LinkRabbit
	if variable == "NATS_URL" {
		newLink = r.LinkNATS
	}
	link := newLink(variable)
	return r.Start(routes...), link
}

func newRig(t testing.TB, routes string) *rig.Rig {
	t.Helper()
	r := rig.New(t)
	r.Routes(rig.Brokers + routes)
	return r
}
