package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

const defaultAckWait = 30 * time.Second

// The metadata by which the router knows its own consumers.
const (
	metaDeployment = "router.deployment"
	metaRoute      = "router.route"
	// metaGeneration counts how often the consumer has been made again. It is absent the first time.
	metaGeneration = "router.generation"
)

// Source reads a stream through a durable pull consumer.
type Source struct {
	broker *Broker
	store  *Store
	conf   config.Source
	rules  *config.Rules
	// claimed names the consumers that the file's routes use on this stream.
	claimed []string
	// upkeep, if set, runs with each of a session's looks at its consumer.
	upkeep func(ctx context.Context, c *conn) error

	// routesFile is for the commands that incidents suggest.
	routesFile string
	tracker    *tracker
	// deferredAt is the stream's time when Prepare first left the consumer for Open to create.
	deferredAt atomic.Pointer[time.Time]
}

// bindMode says what bind may change.
type bindMode uint8

const (
	// bindInspect changes nothing.
	bindInspect bindMode = iota
	// bindPrepare creates and updates. It leaves a missing consumer alone while the store cannot say where it was.
	bindPrepare
	// bindOpen creates the consumer even then, because the route must flow.
	bindOpen
	// bindRestore only creates a missing consumer. During a reload the file may already ask for other settings.
	bindRestore
)

// Source implements broker.Broker. UsePlan must have been called.
func (b *Broker) Source(route *config.Route) broker.Source {
	if route.From.DeadLettersOf != "" {
		return b.deadLetters(route, b.plan, b.store)
	}
	return b.source(route, b.plan, b.store)
}

// Retrier implements broker.Source. JetStream redelivers after a delay, so it needs no retry queues.
func (s *Source) Retrier() broker.RetryQueues { return nil }

func (b *Broker) source(route *config.Route, plan *config.Plan, store *Store) *Source {
	s := &Source{broker: b, store: store, conf: route.From, rules: &route.Rules, routesFile: plan.Path, tracker: newTracker(store)}
	for _, other := range plan.Routes {
		if other.From.Stream == route.From.Stream {
			s.claimed = append(s.claimed, consumerName(&other.From, &other.Rules))
		}
	}
	return s
}

func consumerName(from *config.Source, rules *config.Rules) string {
	if from.Consumer != "" {
		return from.Consumer
	}
	return rules.Deployment + "-" + rules.Name
}

func (s *Source) name() string { return consumerName(&s.conf, s.rules) }

// Prepare implements broker.Source.
func (s *Source) Prepare(ctx context.Context) error {
	_, err := s.bind(ctx, bindPrepare)
	return err
}

// Open implements broker.Source.
func (s *Source) Open(ctx context.Context) (broker.Session, error) {
	b, err := s.bind(ctx, bindOpen)
	if err != nil {
		return nil, err
	}
	return startSession(s, &b), nil
}

// Inspect reports what the source is, and changes nothing.
func (s *Source) Inspect(ctx context.Context) (broker.Capabilities, error) {
	b, err := s.bind(ctx, bindInspect)
	if err != nil {
		return broker.Capabilities{}, err
	}
	if b.stream == nil {
		return broker.Capabilities{Summary: fmt.Sprintf("stream %q (to be created)", s.conf.Stream)}, nil
	}
	found := broker.Capabilities{
		Summary: fmt.Sprintf("stream %q, consumer %q", s.conf.Stream, s.name()),
		Risks:   streamRisks(&b.stream.Config),
	}
	if threshold := b.stream.Config.ConsumerLimits.InactiveThreshold; threshold > 0 && b.stream.Config.Retention == jetstream.InterestPolicy {
		found.Risks = append(found.Risks, broker.Risk{
			What: fmt.Sprintf("stream %q deletes the consumer, and the messages that wait for it, when no router has run for %s", s.conf.Stream, threshold),
			Fix:  "remove inactive_threshold from the stream's consumer_limits, or use limits or work-queue retention",
		})
	}
	if b.consumer == nil {
		found.Summary += " (to be created)"
	} else if s.conf.Consumer != "" {
		found.Risks = append(found.Risks, s.consumerRisks(&b.consumer.Config)...)
	}
	return found, nil
}

// Retrying counts the route's messages that wait for a retry.
// The store may still have entries of settled messages, so the consumer's unacked messages bound the count.
func (s *Source) Retrying(ctx context.Context) (uint64, error) {
	info, err := s.consumerInfo(ctx)
	if err != nil || info.NumAckPending == 0 {
		return 0, err
	}
	entries, err := s.store.Retrying(ctx, s.rules.Name)
	return min(entries, uint64(info.NumAckPending)), err
}

// Backlog counts the messages that have not been delivered yet.
func (s *Source) Backlog(ctx context.Context) (uint64, error) {
	info, err := s.consumerInfo(ctx)
	if err != nil {
		return 0, err
	}
	return info.NumPending, nil
}

func (s *Source) consumerInfo(ctx context.Context) (info *jetstream.ConsumerInfo, err error) {
	err = s.broker.api(ctx, func(ctx context.Context, c *conn) error {
		consumer, err := c.js.Consumer(ctx, s.conf.Stream, s.name())
		if err == nil {
			info = consumer.CachedInfo()
		}
		return err
	})
	return info, err
}

// bind finds and checks the consumer. What is yet to be created stays nil.
func (s *Source) bind(ctx context.Context, mode bindMode) (b snapshot, err error) {
	err = s.broker.api(ctx, func(ctx context.Context, c *conn) error {
		b.conn, b.askedAt = c, time.Now()
		stream, err := s.stream(ctx, c, mode == bindPrepare || mode == bindOpen)
		if stream == nil || err != nil {
			return err
		}
		b.stream = stream.CachedInfo()
		if err := s.checkSubjects(&b.stream.Config); err != nil {
			return err
		}
		consumer, err := stream.Consumer(ctx, s.name())
		switch {
		case errors.Is(err, jetstream.ErrConsumerNotFound) && s.conf.Consumer != "":
			return missing(s.conf.Key+".consumer", "stream %q has no consumer %q: create it, or remove this key and the router makes its own",
				s.conf.Stream, s.name())
		case errors.Is(err, jetstream.ErrConsumerNotFound):
			b.consumer, err = s.createOwn(ctx, c, stream, mode)
		case errors.Is(err, jetstream.ErrNotPullConsumer):
			return refuse(s.conf.Key+".consumer", "%q is a push consumer: name a pull consumer, or remove this key", s.name())
		case err != nil:
			return fmt.Errorf("looking at consumer %q: %w", s.name(), err)
		case s.conf.Consumer != "":
			b.consumer = consumer.CachedInfo()
			err = s.checkBound(&b.consumer.Config)
		default:
			b.consumer, err = s.updateOwn(ctx, stream, consumer.CachedInfo(), mode)
		}
		return err
	})
	if err == nil && b.consumer != nil && mode != bindInspect {
		s.checkIfNew(ctx, &b)
	}
	return b, err
}

// checkIfNew saves the position of a consumer that is new to this process, or has a new filter, before a session moves it on.
func (s *Source) checkIfNew(ctx context.Context, b *snapshot) {
	seen := s.tracker.latest.Swap(new(*b))
	if seen == nil || !seen.consumer.Created.Equal(b.consumer.Created) || !sameSet(seen.filters(), b.filters()) {
		s.checkBriefly(ctx)
	}
}

// checkBriefly is a check that a route does not wait long for.
func (s *Source) checkBriefly(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout+time.Second)
	defer cancel()
	_ = s.check(ctx, bindCheck) // Maintain tries again
}

func (s *Source) stream(ctx context.Context, c *conn, create bool) (jetstream.Stream, error) {
	stream, err := c.js.Stream(ctx, s.conf.Stream)
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return stream, err
	}
	declared, ok := s.broker.declared(s.conf.Stream)
	switch {
	case !ok:
		return nil, missing(s.conf.Key+".stream", "stream %q does not exist: create it, or set subjects and create = true", s.conf.Stream)
	case create:
		return c.createDeclared(ctx, declared)
	}
	return nil, nil
}

func (s *Source) checkSubjects(stream *jetstream.StreamConfig) error {
	if stream.Mirror != nil || len(stream.Sources) > 0 || stream.SubjectTransform != nil {
		return nil // it holds subjects that its configuration does not list
	}
	for _, filter := range s.conf.Subjects {
		if !anyCovers(stream.Subjects, filter) {
			return refuse(s.conf.Key+".subjects", "stream %q takes %q, which does not cover %q: narrow the filter, or add it to the stream",
				stream.Name, stream.Subjects, filter)
		}
	}
	return nil
}

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
