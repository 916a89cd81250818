package rabbit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// longestHold is well inside RabbitMQ's default consumer timeout of 30 minutes.
const longestHold = 10 * time.Minute

// Source reads a queue.
type Source struct {
	broker *Broker
	conf   config.Source
	rules  *config.Rules
	shared *sharedQueue
	// outputMarks has the mark of each output by its name.
	outputMarks map[string]string
	// retryAt is when an ordered route's retry is due, or nil. It outlasts a session, which may end sooner.
	retryAt atomic.Pointer[time.Time]
	// typicalSize is the mean size of recent messages. It outlasts a session, as the backlog does.
	typicalSize atomic.Int64
	// lastSeen is for when the management API fails: a limit that was seen is not forgotten.
	lastSeen atomic.Pointer[queueInfo]
}

// Source implements broker.Broker.
func (b *Broker) Source(route *config.Route) broker.Source {
	if route.From.DeadLetters {
		return DeadLetters{b.source(route)}
	}
	return b.source(route)
}

func (b *Broker) source(route *config.Route) *Source {
	return &Source{broker: b, conf: route.From, rules: &route.Rules, shared: b.queues.get(route.From.Queue), outputMarks: outputMarks(route)}
}

// terms are the limits under which a queue lends its messages.
type terms struct {
	limited bool
	// limit is how often a message is redelivered, and basis how that is known.
	limit int
	basis string
	// holdFor is how long a delivery may stay unsettled.
	holdFor time.Duration
	// info is nil if the queue cannot be inspected.
	info *queueInfo
	kind queueKind
}

// tighten applies what was last seen of the queue. The queue may have been replaced since, so that loosens nothing.
func (t *terms) tighten(seen *queueInfo, majorVersion int) {
	if seen == nil {
		return
	}
	if limit, limited := seen.deliveryLimit(majorVersion); limited && (!t.limited || limit < t.limit) {
		t.limit, t.limited, t.basis = limit, true, "last seen"
	}
	if timeout, ok := seen.consumerTimeout(); ok {
		t.holdFor = min(t.holdFor, timeout/2)
	}
}

// probedKind is the result of a probe. It is kept because the broker logs each probe as an error.
type probedKind struct {
	kind queueKind
	at   time.Time
}

const (
	anyAge = time.Duration(math.MaxInt64)
	// freshProbe lets a session use the probe from its route's start.
	freshProbe = 5 * time.Second
)

// kind probes the queue, unless that was done within maxAge. A stream is probed each time, as it is expected to be replaced.
func (s *Source) kind(ctx context.Context, maxAge time.Duration) (queueKind, error) {
	if last := s.shared.probed.Load(); last != nil && last.kind != streamQueue && time.Since(last.at) < maxAge {
		return last.kind, nil
	}
	kind, err := s.broker.probeKind(ctx, s.conf.Queue)
	if err != nil {
		return kind, fmt.Errorf("reading queue %q: %w", s.conf.Queue, err)
	}
	s.shared.probed.Store(&probedKind{kind: kind, at: time.Now()})
	return kind, nil
}

func (s *Source) refuseStream() error {
	return refuse(s.conf.Key+".queue", "%q is a stream, which an ack does not advance: name a quorum or classic queue", s.conf.Queue)
}

// Prepare implements broker.Source.
func (s *Source) Prepare(ctx context.Context) error {
	t, _, err := s.look(ctx, true)
	if err != nil {
		return err
	}
	return s.checkAlone(ctx, t)
}

// Open implements broker.Source.
func (s *Source) Open(ctx context.Context) (broker.Session, error) {
	t, _, err := s.look(ctx, true)
	if err != nil {
		return nil, err
	}
	lease := s.takeLease()
	session, err := s.open(ctx, lease, t)
	if err != nil {
		s.giveUpLease(ctx, lease, err)
		return nil, err
	}
	return session, nil
}

// Inspect reports what the source is, and changes nothing.
func (s *Source) Inspect(ctx context.Context) (broker.Capabilities, error) {
	found := broker.Capabilities{Summary: fmt.Sprintf("queue %q", s.conf.Queue)}
	t, is, err := s.look(ctx, false)
	switch {
	case err != nil:
		return found, err
	case is == toBeCreated:
		found.Summary += " (to be created)"
		return found, nil
	}
	limit := fmt.Sprintf("gives up on a message after %d redeliveries (%s); the router parks it on the one before", t.limit, t.basis)
	switch found.Unverified = t.info == nil; {
	case t.info != nil:
		found.Risks = append(t.info.risks(), s.retryRisks(ctx)...)
		if t.limited {
			found.Risks = append(found.Risks, broker.Risk{
				What: found.Summary + " " + limit, Fix: t.info.mend("delivery-limit", strconv.Itoa(noDeliveryLimit)),
			})
		}
	case t.limited:
		found.Facts = append(found.Facts, "it "+limit)
	}
	if s.rules.NativeDeadLetter {
		found.Facts = append(found.Facts, "failed messages go to its dead-letter exchange, which rates as accepted")
	}
	return found, s.checkAlone(ctx, t)
}

// Backlog counts the messages that are ready in the queue.
func (s *Source) Backlog(ctx context.Context) (uint64, error) {
	queue, err := s.broker.peek(ctx, s.conf.Queue)
	return uint64(queue.Messages), err
}

func (s *Source) look(ctx context.Context, change bool) (terms, presence, error) {
	t := terms{holdFor: longestHold, limited: true, limit: defaultDeliveryLimit, basis: "assumed"}
	is, err := s.broker.ensureQueueNoting(ctx, s.conf.Queue, change, s.noteMissing)
	if err != nil || is == toBeCreated {
		return t, is, err
	}
	if change {
		s.shared.existed.Store(true)
		s.shared.retries.homeBound.Store(false)
	}
	c, err := s.broker.connect(ctx, s.broker.admin)
	if err != nil {
		return t, is, err
	}
	info, unseen := s.broker.management.queue(ctx, s.conf.Queue)
	if unseen == nil {
		s.lastSeen.Store(info)
		t.info, t.kind, t.basis = info, info.kind(), "seen"
		t.limit, t.limited = info.deliveryLimit(c.major)
	} else {
		// Even a queue that the router declared may have a limit, since a policy's lower one wins.
		if s.conf.DeliveryLimit > 0 {
			t.limit, t.basis = s.conf.DeliveryLimit, "from delivery_limit"
		}
		if t.kind, err = s.kind(ctx, anyAge); err != nil && code(err) != amqp.AccessRefused { // a session reports that
			return t, is, err
		}
	}
	if t.kind == streamQueue {
		return t, is, s.refuseStream()
	}
	last := s.lastSeen.Load()
	t.tighten(last, c.major)
	if t.limited && t.limit == 0 {
		return t, is, refuse(s.conf.Key+".queue", "queue %q drops a message at its first requeue, so a crash would lose it: %s",
			s.conf.Queue, last.mend("delivery-limit", strconv.Itoa(noDeliveryLimit)))
	}
	if s.rules.NativeDeadLetter {
		return t, is, s.checkDeadLettering(ctx, info, unseen)
	}
	return t, is, nil
}

// checkDeadLettering makes sure that a rejected message ends up in a queue.
func (s *Source) checkDeadLettering(ctx context.Context, q *queueInfo, unseen error) error {
	key := s.conf.Key + ".native_dead_letter"
	switch {
	case errors.Is(unseen, errForbidden), errors.Is(unseen, errNotListed):
		return refuse(key, "cannot be shown to be safe, because %s; or remove this key", unseen)
	case unseen != nil:
		return fmt.Errorf("native_dead_letter cannot be checked yet: %w", unseen)
	}
	exchange, ok := q.text("dead-letter-exchange")
	if !ok {
		return refuse(key, "queue %q has no dead-letter exchange, so rejected messages would vanish: give it one, or remove this key", q.Name)
	}
	if !q.deadLettersAtLeastOnce() {
		return refuse(key, "queue %q may lose what it dead-letters: make it a quorum queue with dead-letter-strategy at-least-once "+
			"and overflow reject-publish, or remove this key", q.Name)
	}
	var routingKey *string
	fix := "bind one"
	if fixed, ok := q.text("dead-letter-routing-key"); ok {
		routingKey = &fixed
	} else if s.rules.Attempts > 1 && !s.rules.Ordered {
		routingKey = &q.Name
		fix = fmt.Sprintf("bind one by the key %q, which is what a retried message has, or set dead-letter-routing-key on the queue", q.Name)
	}
	bound := false
	var err error
	if exchange != "" {
		var r *reach
		r, err = s.broker.management.reach(ctx, exchange, routingKey)
		bound = len(r.queues) > 0
	} else if routingKey != nil && *routingKey != q.Name {
		_, err = s.broker.management.queue(ctx, *routingKey)
		bound = err == nil
	}
	if bound || err != nil && !errors.Is(err, errNotListed) {
		return err
	}
	return refuse(key, "no queue is bound to take what queue %q dead-letters to exchange %q: %s, or remove this key", q.Name, exchange, fix)
}
