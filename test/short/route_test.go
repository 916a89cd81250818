package short

import (
	"slices"
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/test/contract"
	"wasmrouter/test/memory"
)

func TestDelivery(t *testing.T) {
	forEachSource(t, bySubject, func(f *fixture) {
		ids := f.add(600, "good")
		r := f.startRoute()
		wait(time.Second)
		f.expectFlowing(r)
		f.expectAllAcked()
		f.expectIn("the output", f.out, ids)
		for i, m := range f.out.Contents().Ready {
			contract.Equal(f.T, "the body", string(m.Body), "body of "+ids[i])
		}
		contract.Equal(f.T, "deliveries counted", r.drain().Settled[broker.Delivered], 600)
	})
}

func TestFanOutFollowsConditions(t *testing.T) {
	const onlyGood = `to.out = { broker = "far", queue = "good", when = 'subject == "good"' }` + "\n"
	forEachSource(t, onlyGood+toCopy, func(f *fixture) {
		good, others := f.add(5, "good"), f.add(5, "other")
		f.startRoute()
		wait(time.Second)
		f.expectIn("the output with a condition", f.out, good)
		f.expectIn("the output without one", f.copy, good, others)
		f.expectAllAcked()
	})
}

func TestTheAckWaitsForEveryOutput(t *testing.T) {
	forEachSource(t, bySubject+toCopy, func(f *fixture) {
		f.far.SetLatency(3 * time.Second)
		ids := f.add(1, "good")
		f.startRoute()
		wait(2 * time.Second)
		f.expectIn("the fast output", f.copy, ids)
		contract.Equal(f.T, "unsettled before the slow confirm", f.in.Contents().Unsettled, 1)
		wait(2 * time.Second)
		f.expectAllAcked()
	})
}

func TestAnOutageHoldsAndUsesNoAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		fault memory.Fault
		cause broker.Cause
	}{"down": {memory.Down, broker.Unreachable}, "no answer": {memory.LosePublishes, broker.TimedOut}} {
		t.Run(name, func(t *testing.T) {
			forEachSource(t, bySubject+noRetry, func(f *fixture) {
				r := f.startRoute()
				f.far.SetFault(c.fault)
				ids := f.add(20, "good")
				wait(time.Minute)
				f.expectHold(r, "out", c.cause)
				f.expectIn("the output during the hold", f.out)

				f.far.SetFault(memory.NoFault)
				wait(10 * time.Second)
				f.expectFlowing(r)
				f.expectIn("the output after the hold", f.out, ids)
				f.expectAllAcked()
				f.expectParked()
			})
		})
	}
}

func TestAFullDestinationHoldsUntilItHasRoom(t *testing.T) {
	forEachSource(t, bySubject+noRetry+"in_flight = 8", func(f *fixture) {
		f.out.SetCapacity(5)
		ids := f.add(50, "good")
		r := f.startRoute()
		wait(10 * time.Second)
		f.expectHold(r, "out", broker.Nacked)
		if left := len(f.in.Contents().Ready); left < 50-5-8 {
			f.Errorf("the source has only %d messages left, so the route took more than its window", left)
		}
		f.out.SetCapacity(0)
		wait(10 * time.Second)
		f.expectFlowing(r)
		f.expectIn("the output", f.out, ids)
		f.expectParked()
	})
}

func TestAStreamStoresAResendOnce(t *testing.T) {
	forEachSource(t, toCopy, func(f *fixture) {
		r := f.startRoute()
		f.servers["nats"].SetFault(memory.LoseAnswers)
		ids := f.add(1, "good")
		wait(2 * time.Minute)
		f.servers["nats"].SetFault(memory.NoFault)
		wait(time.Minute)
		f.expectIn("the stream", f.copy, ids)
		f.expectAllAcked()
		contract.Equal(f.T, "resends that the stream already had", r.drain().Deduplicated, 1)
	})
}

const threeAttempts = `retry = { attempts = 3, delays = ["10s", "1m"] }` + "\n"

// A queue's retry is a copy in a retry queue. A stream's is a delayed redelivery, whose attempts the store keeps.
func TestRetriesFollowTheirDelaysAndThenPark(t *testing.T) {
	forEachSource(t, bySubject+toCopy+threeAttempts, func(f *fixture) {
		bad, good := f.add(1, "unbound"), f.add(3, "good")
		r := f.startRoute()
		wait(time.Second)
		f.expectIn("the output while one message waits", f.out, good)
		wait(68 * time.Second)
		contract.Equal(f.T, "waiting just before the last attempt", f.in.Contents().Retrying, 1)
		f.expectParked()

		wait(2 * time.Second)
		record := f.expectParked(bad)[0]
		if record.Reason != message.Unroutable || record.Attempts != 3 || record.Output != "out" || !slices.Equal(record.Confirmed, []string{"copy"}) {
			f.Errorf("the record is %+v", record)
		}
		f.expectAllAcked()
		stats := r.drain()
		contract.Equal(f.T, "retries", stats.Settled[broker.Retried], 2)
		contract.Equal(f.T, "resends to the output that had confirmed", stats.Deduplicated, 0)
		keys, err := f.store.Attempts().Keys(f.Context(), "main.")
		must(f.T, err)
		contract.Equal(f.T, "the attempts left in the store", keys, nil)
	})
}

func TestARetryThatSucceedsParksNothing(t *testing.T) {
	forEachSource(t, bySubject+threeAttempts, func(f *fixture) {
		ids := f.add(3, "late")
		f.startRoute()
		wait(time.Second)
		f.out.Bind("late")
		wait(10 * time.Second)
		f.expectIn("the output", f.out, ids)
		f.expectAllAcked()
		f.expectParked()
	})
}

func TestAttemptsOutlastARestart(t *testing.T) {
	forEachSource(t, bySubject+threeAttempts, func(f *fixture) {
		ids := f.add(1, "unbound")
		first := f.startRoute()
		wait(15 * time.Second)
		first.drain()
		second := f.startRoute()
		wait(time.Minute)
		contract.Equal(f.T, "attempts", f.expectParked(ids)[0].Attempts, 3)
		contract.Equal(f.T, "retries after the restart", second.drain().Settled[broker.Retried], 0)
	})
}

func TestADrainFinishesWhatIsInFlight(t *testing.T) {
	forEachSource(t, bySubject+"in_flight = 4", func(f *fixture) {
		f.far.SetLatency(2 * time.Second)
		ids := f.add(20, "good")
		r := f.startRoute()
		wait(3 * time.Second) // the first message is confirmed, and a window is in flight
		stats := r.drain()
		contract.Equal(f.T, "delivered and returned", [2]uint64{stats.Settled[broker.Delivered], stats.Returned}, [2]uint64{5, 0})
		f.expectIn("the output", f.out, ids[:5])
		f.expectIn("the source", f.in, ids[5:])
	})
}

func TestADrainEndsAtItsDeadline(t *testing.T) {
	forEachSource(t, bySubject+`drain_timeout = "7s"`, func(f *fixture) {
		r := f.startRoute()
		f.far.SetFault(memory.LosePublishes)
		ids := f.add(3, "good")
		wait(time.Second)
		unsettled, began := f.in.Contents().Unsettled, time.Now()
		stats := r.drain()
		contract.Equal(f.T, "the length of the drain", time.Since(began), 7*time.Second)
		contract.Equal(f.T, "returned", stats.Returned, uint64(unsettled))
		f.expectIn("the source", f.in, ids)
		f.expectParked()
	})
}

func TestALostSessionLosesNoMessage(t *testing.T) {
	forEachSource(t, bySubject+toCopy+"in_flight = 4", func(f *fixture) {
		f.far.SetLatency(2 * time.Second)
		ids := f.add(12, "good")
		r := f.startRoute()
		wait(3 * time.Second)
		f.source.SetFault(memory.Down)
		wait(10 * time.Second)
		f.expectHold(r, "source", broker.Unreachable)

		f.source.SetFault(memory.NoFault)
		wait(time.Minute)
		f.expectFlowing(r)
		f.expectAllAcked()
		f.expectIn("the stream, which stores a resend once", f.copy, ids)
		f.expectIn("the queue, which gets the unsettled window again", f.out, ids, ids[1:5])
		contract.Equal(f.T, "returned", r.drain().Returned, 4)
	})
}

func TestAMessageStaysAtItsSourceUntilTheStoreHasIt(t *testing.T) {
	for name, c := range map[string]struct {
		fault memory.StoreFault
		cause broker.Cause
	}{"down": {memory.StoreDown, broker.Unreachable}, "full": {memory.StoreFull, broker.Nacked}} {
		t.Run(name, func(t *testing.T) {
			forEachSource(t, bySubject+noRetry, func(f *fixture) {
				r := f.startRoute()
				f.store.SetFault(c.fault)
				bad, good := f.add(1, "unbound"), f.add(10, "good")
				wait(time.Minute)
				f.expectHold(r, "store", c.cause)
				f.expectIn("the output, whose messages need no store", f.out, good)
				contract.Equal(f.T, "unsettled", f.in.Contents().Unsettled, 1)

				f.store.SetFault(memory.StoreHealthy)
				wait(10 * time.Second)
				f.expectFlowing(r)
				f.expectParked(bad)
				f.expectAllAcked()
			})
		})
	}
}
