package changes

import (
	"slices"
	"strings"
	"testing"

	"wasmrouter/test/rig"
)

// repeater is the test's own guest. It answers with as many copies of a message as its field "copies" says.
const repeater = `
[guests.repeat]
file = "guests/repeat.wasm"
timeout = "1m"
memory = "256MiB"
`

func addRepeater(r *rig.Rig) {
	r.NoRace = true
	r.AddGuest("test/changes/testdata/repeat")
}

func TestBadInputIsParkedWholeAndNothingIsPublished(t *testing.T) {
	const good = `{"user":{}}`
	bomb := compress(t, slices.Repeat([]byte(" "), 65<<20))
	cases := []struct{ id, body, reason, detail string }{
		{"not-json", `<events/>`, "transform_failed", "JSON"},
		{"cut-short", `{"events":[` + good, "transform_failed", "JSON"},
		{"no-list", `{"events":"none"}`, "transform_failed", "list"},
		{"through-a-scalar", `{"events":[` + good + `,{"user":5}]}`, "transform_failed", "part 2: "},
		{"too-many-parts", `{"events":[` + strings.Repeat(good+",", 10_000) + good + `]}`, "transform_failed", "10000"},
		{"answers-too-many", `{"events":[` + good + `,{"user":{},"copies":10001}]}`, "guest_failed", "10000"},
		{"answers-too-much", `{"events":[` + good + `,{"user":{},"copies":9000,"pad":"` + strings.Repeat("x", 10<<10) + `"}]}`, "guest_failed", "over the limit"},
		{"bomb", string(bomb), "transform_failed", "64 MiB"},
	}
	eachSource(t, func(t *testing.T, from source) {
		r := rig.New(t)
		addRepeater(r)
		// The output "plain" changes nothing, and still must not get a part of a bad message.
		r.Routes(rig.Brokers + repeater + rig.Route("main", from.from, rig.With(rig.ToStream, `set.body.user.seen = "true", transform = "repeat"`),
			`split = "body.events"`, `retry.attempts = 1`, `to.plain = `+rig.ToQueue))
		router := r.Start("main")

		var plain, edited []rig.Message
		for _, c := range cases {
			if c.id == "bomb" {
				from.publishCompressed(t, r, newMessage(c.id, c.body))
			} else {
				from.publish(r, []rig.Message{newMessage(c.id, c.body)})
			}
			id := "after-" + c.id
			from.publish(r, []rig.Message{newMessage(id, `{"events":[`+good+`]}`)})
			plain, edited = append(plain, newMessage(id+"#1", good)), append(edited, newMessage(id+"#1", `{"user":{"seen":true}}`))
		}
		parked := r.WaitForParked(len(cases))
		r.WaitForStream("OUT", len(edited))
		from.stop(t, r, router)
		rig.ExactlyOnce(t, edited, r.ReadStream("OUT"))
		rig.ExactlyOnce(t, plain, r.DrainQueue("out"))

		reasons := rig.ReasonsOf(t, parked)
		for _, c := range cases {
			rig.Equal(t, "the reason of "+c.id, reasons[c.id], c.reason)
			if i := slices.IndexFunc(parked, func(p rig.Parked) bool { return p.MessageID == c.id }); i >= 0 {
				t.Logf("%s: %s", c.id, parked[i].Detail)
				rig.Contains(t, parked[i].Detail, c.detail)
				rig.Equal(t, "the parked body of "+c.id, r.Show(parked[i], "--body"), c.body)
			}
		}
	})
}
