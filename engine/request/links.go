package request

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/internal/wait"
)

const (
	// The wait before a source or an output is opened again doubles up to maxReopenWait.
	firstReopenWait = 50 * time.Millisecond
	maxReopenWait   = time.Second
	openTimeout     = 10 * time.Second
	closeTimeout    = 2 * time.Second
)

// reopenWait spaces the tries to open something. It starts again from firstReopenWait once a link has lasted.
type reopenWait struct{ next time.Duration }

func (w *reopenWait) sleep(ctx context.Context, lasted time.Duration) {
	if w.next == 0 || lasted > maxReopenWait {
		w.next = firstReopenWait
	}
	wait.Sleep(ctx, w.next)
	w.next = min(2*w.next, maxReopenWait)
}

// holdOn returns a hold with the latest cause. It began when earlier did, or now if that is nil.
func holdOn(on string, err error, earlier *delivery.Hold) *delivery.Hold {
	hold := &delivery.Hold{On: on, Cause: broker.Unavailable(err).Cause, Detail: message.ClipDetail(err.Error()), Since: time.Now()}
	if earlier != nil {
		hold.Since = earlier.Since
	}
	return hold
}

func (r *run) noteLinkChange() {
	select {
	case r.linksChanged <- struct{}{}:
	default:
	}
}

// askerLink is one opening of an output. It implements broker.AnswerHandler.
type askerLink struct {
	run    *run
	output int
	asker  broker.Asker
	// lost has room for the first error.
	lost chan error
}

// Lost implements broker.AnswerHandler.
func (l *askerLink) Lost(err error) {
	select {
	case l.lost <- err:
	default:
	}
	r := l.run
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.askers[l.output] == l {
		r.askers[l.output] = nil // at once, so that a queue keeps its next request
	}
}

// keepOutputOpen opens an output, and again each time that it is lost, until ctx ends.
func (r *run) keepOutputOpen(ctx context.Context, output int) {
	var reopen reopenWait
	for ctx.Err() == nil {
		link := &askerLink{run: r, output: output, lost: make(chan error, 1)}
		limited, cancel := context.WithTimeout(ctx, openTimeout)
		asker, err := r.Outputs[output].Open(limited, link)
		cancel()
		if err != nil {
			r.setOutput(output, nil, err)
			reopen.sleep(ctx, 0)
			continue
		}
		openedAt := time.Now()
		link.asker = asker
		r.setOutput(output, link, nil)
		select {
		case <-ctx.Done():
		case err := <-link.lost:
			r.setOutput(output, nil, err)
			r.failPending(func(c *call) bool { return c.to == link })
		}
		asker.Close()
		reopen.sleep(ctx, time.Since(openedAt))
	}
}

// setOutput takes an open link, or the reason why there is none.
func (r *run) setOutput(output int, link *askerLink, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var hold *delivery.Hold
	if err != nil {
		hold = holdOn(r.Config.Rules.Outputs[output].Name, err, r.outputHolds[output])
	}
	r.askers[output], r.outputHolds[output] = link, hold
	r.room.Broadcast()
	r.noteLinkChange()
}

func (r *run) failPending(matches func(*call) bool) {
	r.mu.Lock()
	calls := r.pending.takeWhere(matches)
	r.mu.Unlock()
	for _, c := range calls {
		r.fail(c, failure{outcome: broker.ConnectionLost})
	}
}

// hasOpenOutput needs the lock.
func (r *run) hasOpenOutput() bool {
	return slices.ContainsFunc(r.askers, func(l *askerLink) bool { return l != nil })
}

type listenerState uint8

const (
	listening listenerState = iota
	// closing admits no more requests, and lets those that are pending end.
	closing
	lost
)

// listenerLink is one opening of the source. It implements broker.RequestHandler.
type listenerLink struct {
	run      *run
	listener broker.Listener
	// unfinished counts the calls that have not ended, and their goroutines.
	unfinished sync.WaitGroup
	// lost has room for the first error.
	lost chan error
	// The run's lock guards state.
	state listenerState
}

// Lost implements broker.RequestHandler.
func (l *listenerLink) Lost(err error) {
	l.advance(lost)
	select {
	case l.lost <- err:
	default:
	}
}

func (l *listenerLink) advance(state listenerState) {
	l.run.mu.Lock()
	defer l.run.mu.Unlock()
	l.state = max(l.state, state)
	l.run.room.Broadcast()
}

// outputsState says whether the source should be open, and why an output is not. With no output, a queue keeps its requests, and
// a subject is left to the other replicas or to the server's no-responders status. Only an error reply is a reason to listen then.
func (r *run) outputsState() (shouldListen bool, hold *delivery.Hold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hasOpenOutput() || !r.readsQueue() && r.Config.Request.RepliesOnError, cmp.Or(r.outputHolds...)
}

// awaitFirstTries returns once each output is open or has failed to open, so that no request fails for one that is about to open.
func (r *run) awaitFirstTries(ctx context.Context) {
	const patience = 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ctx.Err() == nil && r.hasUntriedOutput() {
		select {
		case <-r.linksChanged:
		case <-ctx.Done():
		}
	}
}

func (r *run) hasUntriedOutput() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, link := range r.askers {
		if link == nil && r.outputHolds[i] == nil {
			return true
		}
	}
	return false
}

// keepListening keeps the source open whenever it should be, and reports the route's state. When ctx ends it drains.
func (r *run) keepListening(ctx context.Context) {
	r.awaitFirstTries(ctx)
	var reopen reopenWait
	var sourceHold *delivery.Hold
	for ctx.Err() == nil {
		shouldListen, outputHold := r.outputsState()
		if !shouldListen {
			if outputHold != nil {
				r.setState(delivery.Holding, outputHold)
			}
			select {
			case <-r.linksChanged:
			case <-ctx.Done():
			}
			continue
		}
		lasted, err := r.listen(ctx)
		if lasted > 0 {
			sourceHold = nil
		}
		if err != nil && ctx.Err() == nil {
			sourceHold = holdOn("source", err, sourceHold)
			r.setState(delivery.Holding, sourceHold)
			reopen.sleep(ctx, lasted)
		}
	}
}

// listen opens the source, and returns once it is closed again and all its calls have ended.
func (r *run) listen(ctx context.Context) (lasted time.Duration, err error) {
	link := &listenerLink{run: r, lost: make(chan error, 1)}
	limited, cancel := context.WithTimeout(ctx, openTimeout)
	link.listener, err = r.Source.Listen(limited, link)
	cancel()
	if err != nil {
		link.Lost(err)
		link.awaitCalls()
		return 0, err
	}
	openedAt := time.Now()
	err = link.serve(ctx)
	lasted = time.Since(openedAt)
	link.awaitCalls()
	limited, cancel = context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	link.listener.Close(limited)
	return lasted, err
}

// serve returns when the source is lost, or no output is left, or ctx has ended and the broker has stopped sending requests.
func (l *listenerLink) serve(ctx context.Context) error {
	r := l.run
	for {
		shouldListen, hold := r.outputsState()
		switch {
		case !shouldListen:
			if !r.readsQueue() {
				l.stop(ctx) // so that the callers whose requests are on their way are failed at once
			}
			return nil
		case hold != nil:
			r.setState(delivery.Holding, hold)
		default:
			r.setState(delivery.Flowing, nil)
		}
		select {
		case <-r.linksChanged:
		case err := <-l.lost:
			return err
		case <-ctx.Done():
			r.setState(delivery.Draining, nil)
			l.stop(ctx)
			return nil
		}
	}
}

// stop takes in the requests that the broker has already sent. One that still waits for room after closeTimeout is left to its queue.
func (l *listenerLink) stop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { l.advance(closing) })()
	l.listener.Stop(ctx)
}

// awaitCalls admits no more calls, and waits for the others. Once the source is lost, none can be answered, so it fails them.
func (l *listenerLink) awaitCalls() {
	l.advance(closing)
	finished := make(chan struct{})
	go func() {
		l.unfinished.Wait()
		close(finished)
	}()
	if !l.isLost() {
		select {
		case <-finished:
		case <-l.lost:
		}
	}
	l.run.failPending(func(c *call) bool { return c.from == l })
	<-finished
}

func (l *listenerLink) isLost() bool {
	l.run.mu.Lock()
	defer l.run.mu.Unlock()
	return l.state == lost
}

func (r *run) setState(state delivery.State, hold *delivery.Hold) {
	r.observer.StatusChanged(&delivery.Status{State: state, Hold: hold})
	r.log.state(state, hold)
}
