package short

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/message"
	"wasmrouter/engine/operation"
	"wasmrouter/engine/parking"
	"wasmrouter/test/contract"
	"wasmrouter/test/memory"
)

// leaseTime is how long an operation's lease lasts unless it is renewed.
const leaseTime = 15 * time.Second

var everything = admin.Selectors{Filter: admin.Filter{All: true}}

// noProgress implements admin.Progress.
type noProgress struct{}

func (noProgress) StoreFull(string)                                   {}
func (noProgress) RecordsRead(_, _ uint64)                            {}
func (noProgress) RecordsNotJudged(uint64, error)                     {}
func (noProgress) RecordSkipped(error)                                {}
func (noProgress) WaitingForLease(operation.Operation, time.Duration) {}
func (noProgress) OperationStarted(operation.Operation)               {}
func (noProgress) OperationAdvanced(operation.Progress)               {}

// admin is the command of one operator.
func (f *fixture) admin(identity string) *admin.Admin {
	return &admin.Admin{Deployment: f.deploy(identity), Progress: noProgress{}}
}

// park lets the route park n messages whose subject nothing is bound to, and returns their ids. It
// adds one at a time, so that the records are in the order of the ids. The route must have no retries.
func (f *fixture) park(n int, subject string) (ids []string) {
	r := f.startRoute()
	for range n {
		ids = append(ids, f.add(1, subject)...)
		wait(time.Second)
	}
	r.drain()
	f.expectAllAcked()
	return ids
}

// outcome is what PlannedOperation.Run returned.
type outcome struct {
	*admin.OperationResult
	err error
}

// startRedrive begins or resumes the redrive `op` of all parked messages, at most rate in a second. stop interrupts it if it has not ended.
func (f *fixture) startRedrive(identity string, rate float64) (stop func() outcome) {
	f.Helper()
	planned, err := f.admin(identity).PlanRedrive(f.Context(), everything, admin.Changes{}, admin.OperationOptions{ID: "op", Rate: rate})
	must(f.T, err)
	return background(f, func(ctx context.Context) outcome {
		result, err := planned.Run(ctx)
		return outcome{result, err}
	})
}

// redrive is startRedrive with time enough to end.
func (f *fixture) redrive(identity string) outcome {
	f.Helper()
	stop := f.startRedrive(identity, 0)
	wait(time.Minute)
	return stop()
}

func (f *fixture) expectEnded(o outcome, state operation.State, progress operation.Progress) {
	f.Helper()
	if o.OperationResult == nil || o.State != state || o.Progress != progress {
		f.Fatalf("the operation ended as %+v with the error %v, want %s at %+v", o.OperationResult, o.err, state, progress)
	}
}

func TestARedriveSendsOnlyToTheOutputsThatLackTheMessage(t *testing.T) {
	forEachSource(t, bySubject+toCopy+noRetry, func(f *fixture) {
		ids := f.park(20, "late")
		f.out.Bind("late")
		o := f.redrive("ann")
		must(f.T, o.err)
		f.expectEnded(o, operation.Completed, operation.Progress{Done: 20})
		f.expectIn("the output that had failed", f.out, ids)
		f.expectIn("the output that had confirmed", f.copy, ids)
		f.expectParked()
	})
}

func TestAMessageThatFailsInARedriveStaysParked(t *testing.T) {
	for name, c := range map[string]struct {
		fault       memory.StoreFault
		keepsRecord bool
	}{"with a new record": {memory.StoreHealthy, false}, "with its old record in a full store": {memory.StoreFull, true}} {
		t.Run(name, func(t *testing.T) {
			forEachSource(t, bySubject+noRetry, func(f *fixture) {
				bad, good := f.park(1, "unbound"), f.park(3, "late")
				f.out.Bind("late")
				f.store.SetFault(c.fault)
				o := f.redrive("ann")
				want := operation.Progress{Done: 4, Parked: 1}
				if c.keepsRecord {
					want.LastKept = operation.Position{Route: "main", ID: 1}
				}
				f.expectEnded(o, operation.Completed, want)
				contract.Equal(f.T, "the redrive returned an error", o.err != nil, true)
				f.expectIn("the output", f.out, good)
				contract.Equal(f.T, "the record has its old id", f.expectParked(bad)[0].ID == 1, c.keepsRecord)
			})
		})
	}
}

func TestALargeMessageIsParkedAndRedrivenWhole(t *testing.T) {
	forEachSource(t, bySubject+noRetry, func(f *fixture) {
		body := slices.Repeat([]byte("0123456789"), 200_000)
		f.in.Add(&message.Message{ID: "large", Subject: "late", Body: body})
		f.startRoute()
		wait(time.Second)
		f.out.Bind("late")
		f.expectEnded(f.redrive("ann"), operation.Completed, operation.Progress{Done: 1})
		contract.Equal(f.T, "the body is intact", slices.Equal(f.out.Contents().Ready[0].Body, body), true)
	})
}

func TestAPurgeDeletesOnlyItsSelection(t *testing.T) {
	forEachSource(t, bySubject+noRetry, func(f *fixture) {
		kept, selected := f.park(3, "keep"), f.park(5, "purge")
		selectors := admin.Selectors{Filter: admin.Filter{Where: `subject == "purge"`}}
		planned, err := f.admin("ann").PlanPurge(f.Context(), selectors, admin.OperationOptions{})
		must(f.T, err)
		later := f.park(2, "purge")
		f.expectParked(kept, selected, later)

		result, err := planned.Run(f.Context())
		must(f.T, err)
		f.expectEnded(outcome{result, err}, operation.Completed, operation.Progress{Done: 5})
		f.expectParked(kept, later)
		f.expectIn("the output", f.out)
	})
}

func TestAPurgeSelectsByTheTimeAtWhichItCounted(t *testing.T) {
	forEachSource(t, bySubject+noRetry, func(f *fixture) {
		kept := f.park(3, "keep")
		f.park(2, "purge")
		where := fmt.Sprintf(`subject == "purge" or now() > date(%q)`, time.Now().Add(time.Minute).Format(time.RFC3339))
		planned, err := f.admin("ann").PlanPurge(f.Context(), admin.Selectors{Filter: admin.Filter{Where: where}}, admin.OperationOptions{})
		must(f.T, err)
		time.Sleep(time.Hour) // on the test's own clock

		result, err := planned.Run(f.Context())
		must(f.T, err)
		f.expectEnded(outcome{result, err}, operation.Completed, operation.Progress{Done: 2})
		f.expectParked(kept)
	})
}

func TestWhereReadsTheParkedRecord(t *testing.T) {
	forEachSource(t, bySubject+noRetry, func(f *fixture) {
		r := f.expectParked(f.park(2, "late"))[0]
		record := fmt.Sprintf("reason == %q and detail == %q and route == %q and attempts == %d", r.Reason, r.Detail, r.Route, r.Attempts)
		for where, want := range map[string]uint64{record: 2, record + " and attempts > 5": 0} {
			planned, err := f.admin("ann").PlanPurge(f.Context(), admin.Selectors{Filter: admin.Filter{Where: where}}, admin.OperationOptions{})
			must(f.T, err)
			contract.Equal(f.T, where, planned.Total, want)
		}
	})
}

func TestAnInterruptedRedriveResumesWhereItStopped(t *testing.T) {
	forEachSource(t, bySubject+noRetry, func(f *fixture) {
		ids := f.park(20, "late")
		f.out.Bind("late")
		stop := f.startRedrive("ann", 1)
		wait(4500 * time.Millisecond)
		first := stop()
		contract.ErrorIs(f.T, "the interrupted redrive", first.err, operation.ErrInterrupted)
		f.expectEnded(first, operation.Interrupted, operation.Progress{Done: 5})
		f.expectParked(ids[5:])

		f.expectEnded(f.redrive("bob"), operation.Completed, operation.Progress{Done: 20})
		f.expectIn("the output", f.out, ids)
		f.expectParked()
	})
}

func TestALiveOperationIsNotRunTwiceAndCanBeCancelled(t *testing.T) {
	forEachSource(t, bySubject+noRetry, func(f *fixture) {
		ids := f.park(100, "late")
		f.out.Bind("late")
		stop := f.startRedrive("ann", 1)
		wait(time.Second)
		if leased, ok := errors.AsType[*operation.LeasedError](f.redrive("bob").err); !ok || leased.Operation.Owner != "ann" {
			f.Fatalf("the second redrive was told %v, want that ann has the lease", leased)
		}
		op, err := f.admin("bob").CancelOperation(f.Context(), "op")
		must(f.T, err)
		f.expectEnded(stop(), operation.Cancelled, op.Progress)
		f.expectIn("the output", f.out, ids[:op.Progress.Done])
		f.expectParked(ids[op.Progress.Done:])
	})
}

func TestAnOperationThatLosesItsLeaseStopsSending(t *testing.T) {
	forEachSource(t, bySubject+noRetry, func(f *fixture) {
		ids := f.park(20, "late")
		f.out.Bind("late")
		f.far.SetFault(memory.LosePublishes) // so that the first messages are still in flight when the store fails
		stop := f.startRedrive("ann", 0)
		wait(time.Second)
		f.store.SetFault(memory.StoreDown)
		wait(leaseTime)
		f.far.SetFault(memory.NoFault)
		f.store.SetFault(memory.StoreHealthy)
		wait(time.Minute)
		contract.ErrorIs(f.T, "the redrive", stop().err, operation.ErrLeaseLost)
		f.expectIn("the output after the lease was lost", f.out)
		f.expectParked(ids)

		// The journal still names ann as the owner, so bob must first see the lease expire.
		stop = f.startRedrive("bob", 0)
		wait(leaseTime - time.Second)
		f.expectIn("the output while bob waits", f.out)
		wait(2 * time.Second)
		f.expectEnded(stop(), operation.Completed, operation.Progress{Done: 20})
		f.expectIn("the output", f.out, ids)
	})
}

func TestARedriveOutlastsAShortOutageOfTheStore(t *testing.T) {
	forEachSource(t, bySubject+noRetry, func(f *fixture) {
		ids := f.park(1, "late")
		f.out.Bind("late")
		f.far.SetLatency(2 * time.Second)
		stop := f.startRedrive("ann", 0)
		wait(time.Second)
		f.store.SetFault(memory.StoreDown)
		wait(5 * time.Second)
		f.store.SetFault(memory.StoreHealthy)
		wait(time.Second)
		f.expectEnded(stop(), operation.Completed, operation.Progress{Done: 1})
		f.expectIn("the output", f.out, ids)
		f.expectParked()
	})
}

func TestParkedMessagesAreListedOldestFirst(t *testing.T) {
	forEachSource(t, bySubject+noRetry, func(f *fixture) {
		ids := f.park(3, "unbound")
		var listed []string
		more, err := f.admin("ann").EachParked(f.Context(), admin.Selectors{Route: "main"}, parking.SummaryOnly, 2, func(r *parking.Record) error {
			listed = append(listed, r.MessageID)
			return nil
		})
		must(f.T, err)
		contract.Equal(f.T, "the listing", listed, ids[:2])
		contract.Equal(f.T, "there are more", more, true)
	})
}
