package nats

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/store"
)

const (
	// storeTimeout bounds how long a store that does not answer can delay a route.
	storeTimeout = 3 * time.Second
	// refreshInterval is how often an unchanged checkpoint is written, in case its bucket was deleted.
	refreshInterval = time.Minute
	// unwatchedAfter is the time without a check after which a stream counts as unwatched.
	unwatchedAfter = 15 * time.Second
	// conflictTries bounds how often a check starts again because another replica wrote first.
	conflictTries = 5
)

// tracker keeps a source's checkpoint up to date. Each check compares a new
// snapshot with the checkpoint, and writes the next checkpoint by compare-and-set.
// Only the replica whose write succeeds reports what it found, so each incident
// is reported once. Without the store, each replica goes on from its own memory.
type tracker struct {
	bucket *Register
	// id names this tracker among those of all replicas.
	id string
	// current and latest are nil until there is one.
	current atomic.Pointer[checkpoint]
	latest  atomic.Pointer[snapshot]
	sessionLink

	// lock is a mutex whose wait can be cancelled. It guards the fields below.
	lock     chan struct{}
	state    storeState
	revision uint64
	// unsaved means that current is newer than what the store has.
	unsaved bool
	savedAt time.Time
	// checked is the snapshot of the last check.
	checked *snapshot
}

// storeState is what a tracker knows of the checkpoint in the store.
type storeState uint8

const (
	neverRead storeState = iota
	// revisionStale means that the checkpoint must be read again before it is written.
	revisionStale
	revisionKnown
)

// checkKind is the occasion of a check.
type checkKind uint8

const (
	// bindCheck comes before a session starts, and does nothing that may take long.
	bindCheck checkKind = iota
	periodicCheck
	// finalCheck comes after the route has drained, and holds no report back.
	finalCheck
)

func newTracker(positions *Store) *tracker {
	return &tracker{
		bucket: positions.Register(string(store.ControlBucket)), id: rand.Text()[:10], lock: make(chan struct{}, 1),
		sessionLink: sessionLink{requests: make(chan sessionRequest), sessionEnded: make(chan struct{}, 1)},
	}
}

func (t *tracker) locked(ctx context.Context, fn func() error) error {
	select {
	case t.lock <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-t.lock }()
	return fn()
}

// load reads the checkpoint from the store. The caller has the lock.
func (s *Source) load(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	t := s.tracker
	stored, revision, err := s.readCheckpoint(ctx)
	if err != nil {
		return err
	}
	switch own := t.current.Load(); {
	case stored == nil:
		t.unsaved = own != nil
	case t.state == neverRead || !t.unsaved || !own.SeenAt.After(stored.SeenAt):
		t.current.Store(stored)
		t.unsaved = false
	}
	t.state, t.revision = revisionKnown, revision
	return nil
}

// save writes next, unless the store has the same already. The caller has the lock.
func (s *Source) save(ctx context.Context, next *checkpoint, kind checkKind) error {
	t := s.tracker
	if before := t.current.Load(); before != nil && !t.unsaved && kind != finalCheck && time.Since(t.savedAt) < refreshInterval {
		same := *before
		if same.SeenAt = next.SeenAt; reflect.DeepEqual(&same, next) {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	revision, err := s.writeCheckpoint(ctx, next, t.revision)
	if err != nil {
		t.state = revisionStale
		return err
	}
	t.revision, t.savedAt, t.unsaved = revision, time.Now(), false
	return nil
}

// check brings the checkpoint up to date, and reports what has gone wrong since the one before.
func (s *Source) check(ctx context.Context, kind checkKind) error {
	return s.tracker.locked(ctx, func() (err error) {
		for range conflictTries {
			if err = s.checkOnce(ctx, kind); !errors.Is(err, store.ErrConflict) {
				break
			}
		}
		return err
	})
}

func (s *Source) checkOnce(ctx context.Context, kind checkKind) error {
	t := s.tracker
	var storeErr error
	if t.state != revisionKnown {
		storeErr = s.load(ctx)
	}
	u := update{source: s, kind: kind}
	if err := s.broker.api(ctx, u.compute); err != nil {
		return err
	}
	if kind == periodicCheck {
		u.findSkipped(ctx)
	}
	if storeErr == nil {
		storeErr = s.save(ctx, u.next, kind)
	}
	if errors.Is(storeErr, store.ErrConflict) {
		return storeErr
	}
	t.current.Store(u.next)
	t.unsaved, t.checked = storeErr != nil, u.now
	t.consume(u.session)
	for _, incident := range u.incidents {
		incident.Route = s.rules.Name
		s.broker.report(incident)
	}
	return nil
}

// update is the step from one checkpoint to the next.
type update struct {
	source *Source
	kind   checkKind

	// before is nil if there is no earlier checkpoint of this stream.
	before  *checkpoint
	now     *snapshot
	session sessionReport
	// sameConsumer means that before is of the consumer in now.
	sameConsumer bool

	next      *checkpoint
	incidents []broker.Incident
}

func (u *update) compute(ctx context.Context, c *conn) (err error) {
	s, t := u.source, u.source.tracker
	if u.now, err = s.takeSnapshot(ctx, c); err != nil {
		return err
	}
	t.latest.Store(u.now)
	u.session = t.askSession(ctx, u.now)
	u.next = &checkpoint{
		Version: checkpointVersion, Broker: s.broker.conf.Name, Consumer: s.name(), Cluster: clusterOf(u.now.stream), SeenAt: u.now.stream.TimeStamp,
		StreamCreated: u.now.stream.Created, ConsumerCreated: u.now.consumer.Created, Generation: generationOf(u.now.consumer),
	}
	if before := t.current.Load(); before.appliesTo(u.next.Broker, u.now.stream) {
		u.before, u.sameConsumer = before, before.isOfConsumer(u.now)
	}
	if u.sameConsumer {
		u.next.Start, u.next.StreamCreated = u.before.Start, u.before.StreamCreated
	} else if u.next.Start, err = u.now.start(ctx); err != nil {
		return err
	}
	u.next.Floor = max(u.next.Start, safeFloor(u.now.consumer))
	if u.before != nil && !u.sameConsumer {
		u.reportDeleted()
	}
	u.mergeFinished()
	if err := u.trackFilters(ctx); err != nil {
		return err
	}
	return u.trackDiscards(ctx)
}

// reportDeleted says what was gone. If that was the stream, nothing in the checkpoint before still holds.
func (u *update) reportDeleted() {
	stream, consumer := u.source.conf.Stream, u.source.name()
	incident := broker.Incident{Kind: broker.ResourceDeleted}
	goesOn := fmt.Sprintf("the route goes on from sequence %d", max(u.next.Start, u.now.removedThrough())+1)
	switch threshold := u.now.consumer.Config.InactiveThreshold; {
	case !u.before.isOfStream(u.now.stream):
		incident.Messages = u.before.Discards.Undelivered + u.before.Discards.Unacked
		incident.Detail = fmt.Sprintf("stream %q was deleted and made again, so any message in it that the route had not finished is gone; %s of the new stream",
			stream, goesOn)
		u.before = nil
	case threshold > 0:
		incident.Detail = fmt.Sprintf("consumer %q of stream %q was deleted, as the server does when it is unused for %s, and was made again; %s",
			consumer, stream, threshold, goesOn)
		incident.Fix = "to keep the consumer while no router runs, remove its inactive_threshold, and that in the stream's consumer_limits"
	default:
		incident.Detail = fmt.Sprintf("consumer %q of stream %q was deleted and made again; %s", consumer, stream, goesOn)
	}
	u.incidents = append(u.incidents, incident)
}

// unwatched reports whether the stream may have had no router watching it since the checkpoint before.
func (u *update) unwatched() bool {
	checked := u.source.tracker.checked
	return (checked == nil || u.now.askedAt.Sub(checked.askedAt) > unwatchedAfter) && u.now.consumer.NumWaiting == 0
}

func (u *update) retention() jetstream.RetentionPolicy { return u.now.stream.Config.Retention }
