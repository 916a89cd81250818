package changes

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/rig"
)

const partsInBatch = 10

// newBatches returns the batches, and the parts that they must become. Every third batch has
// ten equal elements, and every fifth is equal to the one before it in all but its id.
func newBatches() (all, parts []rig.Message) {
	elements := make([]string, partsInBatch)
	for b := range batches {
		id := fmt.Sprint("batch-", b)
		for i := range elements {
			switch {
			case b%5 == 4:
			case b%3 == 0:
				elements[i] = fmt.Sprintf(`{"batch":%d}`, b)
			default:
				elements[i] = fmt.Sprintf(`{"batch":%d,"line":%d}`, b, i)
			}
			parts = append(parts, newMessage(fmt.Sprintf("%s#%d", id, i+1), elements[i]))
		}
		all = append(all, newMessage(id, `{"events":[`+strings.Join(elements, ",")+`]}`))
	}
	return all, parts
}

func TestKillsLeaveEachPartOnce(t *testing.T) {
	eachSource(t, func(t *testing.T, from source) {
		r := rig.New(t)
		r.NoRace = true
		// A short ack_wait lets NATS deliver again what a killed router had.
		route := strings.Replace(from.from, `stream = "IN"`, `stream = "IN", ack_wait = "2s"`, 1)
		r.Routes(rig.Brokers + rig.Route("main", route, rig.ToStream, `split = "body.events"`))
		r.Start("main").Stop()
		all, parts := newBatches()
		from.publish(r, all)

		for kill := range kills {
			// Each router gets some way of its own, and the last kill comes at about half way.
			due := max(r.StreamLength("OUT")+partsInBatch, (kill+1)*len(parts)/(2*kills))
			router := r.Start()
			waitClosely(t, r, due)
			router.Kill()
			stored := r.StreamLength("OUT")
			t.Logf("killed with %d of %d parts stored", stored, len(parts))
			if stored >= len(parts) {
				t.Fatal("the kill came after the last part")
			}
		}
		router := r.Start("main")
		r.WaitForStream("OUT", len(parts))
		// Batches whose parts were all stored before a kill still come again, and must add nothing.
		rig.Eventually(t, func() error {
			if left := from.unacked(r); left > 0 {
				return fmt.Errorf("%d batches are not acked", left)
			}
			return nil
		})
		from.stop(t, r, router)
		rig.ExactlyOnce(t, parts, r.ReadStream("OUT"))
		rig.Equal(t, "parked messages", len(r.Parked()), 0)
	})
}

// waitClosely returns as soon as the stream OUT has n messages. WaitForStream can return thousands later.
func waitClosely(t *testing.T, r *rig.Rig, n int) {
	t.Helper()
	deadline := time.Now().Add(rig.Patience)
	for r.StreamLength("OUT") < n {
		if time.Now().After(deadline) {
			t.Fatalf("the stream did not reach %d messages", n)
		}
		time.Sleep(2 * time.Millisecond)
	}
}
