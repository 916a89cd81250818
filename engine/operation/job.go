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
	// storeWait is the pause before the store is tried again.
	storeWait = 250 * time.Millisecond
	// strayAge is far longer than a record can follow behind its object.
	strayAge = 24 * time.Hour
)

// ErrInterrupted says that a job stopped before the end of its selection.
var ErrInterrupted = errors.New("interrupted")

// Job is an operation that this process has the lease on.
type Job struct {
	Lease *Lease
	Log   store.RecordLog
	Items Items
	// Route returns the route to send through, prepared. It is nil for a purge.
	Route   func(name string) *route.Route
	Limiter *rate.Limiter
	// Progressed is told of each write to the journal, and Skipped of each record that cannot be read.
	Progressed func(Progress)
	Skipped    func(error)
}

// Run works through the operation's routes in turn, and then gives up the lease.
// When ctx ends, or the operation is cancelled, it finishes what is in flight
// and returns ErrInterrupted.
func (j *Job) Run(ctx context.Context) error {
	// Writes outlast ctx. They end with the lease.
	held, lose := context.WithCancelCause(context.WithoutCancel(ctx))
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var keeper sync.WaitGroup
	keeper.Go(func() { lose(j.Lease.KeepAlive(held, stop)) })

	var err error
	for _, route := range j.Lease.Operation().Routes {
		if err = j.runRoute(ctx, held, route); err != nil {
			break
		}
	}
	if err == nil && j.Lease.Operation().Verb != Replay {
		err = j.persist(held, func() error { return j.Log.DeleteOrphans(held, strayAge) })
	}
	lost := context.Cause(held)
	lose(nil)
	keeper.Wait()
	if lost != nil || errors.Is(err, ErrLeaseLost) {
		return cmp.Or(lost, err)
	}
	state := Completed
	if err != nil {
		state = Interrupted
	}
	return errors.Join(err, j.Lease.End(context.WithoutCancel(ctx), state, Progress{}))
}

func (j *Job) runRoute(ctx, held context.Context, name string) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(held, stop)()
	loading, stopLoading := context.WithCancel(ctx)
	defer stopLoading()
	c := &source{
		job: j, session: broker.NewSessionQueue(), settlements: mailbox.New[broker.Settlement](),
		loaded: make(chan struct{}), stopLoading: stopLoading, room: make(chan struct{}, 1),
	}
	var loadErr, unloadErr error
	var group sync.WaitGroup
	last := make(chan struct{})
	group.Go(func() { loadErr = c.load(loading, j.Items(loading, name)) })
	group.Go(func() {
		if unloadErr = c.unload(held, last); unloadErr != nil {
			stop()
		}
	})
	if j.Route == nil {
		c.setLimit(purgeWindow)
	} else {
		route := *j.Route(name)
		route.Source, route.Permit = c, j.Lease.Valid
		if j.Lease.Operation().Verb == Redrive {
			route.Parker = redriveParker{route.Parker, c}
		}
		route.Run(ctx)
		stopLoading()
	}
	<-c.loaded
	close(last)
	group.Wait()
	switch {
	case unloadErr != nil:
		return unloadErr
	case !j.Lease.Valid():
		return ErrLeaseLost
	case errors.Is(loadErr, context.Canceled), loadErr == nil && len(c.belt) > 0:
		return ErrInterrupted
	default:
		return loadErr
	}
}

// commit removes records whose messages are safe elsewhere, and then says so in the journal.
func (j *Job) commit(ctx context.Context, remove []store.Entry, p Progress) error {
	err := j.persist(ctx, func() error {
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

// persist tries a write for as long as the lease is held, but not for ever.
func (j *Job) persist(ctx context.Context, write func() error) error {
	clock := j.Lease.journal.Clock
	for began := clock.Now(); j.Lease.Valid(); {
		err := write()
		if err == nil || errors.Is(err, ErrLeaseLost) || clock.Now().Sub(began) > leaseTime || clock.sleep(ctx, storeWait) != nil {
			return err
		}
	}
	return ErrLeaseLost
}
