package route

import (
	"context"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// Observer is told what a route does, for status, metrics and tail. Its methods must be quick, and safe for concurrent use.
type Observer interface {
	// StatusChanged has the status after each step of the machine. Its Stats start from zero in each Run.
	StatusChanged(s *delivery.Status)
	Confirmed(output int, e *broker.Evidence)
	Parked(reason message.Reason)
	GuestObserver
	OutcomeObserver
}

// OutcomeObserver is told what became of each message, while it wants to know. Otherwise an outcome is made only for a Tracer.
type OutcomeObserver interface {
	// WantsOutcomes is asked before each step of the machine, and at the end of each request.
	WantsOutcomes() bool
	// Finished must not wait. It may keep the outcome, which keeps its message in memory.
	Finished(o *delivery.Outcome)
}

// Tracer makes the spans of one route. It gets the same outcomes as an OutcomeObserver, for the attempts that it has sampled.
type Tracer interface {
	broker.Tracer
	// Finished ends the outcome's Trace, if it has one. It must not wait.
	Finished(o *delivery.Outcome)
}

// Tracing gives each route of a process its Tracer.
type Tracing interface {
	Route(conf *config.Route) Tracer
}

// TracerFor returns nil if tracing is nil.
func TracerFor(tracing Tracing, conf *config.Route) Tracer {
	if tracing == nil {
		return nil
	}
	return tracing.Route(conf)
}

// GuestObserver is told how long each call of a guest takes.
type GuestObserver interface {
	GuestCalled(role pipeline.Role, took time.Duration)
}

type noObserver struct{}

func (noObserver) StatusChanged(*delivery.Status)           {}
func (noObserver) Confirmed(int, *broker.Evidence)          {}
func (noObserver) Parked(message.Reason)                    {}
func (noObserver) GuestCalled(pipeline.Role, time.Duration) {}
func (noObserver) WantsOutcomes() bool                      { return false }
func (noObserver) Finished(*delivery.Outcome)               {}

// TimedGuests returns guests that tell the observer how long each call takes.
func TimedGuests(guests pipeline.Guests, observer GuestObserver) pipeline.Guests {
	all := pipeline.Guests{Transform: TimedTransformer(guests.Transform, observer)}
	for _, guest := range guests.OutputTransforms {
		all.OutputTransforms = append(all.OutputTransforms, TimedTransformer(guest, observer))
	}
	if guests.Classifier != nil {
		all.Classifier = timedClassifier{guests.Classifier, observer}
	}
	if guests.Policy != nil {
		all.Policy = timedPolicy{guests.Policy, observer}
	}
	return all
}

// TimedTransformer is TimedGuests for one guest, which may be nil.
func TimedTransformer(guest pipeline.Transformer, observer GuestObserver) pipeline.Transformer {
	if guest == nil {
		return nil
	}
	return timedTransformer{guest, observer}
}

type timedTransformer struct {
	pipeline.Transformer
	observer GuestObserver
}

func (t timedTransformer) Transform(ctx context.Context, m *message.Message) ([]pipeline.Transformed, error) {
	began := time.Now()
	defer func() { t.observer.GuestCalled(pipeline.TransformRole, time.Since(began)) }()
	return t.Transformer.Transform(ctx, m)
}

type timedClassifier struct {
	pipeline.Classifier
	observer GuestObserver
}

func (t timedClassifier) Classify(ctx context.Context, m *message.Message) (pipeline.Verdict, error) {
	began := time.Now()
	defer func() { t.observer.GuestCalled(pipeline.ClassifyRole, time.Since(began)) }()
	return t.Classifier.Classify(ctx, m)
}

type timedPolicy struct {
	pipeline.Policy
	observer GuestObserver
}

func (t timedPolicy) Decide(ctx context.Context, failed pipeline.FailedMessage) (pipeline.PolicyDecision, error) {
	began := time.Now()
	defer func() { t.observer.GuestCalled(pipeline.PolicyRole, time.Since(began)) }()
	return t.Policy.Decide(ctx, failed)
}
