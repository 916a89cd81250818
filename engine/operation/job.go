package operation

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/route"
	"wasmrouter/engine/store"
	"wasmrouter/internal/mailbox"
)

const (
	// purgeWindow is how many records a purge removes between two writes to the journal.
	purgeWindow = 1024
	// storeRetryWait is the pause before the store is tried again.
	storeRetryWait = 250 * time.Millisecond
	// orphanAge is far longer than the time between storing a large record's object and storing its entry.
	orphanAge = 24 * time.Hour
)

// ErrInterrupted says that a job stopped before the end of its selection.
var ErrInterrupted = errors.New("interrupted")

// Job is an operation that this process has the lease on.
type Job struct {
	Lease *Lease
	Log   store.RecordLog
	Items Items
	// Route returns the route that sends the messages of the named one, prepared. It is nil for a purge.
	Route   func(name string) *route.Route
	Limiter *rate.Limiter
	// Progressed is called after each write to the journal, and Skipped for each record that cannot be read.
	Progressed func(Progress)
	Skipped    func(error)
	// Report, if set, gets the result of each message before its record is removed. An error stops the job.
	Report func([]Result) error
}

// Run works through the operation's routes in turn, and then gives up the lease.
// When ctx ends, or the operation is cancelled, it finishes what is in flight
// and returns ErrInterrupted.
func (j *Job) Run(ctx context.Context) error {
	// Writes to the store use leased, so that they go on after ctx has ended and stop when the lease is lost.
	leased, endLeased := context.WithCancelCause(context.WithoutCancel(ctx))
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var renewer sync.WaitGroup
	renewer.Go(func() { endLeased(j.Lease.KeepAlive(leased, stop)) })

	var err error
	for _, name := range j.Lease.Operation().Routes {
		err = j.runRoute(ctx, leased, name)
		if err != nil {
			break
		}
	}
	if err == nil && j.Lease.Operation().Verb != Replay {
		err = j.retryWrite(leased, func() error { return j.Log.DeleteOrphans(leased, orphanAge) })
	}
	lost := context.Cause(leased)
	endLeased(nil)
	renewer.Wait()
	if lost != nil || errors.Is(err, ErrLeaseLost) {
		return cmp.Or(lost, err)
	}
	state := Completed
	if err != nil {
		state = Interrupted
	}
	return errors.Join(err, j.Lease.End(context.WithoutCancel(ctx), state, Progress{}))
}

// runRoute does the operation's work on one route. One goroutine reads the items and one
// records their settlements, while this one runs the route.
func (j *Job) runRoute(ctx, leased context.Context, name string) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(leased, stop)()
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	s := &source{
		job: j, name: name, session: broker.NewReaderSession(), settlements: mailbox.New[broker.Settlement](),
		stopReading: stopReading,
	}
	if j.Route != nil {
		s.route = j.Route(name)
	}
	var readErr, recordErr error
	var group sync.WaitGroup
	routeDone := make(chan struct{})
	group.Go(func() { readErr = s.readItems(reading, j.Items(reading, name)) })
	group.Go(func() {
		recordErr = s.recordSettlements(leased, routeDone)
		if recordErr != nil {
			stop()
		}
	})
	if s.route == nil {
		s.setLimit(purgeWindow)
	} else {
		r := *s.route
		r.Source, r.Parker, r.Permit = s, s, j.Lease.Valid
		r.Run(ctx)
		stopReading()
	}
	s.session.AwaitEndOfReading()
	close(routeDone)
	group.Wait()
	switch {
	case recordErr != nil:
		return recordErr
	case !j.Lease.Valid():
		return ErrLeaseLost
	case errors.Is(readErr, context.Canceled), readErr == nil && len(s.window) > 0:
		return ErrInterrupted
	default:
		return readErr
	}
}

// commit writes the proof of what was done, then removes the records whose messages are safe elsewhere, and then records the progress.
// A kill in between can therefore repeat a line of the report, but no record goes without one.
func (j *Job) commit(ctx context.Context, results []Result, remove []store.Entry, p Progress) error {
	if !j.Lease.Valid() {
		return ErrLeaseLost
	}
	if j.Report != nil && len(results) > 0 {
		if err := j.Report(results); err != nil {
			return err
		}
	}
	var ids []uint64
	if op := j.Lease.Operation(); op.keepsIDs() {
		for i := range results {
			if results[i].Outcome != Parked {
				ids = append(ids, results[i].ID)
			}
		}
	}
	err := j.retryWrite(ctx, func() error {
		if err := j.Lease.recordIDs(ctx, ids); err != nil {
			return err
		}
		ids = nil
		if len(remove) > 0 {
			if err := j.Log.Remove(ctx, remove); err != nil {
				return err
			}
			remove = nil
		}
		return j.Lease.Record(ctx, p)
	})
	if err == nil {
		j.Progressed(p)
	}
	return err
}

// retryWrite repeats a failed write while the lease is valid, for at most LeaseTime.
func (j *Job) retryWrite(ctx context.Context, write func() error) error {
	clock := j.Lease.journal.Clock
	for began := clock.Now(); j.Lease.Valid(); {
		err := write()
		if err == nil || errors.Is(err, ErrLeaseLost) || clock.Now().Sub(began) > LeaseTime || clock.sleep(ctx, storeRetryWait) != nil {
			return err
		}
	}
	return ErrLeaseLost
}
