package output

import (
	"context"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
)

// A request that the broker may refuse is sent alone: on a channel that has no other unconfirmed publish, or on a
// connection of its own if it may close that. A goroutine waits for its confirm, and its answer does not wait for the goroutine.
// With a templated exchange every request is sent alone, since any of the exchanges can be deleted while the others are in use.

// maxSoloChannels bounds the requests of one output that are sent alone at once.
const maxSoloChannels = 32

// newSoloChannels returns the free channels. One that is nil has not been opened.
func newSoloChannels() chan *requestChannel {
	free := make(chan *requestChannel, maxSoloChannels)
	for range maxSoloChannels {
		free <- nil
	}
	return free
}

func (a *asker) askAlone(q broker.Question, t target) *broker.RequestFailure {
	if name := q.Job.Exchange; !a.output.conf.ExchangeTemplate.Fixed() && (name == "" || len(name) > amqpwire.MaxShortString) {
		// The empty name is the default exchange, through which a routing key reaches any queue.
		return a.failure(broker.Unsent(broker.InvalidAddress, ""))
	}
	ctx, cancel := context.WithDeadline(a.ctx, q.Deadline)
	defer cancel()
	var channel *requestChannel
	select {
	case channel = <-a.solo:
	case <-ctx.Done():
		return nil // the engine ends the request
	}
	defer func() { a.solo <- channel }()

	a.mu.Lock()
	if a.isSafe(t, q) { // another request has shown that meanwhile
		defer a.mu.Unlock()
		return a.sendOnCommon(q)
	}
	a.mu.Unlock()

	if t.streamRejects {
		return a.askOnOwnConnection(ctx, q, t)
	}
	if channel == nil {
		var err error
		channel, err = connection.OpenConfirmChannel[sentRequest](ctx, a.conn, 1, connection.CallTimeout)
		if err != nil {
			return a.notOpened(ctx, err)
		}
	}
	failure := a.sendAndConfirm(ctx, channel, q, t)
	if channel.Unconfirmed() > 0 || channel.Finished() {
		channel.Close()
		channel = nil
	}
	return failure
}

func (a *asker) askOnOwnConnection(ctx context.Context, q broker.Question, t target) *broker.RequestFailure {
	link := a.newLink()
	defer link.Close()
	conn, err := a.output.client.Connect(ctx, link)
	if err != nil {
		return a.notOpened(ctx, err)
	}
	channel, err := connection.OpenConfirmChannel[sentRequest](ctx, conn, 1, connection.CallTimeout)
	if err != nil {
		return a.notOpened(ctx, err)
	}
	return a.sendAndConfirm(ctx, channel, q, t)
}

func (a *asker) notOpened(ctx context.Context, err error) *broker.RequestFailure {
	if ctx.Err() != nil {
		return nil // the engine ends the request
	}
	return a.failure(broker.Unavailable(err))
}

// sendAndConfirm publishes q, and waits for the broker's evidence until ctx ends.
func (a *asker) sendAndConfirm(ctx context.Context, channel *requestChannel, q broker.Question, t target) (failure *broker.RequestFailure) {
	if failure := a.send(channel, q); failure != nil {
		return failure
	}
	select {
	case <-channel.Answered():
	case <-ctx.Done():
		return nil
	}
	channel.Collect(false, func(request sentRequest, e broker.Evidence) {
		failure = a.failure(e)
		if e.Outcome == broker.Confirmed || e.Cause == broker.Nacked {
			a.noteSafe(ctx, t, request.size)
		}
	})
	return failure
}

// noteSafe lets later requests like one that the broker took go on the common channel, which it opens if there is none.
func (a *asker) noteSafe(ctx context.Context, t target, size int) {
	if !a.output.conf.ExchangeTemplate.Fixed() {
		return
	}
	a.mu.Lock()
	if len(a.safeTargets) == maxKnownTargets {
		clear(a.safeTargets)
	}
	a.safeTargets[t], a.safeSize = struct{}{}, max(a.safeSize, size)
	open := !a.opening && (a.common == nil || a.common.Finished())
	a.opening = a.opening || open
	a.mu.Unlock()
	if !open {
		return
	}
	opened, err := connection.OpenConfirmChannel[sentRequest](ctx, a.conn, a.window(), connection.CallTimeout)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.opening = false
	if err != nil {
		return // requests go on being sent alone, and the next one tries again
	}
	if a.common != nil {
		a.common.Close()
	}
	a.common = opened
}
