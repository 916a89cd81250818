// Package route runs one route. It has the goroutines around the pipeline and
// the state machine: the receiver in receiver.go, and the loop in loop.go, which carries out the machine's effects.
// The routes of a process share the memory budget in budget.go.
// Live routes, redrives, replays and `router test` all go through it.
//
// It may import message, expr, config, broker, pipeline and delivery.
package route

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// Route joins a route's rules to its brokers, guests and store.
type Route struct {
	Rules  *config.Rules
	Source Source
	// Outputs has one for each of Rules.Outputs.
	Outputs  []broker.Output
	Guests   pipeline.Guests
	Attempts AttemptStore
	Parker   Parker
	Log      *slog.Logger
	// Observer and Tracer may be nil.
	Observer Observer
	Tracer   Tracer
	// Replicas, if set, is asked before each step how many replicas share the route's rates, this one included. It must be quick.
	Replicas func() int
	// BudgetEntry is nil for a route that has the memory budget to itself.
	BudgetEntry *BudgetEntry
	// Freezes may be nil. Otherwise the caller keeps its Run going.
	Freezes *FreezeDetector
	// Permit, if set, is asked before each step. Once it says no, Run returns without draining.
	Permit func() bool
}

// Source is the part of a broker.Source that a route uses. An operation has its own.
type Source interface {
	Prepare(ctx context.Context) error
	Open(ctx context.Context) (broker.Session, error)
	RetryQueues() broker.RetryQueues
}

// AttemptStore is the Retrier for messages that wait at their source. It keeps their progress under their ProgressKey.
type AttemptStore interface {
	broker.Retrier
	// Load returns zero progress for a message that has no entry, and a *message.Failure for an entry that cannot be read.
	Load(ctx context.Context, d *broker.Delivery) (broker.Progress, error)
	// Forget deletes an entry. One that is already gone is no error.
	Forget(ctx context.Context, key message.Identity) error
}

// Parker stores messages that cannot be delivered. A confirm means that the record is there now.
type Parker interface {
	Park(ctx context.Context, u *delivery.Undelivered) broker.Evidence
}

// Prepare prepares the source and every output, and joins their errors.
func (r *Route) Prepare(ctx context.Context) error {
	return PrepareAll(ctx, r.Source.Prepare, r.Outputs)
}

// PrepareAll prepares a source and its outputs side by side, and joins their errors.
func PrepareAll[Output broker.Endpoint](ctx context.Context, prepareSource func(context.Context) error, outputs []Output) error {
	errs := make([]error, 1+len(outputs))
	var group sync.WaitGroup
	group.Go(func() { errs[0] = prepareSource(ctx) })
	for i, out := range outputs {
		group.Go(func() { errs[1+i] = out.Prepare(ctx) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// Run routes until ctx ends and then drains, or until the source has no more messages.
// Call it once Prepare has succeeded, so that nothing is consumed for an output
// that is down. Every goroutine that it starts has ended when it returns.
func (r *Route) Run(ctx context.Context) delivery.Stats {
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	l := newLoop(work, r)
	l.startWorkers()
	l.run(ctx.Done())
	stopWork()
	l.close()
	if r.BudgetEntry != nil {
		r.BudgetEntry.Share(broker.Window{}, time.Now())
	}
	return l.machine.Status().Stats
}
