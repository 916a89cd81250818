package source

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/internal/wait"
)

// pollInterval is how often the consumer's info is fetched while all is well.
const pollInterval = 2 * time.Second

var errReplaced = errors.New("the consumer or its stream was replaced")

// session outlives connections, because a JetStream delivery can be acked from
// any. It ends only when the consumer is gone.
//
// Two goroutines serve it. pollConsumer does everything that waits for the server,
// so that serve can always send the progress acks for unsettled deliveries. On an ordered route a
// third renews the lease, and serve waits briefly for the server during a recall.
type session struct {
	*broker.SessionQueue
	source *Source
	// initial is the snapshot with which the session began.
	initial *snapshot
	origin  Origin
	polled  chan pollResult
	pollNow chan struct{}
	// denied is nil unless NATS denies the session's pulls or acks. Only pollConsumer clears it.
	denied atomic.Pointer[denial]

	// Only serve uses the fields below.
	conn     *natsconn.Conn // nil while there is none
	sub      *natsgo.Subscription
	inbox    string
	messages chan *natsgo.Msg
	consumer jetstream.ConsumerConfig
	// stopDenials ends the calls of noteDenial for conn.
	stopDenials func()
	// acksMayBeLost means that acks may have been lost since the consumer was last seen.
	acksMayBeLost bool
	// forgottenUntil ends the time in which old messages are left to other replicas. See forgotten.go.
	forgottenUntil time.Time
	// interrupted means that the route has been told Interrupted, and not yet Recovered.
	interrupted bool

	demand broker.Demand
	// batch is what onMessages has yet to pass on.
	batch []*broker.Delivery
	pull  pull
	*pendingAcks
	deliveryLog
	retries waitingRetries
	// latest is the latest snapshot of the session's consumer and its stream.
	latest *snapshot
	// deliveredAtPoll is the highest sequence that the consumer had delivered at the last poll.
	deliveredAtPoll uint64
	// copiesWaiting means that copies of removed retries wait for room in the window.
	copiesWaiting bool
	// order is nil unless the route is ordered.
	order *order
}

// pollResult is the result of one request for the consumer's info.
type pollResult struct {
	conn *natsconn.Conn
	info *jetstream.ConsumerInfo
	err  error
	// denied is set while NATS denies the session's pulls or acks.
	denied error
}

func startSession(source *Source, snap *snapshot) *session {
	var finished []finishedRange
	if saved := source.tracker.current.Load(); saved != nil && source.conf.Consumer == "" && saved.isOfStream(snap.stream) {
		earlier, _ := source.tracker.lastReport()
		finished = finishedUnder(snap.filters(), natsconn.SafeFloor(snap.consumer), saved, earlier)
	}
	s := &session{
		SessionQueue: broker.NewSessionQueue(), source: source, initial: snap, origin: NewOrigin(snap.stream),
		polled: make(chan pollResult), pollNow: make(chan struct{}, 1),
		consumer: snap.consumer.Config, pendingAcks: newPendingAcks(source.rules.InFlight), deliveryLog: newDeliveryLog(snap.consumer, finished),
		retries: waitingRetries{bySequence: map[uint64]waitingRetry{}}, latest: snap,
	}
	source.tracker.sessionStarts()
	s.Serve(func() error {
		defer func() { source.tracker.sessionEnds(s.lastReport()) }()
		ctx, stop := context.WithCancel(context.Background())
		var poller sync.WaitGroup
		poller.Go(func() { s.pollConsumer(ctx) })
		if source.lease != nil {
			s.order = newOrder(snap.consumer)
			poller.Go(func() { s.keepLease(ctx) })
		}
		defer poller.Wait()
		defer stop()
		defer s.detach()
		if err := s.onPoll(pollResult{conn: snap.conn, info: snap.consumer}); err != nil {
			return err
		}
		return s.serve()
	})
	return s
}

// keepLease renews the lease until the session has ended, and then releases it.
func (s *session) keepLease(ctx context.Context) {
	if s.source.lease.keep(ctx) {
		s.source.lease.release(context.WithoutCancel(ctx))
	} else {
		close(s.order.leaseLost)
	}
}

func (s *session) pollConsumer(ctx context.Context) {
	polledAt := time.Now()
	for pause := pollInterval; ; {
		select {
		case <-time.After(s.source.idlePolls.align(pause)):
			if s.source.idlePolls.skips(polledAt) {
				continue
			}
		case <-s.pollNow:
		case <-ctx.Done():
			return
		}
		var poll pollResult
		poll.err = s.source.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
			consumer, err := c.JS.Consumer(ctx, s.initial.consumer.Stream, s.initial.consumer.Name)
			if err == nil && s.source.onPoll != nil {
				err = s.source.onPoll(ctx, c)
			}
			if err == nil {
				poll.conn, poll.info, poll.denied = c, consumer.CachedInfo(), s.recheckDenial(ctx, c)
			}
			return err
		})
		pause, polledAt = pollInterval, time.Now()
		if poll.err != nil {
			pause /= 8
		}
		select {
		case s.polled <- poll:
		case <-ctx.Done():
			return
		}
	}
}

// refresh polls the consumer at once, after a sign that something is wrong.
func (s *session) refresh() {
	s.acksMayBeLost = true
	s.pollSoon()
}

func (s *session) pollSoon() { wait.Signal(s.pollNow) }

func (s *session) serve() error {
	tickInterval := min(s.ackWait()/4, 500*time.Millisecond)
	tick := time.NewTimer(tickInterval)
	defer tick.Stop()
	defer s.source.idlePolls.setIdle(false)
	for {
		var lost <-chan struct{}
		if s.conn != nil {
			lost = s.conn.Lifetime.Done()
		}
		var leaseLost <-chan struct{}
		var recount <-chan time.Time
		if s.order != nil {
			leaseLost, recount = s.order.leaseLost, s.order.recount
		}
		var err error
		idle := false
		select {
		case msg := <-s.messages:
			err = s.onMessages(msg)
		case <-s.Commands():
		case now := <-tick.C:
			idle = true
			tick.Reset(s.source.idlePolls.align(tickInterval))
			s.onTick(now)
		case now := <-recount:
			s.countLingering(now)
		case <-leaseLost:
			return errStandby // the new owner recalls the unsettled deliveries
		case poll := <-s.polled:
			err = s.onPoll(poll)
		case request := <-s.source.tracker.requests:
			s.onTrackerRequest(request)
		case <-lost:
			s.detach()
			s.interrupt(natsconn.ErrConnectionLost)
			s.refresh()
		case ctx := <-s.Closing():
			s.shutDown(ctx)
			return nil
		}
		if err != nil {
			return err
		}
		s.applyCommands()
		s.source.idlePolls.setIdle(s.isIdle())
		if s.copiesWaiting && idle {
			s.deliverCopies()
		}
		if s.order == nil {
			s.fetch(idle)
		} else if err := s.advanceOrder(idle); err != nil {
			return err
		}
		if s.demand.Stop && !s.pull.open {
			s.Report(broker.Exhausted{})
		}
	}
}

func (s *session) onTick(now time.Time) {
	s.sendProgress(s.conn, now, s.ackWait()/4)
	if s.pull.overdue(now) {
		s.pull.end()
		s.pull.byteLimit, s.pull.nothingSinceExpiry = 0, false
		s.refresh()
		s.order.doubt()
	}
	if s.order != nil {
		s.tendOrder(now)
	}
}

// ackWait is the shortest time for which the server waits for an ack.
func (s *session) ackWait() time.Duration {
	shortest := s.consumer.AckWait
	for _, backoff := range s.consumer.BackOff {
		shortest = min(shortest, backoff)
	}
	return max(shortest, 40*time.Millisecond)
}

// applyCommands takes the route's demand, and sends its settlements.
func (s *session) applyCommands() {
	var settlements []broker.Settlement
	s.demand, settlements = s.TakeCommands()
	s.rememberAcksFor(s.demand.Limit)
	if s.demand.Limit == 0 {
		s.pull.byteLimit = 0 // many routes may resume at once
	}
	if s.order != nil {
		settlements = s.order.dueSettlements(settlements)
	}
	for _, settlement := range settlements {
		if d := s.pending[settlement.Tag].delivery; settlement.Action == broker.NakWithDelay && d != nil && d.DeliveriesLeft < 1 {
			s.Deliver(new(*d)) // the server would not bring it back, which the route must know
			continue
		}
		if settlement.Action != broker.Ack {
			s.noteRetry(settlement)
		}
		s.settle(s.conn, settlement)
	}
}

// replacedBy tells the session's consumer from a later one of the same name.
func (s *session) replacedBy(info *jetstream.ConsumerInfo) bool {
	return generationOf(info) != generationOf(s.initial.consumer) ||
		info.Created.After(s.initial.consumer.Created) && !closeInTime(info.Created, s.initial.consumer.Created)
}

func (s *session) interrupt(err error) {
	s.interrupted = true
	s.Report(broker.Interrupted{Err: err})
}

// onPoll acts on a poll of the consumer. An error ends the session.
func (s *session) onPoll(poll pollResult) error {
	switch {
	case errors.Is(poll.err, jetstream.ErrConsumerNotFound), errors.Is(poll.err, jetstream.ErrStreamNotFound):
		return &broker.OutageError{Cause: broker.Missing, Err: fmt.Errorf("consumer %q: %w", s.initial.consumer.Name, poll.err)}
	case poll.err != nil:
		s.acksMayBeLost = true
		s.interrupt(poll.err)
		return nil
	case s.replacedBy(poll.info):
		// Acks for the old consumer would settle the new one's messages.
		return &broker.OutageError{Cause: broker.Missing, Err: errReplaced}
	}
	if !natsconn.SameSet(natsconn.FiltersOf(&s.consumer), natsconn.FiltersOf(&poll.info.Config)) {
		// The ranges say nothing about the subjects that are new.
		s.dropRanges()
	}
	s.consumer = poll.info.Config
	if poll.conn != s.conn {
		s.detach()
		if err := s.attach(poll.conn); err != nil {
			s.interrupt(err)
			return nil
		}
		s.forgetRepliesAbove(poll.info.Delivered.Stream)
		s.expectForgotten()
		s.highestDelivered, s.lastRangeCanGrow = max(s.highestDelivered, poll.info.Delivered.Stream), false
		s.acksMayBeLost = true
		s.order.doubt()
	}
	if s.order != nil {
		s.reviewOrder(poll.info)
	}
	if poll.denied != nil {
		s.acksMayBeLost = true
		s.interrupt(poll.denied)
		return nil
	}
	if s.acksMayBeLost {
		s.acksMayBeLost = false
		s.resendAcks(s.conn)
	}
	stalled := s.isStalledByWaiting(poll.info)
	s.deliveredAtPoll = poll.info.Delivered.Stream
	switch {
	case poll.info.Paused:
		s.interrupt(&broker.OutageError{Cause: broker.Blocked, Err: fmt.Errorf("consumer %q is paused on the server", poll.info.Name)})
	case s.order != nil && s.order.obstacle != nil:
		s.interrupt(s.order.obstacle)
	case stalled:
		s.interrupt(&broker.OutageError{Cause: broker.Blocked, Err: fmt.Errorf(
			"consumer %q delivers nothing new, because messages that wait for a retry or an address fill its max_ack_pending of %d: raise that limit",
			poll.info.Name, poll.info.Config.MaxAckPending)})
	case s.interrupted:
		s.interrupted = false
		s.Report(broker.Recovered{})
	}
	return nil
}

// isStalledByWaiting reports whether the messages that were nacked with a delay have kept all new ones back since the last poll.
func (s *session) isStalledByWaiting(info *jetstream.ConsumerInfo) bool {
	limit := info.Config.MaxAckPending
	return s.order == nil && limit > 0 && info.NumAckPending >= limit && info.NumPending > 0 &&
		info.Delivered.Stream == s.deliveredAtPoll && len(s.retries.bySequence) > 0 && s.demand.Limit > len(s.pending)
}

func (s *session) attach(c *natsconn.Conn) error {
	// The room beyond the window is for what a pull still brings after it was taken for lost.
	s.inbox, s.messages = c.NewInbox()+".", make(chan *natsgo.Msg, 2*s.source.rules.LargestWindow()+16)
	sub, err := c.ChanSubscribe(s.inbox+"*", s.messages)
	if err == nil {
		s.conn, s.sub = c, sub
		s.stopDenials = c.OnDenied(func(subject string) { s.noteDenial(c, subject) })
	}
	return err
}

func (s *session) detach() {
	if s.conn != nil {
		_ = s.sub.Unsubscribe() // fails only on a closed connection
		s.stopDenials()
		s.conn = nil
		s.pull.end()
		s.pull.roundTrip, s.pull.byteLimit = 0, 0
	}
}

// shutDown ends the session so that the next need neither repeat work nor wait out ack_wait.
func (s *session) shutDown(ctx context.Context) {
	if s.order != nil {
		s.giveBackHeld()
	}
	s.applyCommands()
	for s.conn == nil || !s.conn.Alive() {
		if s.empty() {
			return
		}
		s.refresh()
		select {
		case poll := <-s.polled:
			if s.onPoll(poll) != nil {
				return
			}
		case <-ctx.Done():
			return
		}
	}
	// Unsubscribe first, or an open pull would bring straight back what is nacked.
	c := s.conn
	s.detach()
	for range len(s.messages) {
		if msg := <-s.messages; msg.Reply != "" {
			ackHandle{reply: msg.Reply}.send(c, nak)
			if meta, err := msg.Metadata(); err == nil {
				at := natsconn.PositionOf(meta)
				s.noteDelivery(meta, at, &s.retries)
				if _, pending := s.pending[at.Sequence]; !pending {
					s.noteWaiting(at, time.Now(), nil)
				}
			}
		}
	}
	s.nakAll(ctx, c)
}
