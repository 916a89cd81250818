package source

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/internal/wait"
)

// Deferred messages do not return to the source queue, which may have a length limit that the router cannot see.
// They return to the deferred queue, which is the router's own, and so do their later retries.

const (
	// deferredTag is set in the tag of a delivery from the deferred queue, whose channel has numbers of its own.
	deferredTag = 1 << 63
	// deferredDivisor divides the route's limit, to give that of the deferred queue while the source has a backlog.
	deferredDivisor = 8
	// deferredPoll is how often a reader looks whether its queue is known to exist, or which limit it should have.
	deferredPoll = 500 * time.Millisecond
	// deferredReopenWait is how long a reader waits after a failure.
	deferredReopenWait = 5 * time.Second
)

// deferredReader adds the messages of the deferred queue to those of a session. Once that queue
// is known to exist, it reads it with a second, unordered session on the same connection.
type deferredReader struct {
	outer *session
	// maxUnsettled is the outer session's at its start.
	maxUnsettled time.Duration
	// failed yields why the inner session has ended, if the route had deliveries of it. The outer one must then end too.
	failed chan error
	// closing yields the context for closing the inner session, once cancel has been called.
	closing chan context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	// interrupted means that the route has been told that the queue cannot be read.
	interrupted atomic.Bool

	mu sync.Mutex
	// inner is nil while the queue is not being read.
	inner  *session
	demand broker.Demand
	// inRoute counts the deliveries that the route has yet to settle.
	inRoute int
	// sourceIsEmpty gives the inner session the whole limit.
	sourceIsEmpty bool
}

func startDeferredReader(outer *session) *deferredReader {
	ctx, cancel := context.WithCancel(context.Background())
	r := &deferredReader{
		outer: outer, maxUnsettled: outer.settings.maxUnsettled,
		failed: make(chan error, 1), closing: make(chan context.Context, 1), cancel: cancel,
	}
	r.running.Go(func() { r.run(ctx) })
	return r
}

// beginClose has the inner session send its last settlements and close, within ctx. Only the first call counts.
func (r *deferredReader) beginClose(ctx context.Context) {
	select {
	case r.closing <- ctx:
	default:
	}
	r.cancel()
}

// close returns once the inner session has ended.
func (r *deferredReader) close(ctx context.Context) {
	r.beginClose(ctx)
	r.running.Wait()
}

func (r *deferredReader) run(ctx context.Context) {
	for ctx.Err() == nil {
		if !r.outer.source.shared.retries.hasDeferredQueue() {
			r.reportRecovered()
			wait.SleepUntilTick(ctx, deferredPoll)
			continue
		}
		err := r.read(ctx)
		if unsettled := r.setInner(nil); unsettled > 0 && err != nil {
			r.failed <- fmt.Errorf("reading deferred messages: %w", err)
			return
		}
		if err != nil && ctx.Err() == nil {
			r.interrupted.Store(true)
			r.outer.Report(broker.Interrupted{Err: fmt.Errorf("reading deferred messages: %w", err)})
		}
		wait.Sleep(ctx, deferredReopenWait)
	}
}

func (r *deferredReader) reportRecovered() {
	if r.interrupted.Swap(false) {
		r.outer.Report(broker.Recovered{})
	}
}

// read runs one inner session. It returns nil if ctx has ended it.
func (r *deferredReader) read(ctx context.Context) error {
	// The queue has no delivery limit unless a policy gives it one, and then it dead-letters the message to the source.
	settings := queueSettings{kind: quorumQueue, maxUnsettled: r.maxUnsettled}
	lease := connection.Lease{Shared: true} // the outer session owns the connection
	inner, err := r.outer.source.deferredSource().newSession(ctx, r.outer.conn, lease, settings)
	if err != nil {
		return err
	}
	inner.Serve(func() error {
		defer inner.closeSharedChannel(context.Background())
		return inner.serve()
	})
	r.setInner(inner)
	var sharing sync.WaitGroup
	defer sharing.Wait()
	untilEnd, cancel := context.WithCancel(ctx)
	defer cancel()
	sharing.Go(func() { r.shareWindow(untilEnd, inner) })
	for ctx.Err() == nil {
		event, _ := inner.Receive(ctx) // it fails only if ctx ends
		switch event := event.(type) {
		case broker.Received:
			r.pass(event.Deliveries)
		case broker.Ended:
			return event.Err
		}
	}
	inner.Close(<-r.closing)
	return nil
}

// deferredSource returns the deferred queue as a source, whose messages look as if they came from s.
func (s *Source) deferredSource() *Source {
	d := &Source{Factory: s.Factory, client: s.client, conf: s.conf, rules: s.rules, shared: newSharedQueue(), outputHashes: s.outputHashes, origin: s.origin}
	d.keepsDirectReply = s.keepsDirectReply
	d.conf.Queue = s.retryQueueName(deferredQueueID)
	d.access = sharedAccess{d}
	d.typicalSize.Store(s.typicalSize.Load())
	return d
}

// setInner replaces the inner session, and returns how many deliveries of the last one the route still has.
func (r *deferredReader) setInner(inner *session) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inner, r.sourceIsEmpty = inner, false
	r.passDemand()
	return r.inRoute
}

// shareWindow sets sourceIsEmpty until ctx ends, and reports that the queue is being read. It counts the source only while deferred messages arrive.
func (r *deferredReader) shareWindow(ctx context.Context, inner *session) {
	for before := uint64(0); wait.Sleep(ctx, deferredPoll); {
		r.reportRecovered()
		arrivals := inner.arrivals.Load()
		if arrivals == before {
			continue
		}
		before = arrivals
		backlog, err := r.outer.source.Backlog(ctx)
		r.mu.Lock()
		r.sourceIsEmpty = err == nil && backlog == 0
		r.passDemand()
		r.mu.Unlock()
	}
}

// passDemand gives the inner session its limit. That is not taken from the outer session's, whose consumer
// would have to be cancelled at each change. The caller holds mu.
func (r *deferredReader) passDemand() {
	if r.inner == nil {
		return
	}
	demand := r.demand
	if !r.sourceIsEmpty {
		demand.Limit = (demand.Limit + deferredDivisor - 1) / deferredDivisor
		demand.Share = demand.Share.Times(1.0 / deferredDivisor)
	}
	r.inner.SetDemand(demand)
}

// pass gives deliveries to the route. After a stop the outer session may have reported Exhausted, so they go back with their channel.
func (r *deferredReader) pass(deliveries []*broker.Delivery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.demand.Stop {
		return
	}
	for _, d := range deliveries {
		d.Tag, d.Deferred = d.Tag|deferredTag, true
	}
	r.inRoute += len(deliveries)
	r.outer.Deliver(deliveries...)
}

// takeCommands passes on the demand and the settlements that are the inner session's. It returns the others, in the same slice.
func (r *deferredReader) takeCommands(demand broker.Demand, settlements []broker.Settlement) []broker.Settlement {
	var own []broker.Settlement
	others := settlements[:0]
	for _, s := range settlements {
		if s.Tag&deferredTag == 0 {
			others = append(others, s)
			continue
		}
		s.Tag &^= deferredTag
		own = append(own, s)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if demand != r.demand {
		r.demand = demand
		r.passDemand()
	}
	r.inRoute -= len(own)
	if r.inner != nil {
		r.inner.Settle(own)
	}
	return others
}
