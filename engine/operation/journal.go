package operation

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"wasmrouter/engine/store"
)

const (
	// LeaseTime is how long a lease lasts unless it is renewed.
	LeaseTime = 15 * time.Second
	// watchInterval is how often watchLease reads another owner's entry.
	watchInterval = 200 * time.Millisecond
)

// Clock is this machine's clock. The journal never compares times from two machines, so their clocks need not agree.
type Clock struct {
	Now   func() time.Time
	After func(time.Duration) <-chan time.Time
}

func (c Clock) sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-c.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Journal records operations, and gives each to one owner at a time.
type Journal struct {
	Bucket store.KV
	Clock  Clock
	// Who names this process in the entries that it writes.
	Who string
	// Waiting is called before this process waits to see whether another one's lease expires.
	Waiting func(op Operation, most time.Duration)
}

const operationPrefix = "op."

// entry is an operation at one revision.
type entry struct {
	Operation
	revision uint64
}

func (j *Journal) read(ctx context.Context, id string) (entry, error) {
	data, revision, err := j.Bucket.Get(ctx, operationPrefix+id)
	if err != nil {
		return entry{revision: revision}, err
	}
	op, err := store.DecodeVersioned[Operation]("operation "+id, data)
	if err == nil && (op.ID != id || !op.State.isKnown()) {
		err = fmt.Errorf("operation %s is damaged: it has the id %q and the state %q", id, op.ID, op.State)
	}
	return entry{op.fromStored(), revision}, err
}

// swap writes e over its revision, and returns it with the new one.
func (j *Journal) swap(ctx context.Context, e entry) (entry, error) {
	e.UpdatedAt = j.Clock.Now().UTC()
	data, err := json.Marshal(e.toStored())
	if err == nil {
		e.revision, err = j.Bucket.Swap(ctx, operationPrefix+e.ID, data, e.revision)
	}
	return e, err
}

// Get returns one operation.
func (j *Journal) Get(ctx context.Context, id string) (Operation, error) {
	e, err := j.read(ctx, id)
	return e.Operation, err
}

// List returns the operations that can be read, oldest first, and the errors of the rest.
func (j *Journal) List(ctx context.Context) ([]Operation, error) {
	keys, err := j.Bucket.Keys(ctx, operationPrefix)
	errs := []error{err}
	var all []Operation
	for _, key := range keys {
		if op, err := j.Get(ctx, key[len(operationPrefix):]); err == nil {
			all = append(all, op)
		} else if !errors.Is(err, store.ErrNotFound) {
			errs = append(errs, err)
		}
	}
	slices.SortFunc(all, func(a, b Operation) int { return a.StartedAt.Compare(b.StartedAt) })
	return all, errors.Join(errs...)
}

// Begin starts op, or resumes the operation that has its id, and returns the lease on it.
func (j *Journal) Begin(ctx context.Context, op Operation) (*Lease, error) {
	op.Version, op.StartedBy, op.StartedAt = store.FormatVersion, j.Who, j.Clock.Now().UTC()
	op.State, op.Token, op.Progress, op.IDs = Interrupted, 0, Progress{}, IDSet{}
	op.Routes = slices.Compact(slices.Sorted(slices.Values(op.Routes)))
	for {
		e, err := j.readUnleased(ctx, op)
		if err != nil {
			return nil, err
		}
		if e.CancelledBy != "" {
			// Its owner died before it could act on the cancel. The next round reports the operation as finished.
			if err := j.fence(ctx, e); err != nil && !errors.Is(err, store.ErrConflict) {
				return nil, err
			}
			continue
		}
		// If several processes begin at once, this compare-and-set lets only one through.
		e.State, e.Token, e.Owner = Started, e.Token+1, j.Who
		e.addProof(&op)
		sentAt := j.Clock.Now()
		e, err = j.swap(ctx, e)
		if errors.Is(err, store.ErrConflict) {
			continue
		}
		if err != nil {
			return nil, err
		}
		lease := &Lease{journal: j}
		lease.noteWrite(e, sentAt)
		if err := j.claimRoutes(ctx, lease); err != nil {
			return nil, errors.Join(err, lease.End(context.WithoutCancel(ctx), Interrupted, Progress{}))
		}
		return lease, nil
	}
}

// readUnleased returns the entry for op once nobody has its lease.
func (j *Journal) readUnleased(ctx context.Context, op Operation) (entry, error) {
	e, err := j.read(ctx, op.ID)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return entry{op, e.revision}, nil
	case err != nil:
		return e, err
	case e.Verb != op.Verb || e.Arguments != op.Arguments || e.Repair.digest() != op.Repair.digest():
		return e, &MismatchError{e.Operation}
	case e.State.isFinal():
		return e, &FinishedError{e.Operation}
	}
	latest, err := j.watchLease(ctx, e, nil)
	switch {
	case err != nil:
	case latest.State.isFinal():
		err = &FinishedError{latest.Operation}
	case latest.State == Started && latest.revision != e.revision:
		err = &LeasedError{Operation: latest.Operation}
	}
	return latest, err
}

// fence revokes the lease of an owner that is not live. Raising the token makes that owner's later writes fail.
func (j *Journal) fence(ctx context.Context, e entry) error {
	e.State, e.Token = e.stoppedState(), e.Token+1
	_, err := j.swap(ctx, e)
	return err
}

// watchLease waits until a started entry changes or LeaseTime has passed, and returns the entry
// as it then is. If the revision is the same, its lease has expired. own, if set, is renewed meanwhile.
func (j *Journal) watchLease(ctx context.Context, e entry, own *Lease) (entry, error) {
	if e.State != Started {
		return e, nil
	}
	j.Waiting(e.Operation, LeaseTime)
	for began := j.Clock.Now(); j.Clock.Now().Sub(began) < LeaseTime; {
		err := j.Clock.sleep(ctx, watchInterval)
		if err == nil && own != nil {
			err = own.Record(ctx, Progress{})
		}
		if err != nil {
			return e, err
		}
		if latest, err := j.read(ctx, e.ID); err != nil || latest.revision != e.revision {
			return latest, err
		}
	}
	return e, nil
}

// routeEntry names the last operation that claimed a route.
type routeEntry struct {
	Version   int    `json:"version"`
	Operation string `json:"operation"`
}

// claimRoutes makes the lease's operation the only live one on each of its routes.
// They are claimed in ascending order, so that of two competing operations one gets them all.
func (j *Journal) claimRoutes(ctx context.Context, lease *Lease) error {
	op := lease.Operation()
	for _, route := range op.leasedRoutes() {
		err := store.ErrConflict
		for errors.Is(err, store.ErrConflict) {
			err = j.claimRoute(ctx, lease, route)
		}
		if err != nil {
			return err
		}
	}
	return lease.Record(ctx, Progress{})
}

func (j *Journal) claimRoute(ctx context.Context, lease *Lease, route string) error {
	key, id := "route."+hex.EncodeToString([]byte(route)), lease.Operation().ID
	data, revision, err := j.Bucket.Get(ctx, key)
	if err == nil {
		var last routeEntry
		last, err = store.DecodeVersioned[routeEntry](fmt.Sprintf("the journal's entry for route %q", route), data)
		if err == nil && last.Operation != id {
			err = j.fenceIfExpired(ctx, last.Operation, route, lease)
		}
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	// The entry is written even if it names this operation already. Another process may have
	// seen the operation as interrupted, and the new revision makes its claim fail.
	data, err = json.Marshal(routeEntry{store.FormatVersion, id})
	if err == nil {
		_, err = j.Bucket.Swap(ctx, key, data, revision)
	}
	return err
}

// fenceIfExpired makes sure that an operation is not live. It returns a *LeasedError if the owner still renews its lease.
func (j *Journal) fenceIfExpired(ctx context.Context, id, route string, own *Lease) error {
	e, err := j.read(ctx, id)
	if err != nil {
		return err
	}
	latest, err := j.watchLease(ctx, e, own)
	switch {
	case err != nil, latest.State != Started:
		return err
	case latest.revision != e.revision:
		return &LeasedError{Operation: latest.Operation, Route: route}
	}
	return j.fence(ctx, e)
}

// Cancel ends an operation for good. A live owner is asked to stop and waited
// for, so that what it has in flight is finished and not sent twice later.
func (j *Journal) Cancel(ctx context.Context, id string) (Operation, error) {
	for asked := false; ; asked = true {
		e, err := j.read(ctx, id)
		switch {
		case err != nil, e.State == Cancelled && asked:
			return e.Operation, err
		case e.State.isFinal():
			return e.Operation, &FinishedError{e.Operation}
		case e.State == Started && e.CancelledBy == "":
			e.CancelledBy = j.Who
			_, err = j.swap(ctx, e)
		default:
			err = j.cancelIfExpired(ctx, e)
		}
		if err != nil && !errors.Is(err, store.ErrConflict) {
			return e.Operation, err
		}
	}
}

func (j *Journal) cancelIfExpired(ctx context.Context, e entry) error {
	latest, err := j.watchLease(ctx, e, nil)
	if err != nil || latest.revision != e.revision {
		return err
	}
	e.CancelledBy = j.Who
	return j.fence(ctx, e)
}
