package admin

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"wasmrouter/engine/cluster"
	"wasmrouter/engine/store"
	"wasmrouter/engine/tail"
)

const (
	// maxWaitingUpdates bounds what waits for a slow caller of Tail. What does not fit is counted as skipped.
	maxWaitingUpdates = 10 * tail.SamplesPerSecond
	// tailCheckInterval is how often the replicas' reports are read, to learn who should answer.
	tailCheckInterval = 2 * time.Second
	// lastCountsWait is how long the replicas' last counts are waited for.
	lastCountsWait = 2 * time.Second
)

// TailOptions say what to watch.
type TailOptions struct {
	Route string
	// Where is a condition as on parked messages, or empty.
	Where string
	// Limit ends the watch after so many samples, unless it is 0.
	Limit uint64
}

// TailEvent is a TailSample, a TailReplica or a TailCounts.
type TailEvent interface{ tailEvent() }

type (
	// TailSample is one message, and where it went.
	TailSample struct{ *tail.Sample }
	// TailReplica says that a replica's messages are shown from now on, or with a Problem that they are not.
	TailReplica struct {
		Replica string `json:"replica"`
		Problem string `json:"problem,omitempty"`
	}
	// TailCounts are the totals of a watch, over all replicas. As an event they come at most once a second, if they have changed.
	TailCounts struct {
		tail.Counts
		Shown uint64 `json:"shown"`
	}
)

func (TailSample) tailEvent()  {}
func (TailReplica) tailEvent() {}
func (TailCounts) tailEvent()  {}

// Skipped counts the messages that were not shown although they matched, or might have.
func (c TailCounts) Skipped() uint64 { return c.Matched - c.Shown + c.Unexamined }

// Tail watches a route on every replica, and calls fn on the caller's goroutine. It returns the last counts when ctx
// ends or the limit is reached, which is no error. It fails if fn does, or if no replica can be watched at the start.
// After that it outlasts replicas that stop and connections that are lost.
func (a *Admin) Tail(ctx context.Context, options TailOptions, fn func(TailEvent) error) (TailCounts, error) {
	if _, err := a.findRoute(options.Route); err != nil {
		return TailCounts{}, err
	}
	if len(options.Where) > tail.MaxWhere {
		return TailCounts{}, InvalidInput("where", " has %d bytes, over the limit of %d", len(options.Where), tail.MaxWhere)
	}
	if _, err := tail.CompileWhere(options.Where); err != nil {
		return TailCounts{}, InvalidInput("where", ": %w", err)
	}
	topics, ok := a.Deployment.Store.(store.Topics)
	if !ok {
		return TailCounts{}, errors.New("the store's broker cannot pass samples from the replicas")
	}
	w := &watcher{
		topics: topics, cluster: a.Deployment.Cluster, limit: options.Limit, emit: fn, replicas: newWatchedReplicas(options.Route, fn),
		request: tail.Request{Version: store.FormatVersion, Watch: rand.Text(), Route: options.Route, Where: options.Where, By: a.Deployment.Identity},
		updates: make(chan []byte, maxWaitingUpdates), reports: make(chan []cluster.Report), failed: make(chan error, 1),
	}
	err := w.run(ctx)
	return w.counts, err
}

// watcher is one call of Tail. Its goroutines subscribe, repeat the request and read reports, and only follow acts on what they get.
type watcher struct {
	topics  store.Topics
	cluster cluster.Cluster
	request tail.Request
	limit   uint64
	emit    func(TailEvent) error

	updates chan []byte
	// reports has nil if they cannot be read.
	reports chan []cluster.Report
	failed  chan error

	replicas *watchedReplicas
	counts   TailCounts
}

func (w *watcher) run(ctx context.Context) error {
	// The subscription outlasts ctx, for the last counts.
	listening, stopListening := context.WithCancel(context.WithoutCancel(ctx))
	var listener sync.WaitGroup
	defer listener.Wait()
	defer stopListening()
	subscribed := make(chan struct{})
	listener.Go(func() { w.listen(listening, subscribed) })
	select {
	case <-subscribed:
	case err := <-w.failed:
		return err
	case <-ctx.Done():
		return nil
	}

	asking, stopAsking := context.WithCancel(ctx)
	var askers sync.WaitGroup
	askers.Go(func() { w.keepRequesting(asking) })
	askers.Go(func() { w.keepReadingReports(asking) })
	err := w.follow(ctx)
	stopAsking()
	askers.Wait()
	if err != nil {
		w.emit = func(TailEvent) error { return nil }
	}
	return errors.Join(err, w.end(listening))
}

// listen closes subscribed at its first success. An error before that ends the watch, and so does a denial.
func (w *watcher) listen(ctx context.Context, subscribed chan<- struct{}) {
	hasSubscribed := false
	tail.KeepSubscribed(ctx, w.topics, tail.UpdateTopic(w.request.Watch), func(data []byte) {
		select {
		case w.updates <- data:
		default:
		}
	}, func(err error) {
		switch {
		case err == nil && !hasSubscribed:
			hasSubscribed = true
			close(subscribed)
		case err != nil && (!hasSubscribed || tail.IsDenied(err)):
			select {
			case w.failed <- err:
			default:
			}
		}
	})
}

func (w *watcher) keepRequesting(ctx context.Context) {
	for ticks := time.Tick(tail.RenewInterval); ; {
		w.send(ctx, w.request)
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

// send ignores a failure, which shows as replicas that do not answer.
func (w *watcher) send(ctx context.Context, request tail.Request) {
	data, _ := json.Marshal(request) // it has only texts and numbers
	_ = w.topics.Publish(ctx, tail.RequestTopic, data)
}

func (w *watcher) keepReadingReports(ctx context.Context) {
	for ticks := time.Tick(tailCheckInterval); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		// A user who may read parked messages need not be allowed to read the reports.
		reports, err := w.cluster.Reports(ctx)
		if err == nil && reports == nil {
			reports = []cluster.Report{}
		}
		select {
		case w.reports <- reports:
		case <-ctx.Done():
			return
		}
	}
}

func (w *watcher) isAtLimit() bool { return w.limit > 0 && w.counts.Shown == w.limit }

func (w *watcher) follow(ctx context.Context) (err error) {
	var told TailCounts
	for ticks := time.Tick(time.Second); err == nil && !w.isAtLimit() && ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case err = <-w.failed:
		case data := <-w.updates:
			err = w.onUpdate(data)
		case reports := <-w.reports:
			if len(w.updates) == 0 { // otherwise a replica that seems silent may only be waiting its turn
				err = w.replicas.check(reports, time.Now())
			}
		case <-ticks:
			if told != w.counts {
				told = w.counts
				err = w.emit(told)
			}
		}
	}
	return err
}

func (w *watcher) onUpdate(data []byte) error {
	update, err := store.DecodeVersioned[tail.Update]("a replica's sample", data)
	if err != nil {
		return fmt.Errorf("watching: %w", err)
	}
	before, err := w.replicas.hear(&update, time.Now())
	w.counts.AddGrowth(before, update.Counts)
	if err != nil || update.Sample == nil || update.Sample.Message == nil || w.isAtLimit() {
		return err
	}
	w.counts.Shown++
	return w.emit(TailSample{update.Sample})
}

// end ends the watch on the replicas, and takes in what they still send. One that does not hear this ends it by itself.
func (w *watcher) end(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, lastCountsWait)
	defer cancel()
	last := w.request
	last.End = true
	w.send(ctx, last)
	w.replicas.beQuiet()
	for err == nil && w.replicas.anyWatched() && ctx.Err() == nil {
		select {
		case data := <-w.updates:
			err = w.onUpdate(data)
		case <-ctx.Done():
		}
	}
	return err
}
