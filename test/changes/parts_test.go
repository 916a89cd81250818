package changes

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"wasmrouter/test/rig"
)

// RabbitMQ merges nothing, so each part that was sent again would be in the queue twice.
func TestRetriesAndRedriveSendOnlyTheUnconfirmedPart(t *testing.T) {
	eachSource(t, func(t *testing.T, from source) {
		r := rig.New(t)
		r.CreateQueue("out")
		r.Bind("out", "amq.direct", "bound")
		r.Routes(rig.Brokers + rig.Route("main", from.from, `{ broker = "rabbit", exchange = "amq.direct", key = "{body.key}", hold = "output" }`,
			`split = "body"`, `retry = { attempts = 3, delays = ["100ms"] }`))
		router := r.Start("main")

		const unbound = 6
		var elements []string
		var parts []rig.Message
		for i := range partsInBatch {
			element := `{"key":"bound"}`
			if i == unbound {
				element = `{"key":"unbound"}`
			}
			elements = append(elements, element)
			parts = append(parts, newMessage(fmt.Sprint("batch#", i+1), element))
		}
		batch := newMessage("batch", "["+strings.Join(elements, ", ")+"]")
		from.publish(r, []rig.Message{batch})
		parked := r.WaitForParked(1)[0]
		from.stop(t, r, router)
		rig.Equal(t, "the parked message", fmt.Sprint(parked.MessageID, " ", parked.Reason, " ", parked.Attempts), "batch unroutable 3")
		rig.Equal(t, "its body", r.Show(parked, "--body"), string(batch.Body))
		rig.ExactlyOnce(t, slices.Concat(parts[:unbound], parts[unbound+1:]), r.DrainQueue("out"))

		rig.Equal(t, "the status of a redrive that fails", r.Command("redrive", "--all").Status, 1)
		rig.ExactlyOnce(t, nil, r.DrainQueue("out"))
		rig.Contains(t, r.Output("redrive", "--all", "--dry-run"), "the outputs would get 1 message.", "batch#7 to out as unbound")

		r.Bind("out", "amq.direct", "unbound")
		r.Output("redrive", "--all")
		rig.ExactlyOnce(t, parts[unbound:unbound+1], r.DrainQueue("out"))
		rig.Equal(t, "parked messages", len(r.Parked()), 0)
	})
}

func TestDedupeByMergesRepeatsAndNothingElse(t *testing.T) {
	eachSource(t, func(t *testing.T, from source) {
		r := rig.New(t)
		r.Routes(rig.Brokers + rig.Route("main", from.from, rig.With(rig.ToStream, `dedupe_by = "body.event"`),
			`to.other = { broker = "nats", stream = "OUT", subject = "out.other", dedupe_by = "body.event", when = "body.both", create = true }`,
			`to.all = { broker = "nats", stream = "ALL", subject = "all", create = true }`))
		router := r.Start("main")
		distinct := []rig.Message{
			newMessage("first", `{"event":"a","try":1}`),
			newMessage("upper-case", `{"event":"A"}`),
			newMessage("large", `{"event":18446744073709551614}`),
			newMessage("larger", `{"event":18446744073709551615}`),
			newMessage("missing-1", `{}`), newMessage("missing-2", `{}`),
			newMessage("null-1", `{"event":null}`), newMessage("null-2", `{"event":null}`),
			newMessage("empty-1", `{"event":""}`), newMessage("empty-2", `{"event":""}`),
			newMessage("two-outputs", `{"event":"b","both":true}`),
		}
		from.publish(r, distinct)
		r.WaitForStream("ALL", len(distinct))
		router.Stop()

		// The key lasts beyond the process that made it.
		router = r.Start("main")
		repeats := []rig.Message{
			newMessage("repeat", `{"event":"a","try":2}`),
			newMessage("escaped-repeat", `{"event":"\u0061"}`),
			newMessage("large-repeat", `{"event":18446744073709551615}`),
			newMessage("two-outputs-repeat", `{"event":"b","both":true}`),
		}
		from.publish(r, repeats)
		r.WaitForStream("ALL", len(distinct)+len(repeats))
		from.stop(t, r, router)

		arrived := r.ReadStream("OUT")
		isOther := func(m rig.Message) bool { return m.Subject == "out.other" }
		rig.ExactlyOnce(t, distinct, slices.DeleteFunc(slices.Clone(arrived), isOther))
		rig.ExactlyOnce(t, distinct[len(distinct)-1:], slices.DeleteFunc(arrived, func(m rig.Message) bool { return !isOther(m) }))
		rig.ExactlyOnce(t, slices.Concat(distinct, repeats), r.ReadStream("ALL"))
		rig.Equal(t, "parked messages", len(r.Parked()), 0)
	})
}
