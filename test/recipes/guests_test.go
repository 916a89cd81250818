package recipes

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

// allowSlowGuest keeps a call from timing out on a loaded machine.
func (r *recipe) allowSlowGuest(name string) {
	r.NoRace = true
	r.edit("guests."+name+".timeout", "10s")
}

func testPolicyGuest(r *recipe) {
	r.AddGuest("guests/examples/policy")
	r.allowSlowGuest("policy")
	r.DeclareQueue("live", nil)
	r.Bind("live", "amq.topic", "events.bound")
	router := r.Start("events")
	live := messages("live", 10, `{"live": true}`)
	r.PublishNATS("events.bound", messages("not-live", 1, `{"live": false}`))
	r.PublishNATS("events.bound", live)
	expectQueue(r.t, r.Rig, "live", live)
	router.WaitForLog("message discarded", "message_id=not-live-0", "reason=unmatched")

	// The default schedule would take over two minutes to reach the fallback.
	r.edit("routes.events.retry", table{"attempts": 2})
	router.Reload()
	router.WaitForLog("route stopped")
	unbound := messages("unbound", 1, `{"live": true}`)
	r.PublishNATS("events.unbound", unbound)
	expectQueue(r.t, r.Rig, "events.fallback", unbound)

	text := messages("text", 1, "not JSON")
	r.PublishNATS("events.bound", text)
	r.awaitParked(rig.Reasons{"text-0": "condition_failed"})
	r.redriveFails(rig.Reasons{"text-0": "condition_failed"})
	r.edit("routes.events.to.live.when", "subject == 'events.bound'")
	r.redriveWorks()
	router.Stop()
	expectQueue(r.t, r.Rig, "live", text)
	expectQueue(r.t, r.Rig, "events.fallback")
}

// testStarterGuest runs the route of docs/guests.md with the guest that `router guest new` writes.
func testStarterGuest(r *recipe) {
	r.AddGuest("guests/starters/go")
	module, err := os.ReadFile(filepath.Join(r.Dir, "guests/go.wasm"))
	rig.Must(r.t, err)
	r.Write("size/guest.wasm", module)
	r.allowSlowGuest("size")
	router := r.Start("uploads")
	js := r.embeddedServer("nats")
	publish := func(all []rig.Message) {
		for _, m := range all {
			_, err := js.Publish(r.t.Context(), "uploads.new", m.Body, jetstream.WithMsgID(m.ID))
			rig.Must(r.t, err)
		}
	}
	expectStream := func(name string, want []rig.Message) {
		r.t.Helper()
		rig.Eventually(r.t, func() error {
			got, err := rig.ReadStream(r.t.Context(), js, name)
			if diff := rig.Account(want, got); err == nil && !diff.Within(0) {
				return fmt.Errorf("stream %s: %s", name, diff)
			}
			return err
		})
	}
	big, small, empty := messages("big", 3, strings.Repeat("x", 5000)), messages("small", 3, "x"), messages("empty", 1, "")
	publish(slices.Concat(big, small, empty))
	expectStream("BIG", big)
	expectStream("SMALL", small)
	r.awaitParked(rig.Reasons{"empty-0": "refused"})
	r.redriveFails(rig.Reasons{"empty-0": "refused"})

	delete(r.file.child("routes").child("uploads"), "classify")
	r.edit("routes.uploads.to.big.when", "false")
	r.redriveWorks()
	expectStream("BIG", big)
	expectStream("SMALL", slices.Concat(small, empty))
	router.Stop()
}

// embeddedServer connects to the running router's own server, with the token in its directory.
func (r *recipe) embeddedServer(broker string) jetstream.JetStream {
	embedded := r.file.child("brokers").child(broker).child("embedded")
	token, err := os.ReadFile(filepath.Join(r.Dir, embedded["dir"].(string), "router.token"))
	rig.Must(r.t, err)
	conn, err := nats.Connect(embedded["listen"].(string), nats.Token(strings.TrimSpace(string(token))), nats.Timeout(rig.Patience))
	rig.Must(r.t, err)
	r.t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(rig.Patience))
	rig.Must(r.t, err)
	return js
}
