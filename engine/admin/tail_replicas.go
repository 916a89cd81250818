package admin

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"wasmrouter/engine/cluster"
	"wasmrouter/engine/tail"
)

// tailPatience is how long a replica may be silent before the operator is told.
const tailPatience = 10 * time.Second

// Why a replica's messages are not shown.
const (
	tailEnded  = "it has ended the watch, because it is stopping or has not heard from this command"
	tailLost   = "it has stopped answering"
	tailDenied = `NATS denies its user the subjects of tail: allow "$ROUTER.NAME.tail.>", where NAME is store.name, in that user's subscribe and publish permissions, ` +
		"and wait a minute or restart the replica"
	tailSilent = "it does not answer: it may be of a release without tail, or be in another NATS account than this command, " +
		`or a leaf node may not let "$ROUTER.>" through`
)

// watchedReplicas keeps what a watcher knows of each replica, and tells the operator when that changes.
type watchedReplicas struct {
	route string
	emit  func(TailEvent) error
	began time.Time
	byID  map[string]*watchedReplica
	// hasWatched is set once any replica has begun the watch.
	hasWatched bool
}

type watchedReplica struct {
	TailReplica
	state watchState
	// heardAt is the time of its last update. Before the first, it is when its report was first read.
	heardAt time.Time
	// began and counts are from its last update.
	began  time.Time
	counts tail.Counts
}

type watchState uint8

const (
	watchAwaited watchState = iota
	watchRunning
	watchFailed
)

func newWatchedReplicas(route string, emit func(TailEvent) error) *watchedReplicas {
	return &watchedReplicas{route: route, emit: emit, began: time.Now(), byID: map[string]*watchedReplica{}}
}

// beQuiet ends the events, since every replica is about to end the watch.
func (all *watchedReplicas) beQuiet() { all.emit = func(TailEvent) error { return nil } }

func (all *watchedReplicas) get(id, name string, now time.Time) *watchedReplica {
	if all.byID[id] == nil {
		all.byID[id] = &watchedReplica{TailReplica: TailReplica{Replica: name}, heardAt: now}
	}
	return all.byID[id]
}

// set takes the empty problem for a replica that is watched.
func (all *watchedReplicas) set(r *watchedReplica, problem string) error {
	if r.state != watchAwaited && r.Problem == problem {
		return nil
	}
	r.state, r.Problem = watchFailed, problem
	if problem == "" {
		r.state, all.hasWatched = watchRunning, true
	}
	return all.emit(r.TailReplica)
}

// hear takes in an update, and returns the counts that it continues.
func (all *watchedReplicas) hear(update *tail.Update, now time.Time) (before tail.Counts, err error) {
	r := all.get(update.ID, update.Replica, now)
	if r.began.Equal(update.Began) {
		before = r.counts
	} else if r.state == watchRunning {
		err = all.set(r, tailEnded) // the update that said so was lost
	}
	r.heardAt, r.began, r.counts = now, update.Began, update.Counts
	problem := update.Refused
	if update.Ended {
		problem = tailEnded
	}
	return before, errors.Join(err, all.set(r, problem))
}

func (all *watchedReplicas) anyWatched() bool { return all.anyIs(watchRunning) }

func (all *watchedReplicas) anyIs(state watchState) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(all.byID)), func(r *watchedReplica) bool { return r.state == state })
}

// check finds the replicas that should answer and do not. reports is nil if they cannot be read.
// It fails if no replica has begun the watch, and none can be expected to.
func (all *watchedReplicas) check(reports []cluster.Report, now time.Time) (err error) {
	for _, report := range reports {
		if report.Stopped {
			continue
		}
		if r := all.get(report.ID, report.Replica, now); report.TailDenied && r.state != watchRunning {
			err = errors.Join(err, all.set(r, tailDenied))
		}
	}
	for _, r := range all.byID {
		switch {
		case now.Sub(r.heardAt) < tailPatience:
		case r.state == watchAwaited:
			err = errors.Join(err, all.set(r, tailSilent))
		case r.state == watchRunning:
			err = errors.Join(err, all.set(r, tailLost))
		}
	}
	switch {
	case err != nil, all.hasWatched, all.anyIs(watchAwaited):
		return err
	case len(all.byID) > 0:
		return fmt.Errorf("no replica lets route %q be watched", all.route)
	case reports != nil:
		return errors.New("no router is running, so there is nothing to watch: start one with router run")
	case now.Sub(all.began) >= tailPatience:
		return errors.New("no replica answers, and their reports cannot be read: see router status")
	}
	return nil
}
