package route

import (
	"context"
	"sync"
	"time"

	"wasmrouter/engine/broker"
)

// orderedSource keeps the order of a source that cannot redeliver a message after a delay. A retry
// queue would let later messages overtake. So the delivery stays unsettled while its retry waits, the
// route then gets the same delivery again, and the store keeps the progress under its ProgressKey.
type orderedSource struct {
	Source

	// mu also guards the fields of the sessions.
	mu sync.Mutex
	// retryAt is when the retry is due, or zero if none waits. It outlasts a session,
	// since the broker may take a delivery back before a long delay is over.
	retryAt time.Time
	// wake, if set, makes Receive read retryAt again.
	wake context.CancelFunc
}

func (o *orderedSource) Open(ctx context.Context) (broker.Session, error) {
	session, err := o.Source.Open(ctx)
	o.mu.Lock()
	defer o.mu.Unlock()
	if err != nil {
		if broker.Unavailable(err).Cause == broker.Standby {
			o.retryAt = time.Time{} // another replica has the message now
		}
		return nil, err
	}
	s := &orderedSession{Session: session, source: o}
	s.forwardDemand()
	return s, nil
}

// orderedSession has at most one unsettled delivery, since an ordered route's window is 1.
type orderedSession struct {
	broker.Session
	source *orderedSource
	// demand is what the route has asked for.
	demand broker.Demand
	// unsettled is a copy of the delivery as it arrived. It is nil if there is none.
	unsettled *broker.Delivery
}

func (s *orderedSession) Receive(ctx context.Context) (broker.SessionEvent, error) {
	for ctx.Err() == nil {
		untilRetry, cancel := s.source.untilRetry(ctx)
		event, err := s.Session.Receive(untilRetry)
		cancel()
		if received, ok := event.(broker.Received); ok {
			s.onReceived(received.Deliveries)
		}
		if err == nil {
			return event, nil
		}
		if d := s.takeDueRetry(); d != nil {
			return broker.Received{Deliveries: []*broker.Delivery{d}}, nil
		}
	}
	return nil, ctx.Err()
}

// untilRetry returns a context that ends when the retry is due, or when one is scheduled.
func (o *orderedSource) untilRetry(ctx context.Context) (context.Context, context.CancelFunc) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.retryAt.IsZero() {
		ctx, o.wake = context.WithCancel(ctx)
	} else {
		ctx, o.wake = context.WithDeadline(ctx, o.retryAt)
	}
	return ctx, o.wake
}

func (s *orderedSession) onReceived(deliveries []*broker.Delivery) {
	for _, d := range deliveries {
		d.ProgressKey = d.Identity
		if d.IdentityWithoutID != nil {
			d.ProgressKey = d.IdentityWithoutID() // a generated id is different after a restart
		}
		s.source.mu.Lock()
		s.unsettled = new(*d)
		s.source.mu.Unlock()
	}
}

// takeDueRetry ends the wait if the retry is due, and returns the delivery to route again. It also
// returns nil if an earlier session gave that delivery back: the broker then delivers it again.
func (s *orderedSession) takeDueRetry() *broker.Delivery {
	o := s.source
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.retryAt.IsZero() || time.Now().Before(o.retryAt) {
		return nil
	}
	o.retryAt = time.Time{}
	s.forwardDemand()
	if s.unsettled == nil {
		return nil
	}
	s.unsettled.Redelivered = true
	return new(*s.unsettled)
}

func (s *orderedSession) SetDemand(d broker.Demand) {
	s.source.mu.Lock()
	defer s.source.mu.Unlock()
	s.demand = d
	if d.Stop {
		s.source.retryAt = time.Time{} // the message goes back, and a resume tries it again at once
	}
	s.forwardDemand()
}

// forwardDemand asks for nothing while a retry waits. The caller holds the source's mu.
func (s *orderedSession) forwardDemand() {
	if s.source.retryAt.IsZero() {
		s.Session.SetDemand(s.demand)
	} else {
		s.Session.SetDemand(broker.Demand{KeepLock: true})
	}
}

func (s *orderedSession) Settle(batch []broker.Settlement) {
	o := s.source
	o.mu.Lock()
	defer o.mu.Unlock()
	for i, settlement := range batch {
		switch {
		case settlement.Action != broker.NakWithDelay:
			s.unsettled = nil
			s.Session.Settle(batch[i : i+1])
		case !s.demand.Stop:
			o.retryAt = time.Now().Add(settlement.Delay)
			s.forwardDemand()
			o.wake() // Receive set it before it returned the delivery
		}
	}
}
