package changes

import (
	"fmt"
	"testing"

	"wasmrouter/test/rig"
)

// Some calls take far longer than those after them, so the guest's instances finish out of order.
func TestMessagesKeepTheirOrderThroughAGuestOnSeveralCores(t *testing.T) {
	eachSource(t, func(t *testing.T, from source) {
		r := rig.New(t)
		addRepeater(r)
		r.Env = append(r.Env, "GOMAXPROCS=4")
		r.Routes(rig.Brokers + repeater + rig.Route("main", from.from, rig.ToStream, `transform = "repeat"`))
		router := r.Start("main")
		var sent []rig.Message
		var want []string
		for i := range 1500 {
			id, work := fmt.Sprint("m", i), 0
			if i%100 == 7 {
				work = 3_000_000
			}
			sent = append(sent, newMessage(id, fmt.Sprintf(`{"copies":2,"work":%d}`, work)))
			want = append(want, id+"#1", id+"#2")
		}
		from.publish(r, sent)
		r.WaitForStream("OUT", len(want))
		from.stop(t, r, router)

		arrived := r.ReadStream("OUT")
		rig.Equal(t, "messages", len(arrived), len(want))
		for i, id := range want {
			if arrived[i].ID != id {
				t.Fatalf("message %d is %s, want %s", i+1, arrived[i].ID, id)
			}
		}
	})
}
