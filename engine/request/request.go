// Package request runs one [requests.NAME] table: it takes a caller's request through the pipeline, asks one server,
// and brings the answer back. It stands beside the state machine, because a request is never retried, held or parked.
//
// call.go follows one request, on the goroutines of the adapters. steps.go and service_error.go have what changes it and its
// answer, pending.go the bounds and deadlines, and links.go the goroutines that keep the source and the outputs open.
//
// It may import message, expr, config, broker, pipeline, delivery and route.
package request

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/pipeline"
	"wasmrouter/engine/route"
)

// Route joins a request's table to its brokers and guests.
type Route struct {
	Config *config.Route
	Source broker.RequestSource
	// Outputs has one for each of Config.To.
	Outputs []broker.RequestOutput
	Guests  pipeline.Guests
	// ReplyTransform is nil if `reply` has no guest.
	ReplyTransform pipeline.Transformer
	Log            *slog.Logger
	// Tracer may be nil.
	Tracer route.Tracer
}

// Observer is told what a route does, for status, metrics and tail. Its methods must be quick, and safe for concurrent use.
type Observer interface {
	route.GuestObserver
	route.OutcomeObserver
	// StatusChanged has only the state and the hold.
	StatusChanged(s *delivery.Status)
	// RequestEnded follows each RequestBegan once.
	RequestBegan()
	RequestEnded(outcome broker.RequestOutcome, took time.Duration)
	// AnswerDropped is for an answer whose request is not pending: it is late, or is not the first.
	AnswerDropped()
}

// run is one call of Route.Run.
type run struct {
	*Route
	steps    *steps
	observer Observer
	log      *logger
	// linksChanged wakes the goroutine that listens, when an output opens or is lost, or the source is lost.
	linksChanged chan struct{}

	mu sync.Mutex
	// room wakes a request from a queue that waits to be admitted.
	room    sync.Cond
	window  window
	pending pendingCalls
	// askers has the open link of each output, or nil. outputHolds says why one is nil, once a try has failed.
	askers      []*askerLink
	outputHolds []*delivery.Hold
}

// Run carries requests until ctx ends, and then finishes those that are pending. It opens again whatever it loses.
// Every goroutine that it starts has ended when it returns.
func (r *Route) Run(ctx context.Context, observer Observer) {
	run := &run{
		Route: r, observer: observer, log: newLogger(r.Log), linksChanged: make(chan struct{}, 1),
		steps:  newSteps(r.Config, route.TimedGuests(r.Guests, observer), route.TimedTransformer(r.ReplyTransform, observer)),
		window: window{limit: r.Config.Rules.InFlight}, pending: newPendingCalls(),
		askers: make([]*askerLink, len(r.Outputs)), outputHolds: make([]*delivery.Hold, len(r.Outputs)),
	}
	run.room.L = &run.mu
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	workers.Go(func() { run.expireCalls(work) })
	for i := range r.Outputs {
		workers.Go(func() { run.keepOutputOpen(work, i) })
	}
	run.keepListening(ctx)
	stopWork()
	workers.Wait()
	run.log.end()
}
