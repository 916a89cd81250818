package route

import (
	"context"
	"runtime"
	"sync"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/pipeline"
	"wasmrouter/internal/wait"
)

// maxUnsent is how many messages are collected before the machine gets them, so
// that publishing overlaps with the pipeline's work on the rest.
const maxUnsent = 64

// batch takes deliveries through the pipeline on several goroutines, and sends the results to the machine in the source's order.
type batch struct {
	*receiver
	session    *broker.GatedSession
	deliveries []*broker.Delivery

	mu sync.Mutex
	// started counts the deliveries that a goroutine has taken. results has a place for each that is not yet sent.
	started int
	sent    int
	results []*pipeline.Result
	// ready counts the results at the start of that list that are finished, and readyMessages their parts.
	ready, readyMessages int
}

// process works on the deliveries until the window is full or ctx ends, and returns how many the machine has got.
func (r *receiver) process(ctx context.Context, session *broker.GatedSession, deliveries []*broker.Delivery) int {
	b := &batch{receiver: r, session: session, deliveries: deliveries}
	var workers sync.WaitGroup
	for range min(r.pipeline.UsefulGoroutines(deliveries), runtime.GOMAXPROCS(0)) - 1 {
		workers.Go(func() { b.work(ctx) })
	}
	b.work(ctx)
	workers.Wait()
	b.flush()
	return b.sent
}

func (b *batch) work(ctx context.Context) {
	for i, ok := b.start(); ok; i, ok = b.start() {
		result, err := b.pipeline.Process(ctx, b.deliveries[i])
		if err != nil {
			result, err = b.processOnceGuestStarts(ctx, b.deliveries[i], err)
		}
		if err != nil {
			return
		}
		b.session.Passed(result.Delivery.Tag, result.Growth)
		b.finish(i, result)
	}
}

// start takes the next delivery, if there is one and the window has room.
func (b *batch) start() (i int, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.started == len(b.deliveries) || !b.session.Admits(b.started) {
		return 0, false
	}
	if b.results == nil {
		b.results = make([]*pipeline.Result, 0, min(maxUnsent, len(b.deliveries)-b.started))
	}
	b.results = append(b.results, nil)
	b.started++
	return b.started - 1, true
}

func (b *batch) finish(i int, result *pipeline.Result) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.results[i-b.sent] = result
	for b.ready < len(b.results) && b.results[b.ready] != nil {
		b.readyMessages += 1 + b.results[b.ready].Growth.Messages
		b.ready++
	}
	// A failure may have taken a guest's whole timeout, and the next may too.
	if b.readyMessages >= maxUnsent || result.Failure != nil {
		b.flush()
	}
}

// flush sends the results that are ready. The caller holds mu, or is the only goroutine left.
func (b *batch) flush() {
	if b.ready == 0 {
		return
	}
	b.send(delivery.Received{Results: b.results[:b.ready]})
	// The rest is copied, or it would keep these messages in memory after they are settled.
	b.results = append([]*pipeline.Result(nil), b.results[b.ready:]...)
	b.sent += b.ready
	b.ready, b.readyMessages = 0, 0
}

// processOnceGuestStarts holds the route while a guest cannot be started, which is no fault of the message. It fails only if ctx ends.
func (b *batch) processOnceGuestStarts(ctx context.Context, d *broker.Delivery, err error) (*pipeline.Result, error) {
	for ctx.Err() == nil {
		b.mu.Lock()
		b.flush()
		b.mu.Unlock()
		b.send(delivery.SourceInterrupted{On: "guest", Err: err})
		wait.Sleep(ctx, retryWait)
		var result *pipeline.Result
		result, err = b.pipeline.Process(ctx, d)
		if err == nil {
			b.send(delivery.SourceRecovered{})
			return result, nil
		}
	}
	return nil, ctx.Err()
}
