package route

import (
	"context"
	"errors"
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// maxSimulatedAttempts bounds the attempts that Simulate goes through.
const maxSimulatedAttempts = 100

// Simulation is what a route would do with a message.
type Simulation struct {
	Disposition broker.Disposition
	// Sent are the publishes that were confirmed, in every attempt.
	Sent []SentMessage
	// Failure is that of the last attempt, or nil if that attempt did not fail.
	Failure  *message.Failure
	Attempts int
	// WaitsFor names the outputs for which a deferred message waits.
	WaitsFor []string
}

// SentMessage is one message that one output would get.
type SentMessage struct {
	Output  string
	Address string
	// Exchange is set if the output's exchange is a template.
	Exchange string
	Message  *message.Message
}

// Simulate takes a delivery through the route's real pipeline and machine, with no broker. Every
// output confirms at once, except that those named in unroutable return the message, and retries
// do not wait. It fails if ctx ends, or a guest cannot be started.
func (r *Route) Simulate(ctx context.Context, d broker.Delivery, unroutable []string) (Simulation, error) {
	offline := *r
	offline.Parker, offline.Rules, offline.Tracer = confirmsAll{}, withoutWaits(r.Rules), nil
	s := simulator{route: &offline, tasks: newTaskRunner(&offline, confirmsAll{}), unroutable: unroutable}
	d.ProgressKey = message.Identity{} // so that no retry goes to the store
	for range maxSimulatedAttempts {
		var err error
		d.Progress, err = s.attempt(ctx, new(d))
		if err != nil || s.Disposition != broker.Retried {
			return s.Simulation, err
		}
	}
	return s.Simulation, ctx.Err()
}

// withoutWaits returns rules under which nothing waits in the window.
func withoutWaits(live *config.Rules) *config.Rules {
	rules := *live
	rules.Rate, rules.Ordered, rules.Outputs = 0, false, slices.Clone(live.Outputs)
	for i := range rules.Outputs {
		rules.Outputs[i].Rate = 0
	}
	return &rules
}

type simulator struct {
	Simulation
	route      *Route
	tasks      *taskRunner
	unroutable []string
}

// attempt simulates one delivery, and returns the progress that a retry would have.
func (s *simulator) attempt(ctx context.Context, d *broker.Delivery) (broker.Progress, error) {
	result, err := s.tasks.pipeline.Process(ctx, d)
	if err != nil {
		return broker.Progress{}, err
	}
	s.Failure, s.Attempts = nil, result.Attempts
	machine := delivery.New(s.route.Rules, delivery.Options{HasPolicy: s.route.Guests.Policy != nil, HasRetryQueues: true})
	events := []delivery.Event{delivery.SessionOpened{}, delivery.Received{Results: []*pipeline.Result{result}}}
	for {
		effects := machine.Step(time.Time{}, events...)
		if hold := machine.Status().Hold; hold != nil {
			return broker.Progress{}, errors.New(hold.Detail)
		}
		if len(effects.Settlements) > 0 {
			return s.settled(effects), ctx.Err()
		}
		events = s.answer(ctx, effects)
	}
}

func (s *simulator) answer(ctx context.Context, effects *delivery.Effects) (events []delivery.Event) {
	for _, p := range effects.Publishes {
		name, e := s.route.Rules.Outputs[p.Output].Name, broker.Evidence{Outcome: broker.Confirmed}
		if slices.Contains(s.unroutable, name) {
			e = broker.Declined(broker.NoRoute, "the output returns it")
			if s.route.Rules.Outputs[p.Output].WaitsForMissing {
				s.WaitsFor = append(s.WaitsFor, name)
			}
		} else {
			s.Sent = append(s.Sent, SentMessage{name, p.Job.Address, p.Job.Exchange, p.Job.Message})
		}
		events = append(events, delivery.Published{Results: []broker.Result{{Job: p.Job, Evidence: e}}})
	}
	for _, task := range effects.Tasks {
		if ask, ok := task.(delivery.AskPolicy); ok {
			s.Attempts = ask.Attempts // a divert that succeeds leaves no failure to read them from
		}
		events = append(events, s.tasks.run(ctx, task))
	}
	return events
}

func (s *simulator) settled(effects *delivery.Effects) broker.Progress {
	s.Disposition = effects.Settlements[0].Disposition
	if len(effects.Failures) == 0 {
		return broker.Progress{}
	}
	f := effects.Failures[0]
	s.Failure, s.Attempts = &f.Failure, f.Progress.Attempts
	return f.Progress
}

// confirmsAll stands in for the store and the retry queues.
type confirmsAll struct{}

func (confirmsAll) Close() {}

func (confirmsAll) Park(context.Context, *delivery.Undelivered) broker.Evidence {
	return broker.Evidence{Outcome: broker.Confirmed}
}

func (confirmsAll) Schedule(context.Context, *broker.Delivery, broker.Progress, time.Duration) broker.Evidence {
	return broker.Evidence{Outcome: broker.Confirmed}
}
