package e2e

import (
	"strings"
	"testing"
	"time"

	"wasmrouter/test/rig"
)

// startWithPolicy runs the route "main" with the guest in dir as its policy.
// Its output takes only the subject in.bound.
func startWithPolicy(t *testing.T, dir, guest, routes string) (*rig.Rig, *rig.Router) {
	t.Helper()
	r := rig.New(t)
	r.NoRace = true
	r.AddGuest(dir)
	r.CreateQueue("out")
	r.Bind("out", "amq.direct", "in.bound")
	r.Routes(rig.Brokers + routes + "dead_letter_policy = 'p'\n[guests.p]\ntimeout = '10s'\n" + guest)
	return r, r.Start("main")
}

func TestExamplePolicyTreatsReasonsDifferently(t *testing.T) {
	eachSource(t, func(t *testing.T, from side) {
		r, router := startWithPolicy(t, "guests/examples/policy", `
			file = "guests/policy.wasm"
			config = { divert = { unroutable = "fallback", condition_failed = "rejects" }, discard = ["unmatched"] }`,
			route(from.from, rig.With(toDirect, `when = "body.ok"`), `retry = { attempts = 3, delays = ["50ms"] }`,
				`to.region = { broker = "rabbit", queue = "region.{header.region}", when = "body.regional" }`,
				`to.fallback = { broker = "rabbit", queue = "fallback", when = "false", create = true }`,
				`to.rejects = `+rig.With(onNATS.to, `when = "false"`)))
		unwanted := rig.Message{ID: "unwanted", Body: []byte(`{}`)}
		healthy := rig.Message{ID: "healthy", Subject: "in.bound", Body: []byte(`{"ok":true}`)}
		unroutable := rig.Message{ID: "unroutable", Body: []byte(`{"ok":true}`)}
		broken := rig.Message{ID: "broken", Body: []byte(`{`)}
		addressless := rig.Message{ID: "addressless", Body: []byte(`{"regional":true}`)}
		from.publish(r, []rig.Message{unwanted, healthy, unroutable, broken, addressless})
		r.WaitForQueue("fallback", 1)
		router.Stop()
		rig.ExactlyOnce(t, []rig.Message{healthy}, r.DrainQueue("out"))
		rig.ExactlyOnce(t, []rig.Message{unroutable}, r.DrainQueue("fallback"))
		rig.ExactlyOnce(t, []rig.Message{broken}, onNATS.read(r))
		rig.Equal(t, "parked", rig.ReasonsOf(t, r.Parked()), map[string]string{"addressless": "bad_address"})
		rig.Equal(t, "stats", statsOf(t, router, "main"), stats{Delivered: 3, Parked: 1, Retried: 2, Discarded: 1})
		rig.Equal(t, "lines about the discard", rig.CountLog(router.Log(), "message discarded", "message_id=unwanted", "reason=unmatched"), 1)
		requireEmptySource(t, r, from)
	})
}

func TestHostOverrulesAPolicy(t *testing.T) {
	eachSource(t, func(t *testing.T, from side) {
		r, router := startWithPolicy(t, "test/e2e/testdata/badpolicy", `file = "guests/badpolicy.wasm"`,
			route(from.from, toDirect, `retry = { attempts = 4, delays = ["250ms", "500ms", "1s"] }`))
		before := time.Now()
		from.publish(r, []rig.Message{{ID: "trap"}, {ID: "stray"}, {ID: "circle"}, {ID: "forever"}})
		healthy := rig.Messages("m", 100, 64)
		for i := range healthy {
			healthy[i].Subject = "in.bound"
		}
		from.publish(r, healthy)
		router.WaitForLog("message parked", "message_id=forever")
		r.WaitForQueue("out", len(healthy))
		router.Stop()
		rig.ExactlyOnce(t, healthy, r.DrainQueue("out"))
		rig.Equal(t, "stats", statsOf(t, router, "main"), stats{Delivered: 100, Parked: 4, Retried: 3})
		parked := r.Parked()
		rig.Equal(t, "parked", rig.ReasonsOf(t, parked),
			map[string]string{"trap": "unroutable", "stray": "unroutable", "circle": "unroutable", "forever": "unroutable"})
		for _, p := range parked {
			if p.MessageID != "forever" {
				rig.Equal(t, "attempts of "+p.MessageID, p.Attempts, 1)
				rig.Contains(t, p.Detail, map[string]string{"trap": "the policy failed", "stray": `"nowhere", which is not an output`}[p.MessageID])
				continue
			}
			rig.Equal(t, "attempts", p.Attempts, 4)
			if waited := p.ParkedAt.Sub(before); waited < 1750*time.Millisecond {
				t.Errorf("parked after %s, before the three delays had passed", waited)
			}
			rig.Equal(t, "the record names the policy", strings.Contains(r.Show(p), "dead_letter_policy sha256"), true)
		}
		requireEmptySource(t, r, from)
	})
}
