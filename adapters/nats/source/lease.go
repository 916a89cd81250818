package source

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/store"
	"wasmrouter/internal/wait"
)

const (
	leaseVersion = 1
	// renewInterval is how often the owner writes the lease, and leaseTerm how long a standby must see it unchanged to take it.
	renewInterval = 700 * time.Millisecond
	leaseTerm     = 2400 * time.Millisecond
	// leaseTimeout bounds one exchange with the store. With renewInterval it is below leaseTerm, so a silent store does not stop the owner.
	leaseTimeout = 750 * time.Millisecond
)

var errStandby = &broker.OutageError{Cause: broker.Standby, Err: errors.New("another replica runs this ordered route")}

// leaseRecord is the lease as the store has it.
type leaseRecord struct {
	Version int `json:"version"`
	// Owner is empty once the lease is released.
	Owner string `json:"owner,omitempty"`
	// Unacked has old sequences that the owner had not acked. It only saves the next owner a search.
	Unacked []uint64 `json:"unacked,omitempty"`
}

// lease chooses the replica that runs an ordered route. It prevents duplicates, and the order does not
// depend on it. A standby times the owner's silence by its own clock, so the machines' clocks may differ.
//
// Open uses it while there is no session, and the session's goroutine for renewals while there is one.
type lease struct {
	bucket  store.KV
	key, id string

	// revision is the last that was read or written. It was first seen at seenAt, which is zero after the store has failed.
	revision uint64
	seenAt   time.Time
	// standingBy means that another replica had the lease at the last look.
	standingBy bool

	// triedAt is when the last finished try to write began.
	triedAt atomic.Pointer[time.Time]
	// unacked is from the last owner, until a session replaces it.
	unacked atomic.Pointer[[]uint64]
}

func newLease(bucket store.KV, key, id string) *lease {
	l := &lease{bucket: bucket, key: key, id: id}
	l.unacked.Store(new([]uint64))
	return l
}

// read returns an empty record if the key is missing or damaged.
func (l *lease) read(ctx context.Context) (record leaseRecord, revision uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	value, revision, err := l.bucket.Get(ctx, l.key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return leaseRecord{}, 0, err
	}
	if json.Unmarshal(value, &record) != nil {
		record = leaseRecord{}
	}
	return record, revision, nil
}

func (l *lease) write(ctx context.Context, owner string) error {
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	value, err := json.Marshal(leaseRecord{Version: leaseVersion, Owner: owner, Unacked: *l.unacked.Load()})
	if err != nil {
		return err
	}
	revision, err := l.bucket.Swap(ctx, l.key, value, l.revision)
	if err == nil {
		l.revision = revision
	}
	return err
}

func (l *lease) belongsToAnother(record leaseRecord) bool {
	return record.Owner != "" && record.Owner != l.id
}

// acquire reports whether this replica may run the route. While the store fails, it may unless it has seen another owner.
func (l *lease) acquire(ctx context.Context) bool {
	began := time.Now()
	l.triedAt.Store(&began)
	record, revision, err := l.read(ctx)
	if err != nil {
		l.seenAt = time.Time{} // the owner cannot have written either
		return !l.standingBy
	}
	if revision != l.revision || l.seenAt.IsZero() {
		l.revision, l.seenAt = revision, time.Now()
	}
	l.standingBy = l.belongsToAnother(record) && began.Sub(l.seenAt) < leaseTerm
	if !l.standingBy {
		l.unacked.Store(&record.Unacked)
		l.standingBy = errors.Is(l.write(ctx, l.id), store.ErrConflict)
	}
	return !l.standingBy
}

// keep renews the lease until stop ends, and reports false if another replica has taken it before then.
func (l *lease) keep(stop context.Context) bool {
	ctx := context.WithoutCancel(stop) // a write that is cut short would leave the revision unknown for the release
	for wait.Sleep(stop, renewInterval) {
		began := time.Now()
		if !l.writeUnlessTaken(ctx, l.id) {
			return false
		}
		l.triedAt.Store(&began)
	}
	return true
}

// release lets a standby take over at once. If the store fails, that takes leaseTerm.
func (l *lease) release(ctx context.Context) {
	if !l.standingBy {
		l.writeUnlessTaken(ctx, "")
	}
}

// writeUnlessTaken reports false if another replica has the lease, and true if the store fails.
func (l *lease) writeUnlessTaken(ctx context.Context, owner string) bool {
	if !errors.Is(l.write(ctx, owner), store.ErrConflict) {
		return true
	}
	// The conflict may also be with a write of this replica's that went unanswered, or come from a deleted key.
	record, revision, err := l.read(ctx)
	if err != nil {
		return true
	}
	l.revision, l.seenAt, l.standingBy = revision, time.Now(), l.belongsToAnother(record)
	if !l.standingBy {
		_ = l.write(ctx, owner) // the next renewal tries again
	}
	return !l.standingBy
}

// mayBeLost is true when the process wakes from being frozen, until it has asked the store again.
func (l *lease) mayBeLost() bool { return time.Since(*l.triedAt.Load()) > leaseTerm }
