package nats

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
)

// watchInterval is how often the consumer is looked at while all is well.
const watchInterval = 2 * time.Second

var errReplaced = errors.New("the consumer or its stream was replaced")

// session outlives connections, because a JetStream delivery can be acked from
// any. It ends only when the consumer is gone.
//
// Two goroutines serve it. watch does everything that waits for the server, so
// that serve, which owns the fields below the line, can always keep held
// deliveries alive.
type session struct {
	*broker.SessionQueue
	source  *Source
	bound   *snapshot
	origin  origin
	sighted chan sighting
	recheck chan struct{}

	// ----
	conn     *conn // nil while there is none
	sub      *natsgo.Subscription
	inbox    string
	messages chan *natsgo.Msg
	consumer jetstream.ConsumerConfig
	// shaken means that acks may have been lost since the consumer was last seen.
	shaken bool
	down   bool

	demand broker.Demand
	// batch is what received has yet to pass on.
	batch []*broker.Delivery
	pull  pull
	*holdings
	history
	// seen is the latest snapshot of the session's consumer and its stream.
	seen *snapshot
	// rescuing means that copies of removed retries wait for room in the window.
	rescuing bool
}

// sighting is one look at the consumer.
type sighting struct {
	conn *conn
	info *jetstream.ConsumerInfo
	err  error
}

func startSession(source *Source, b *snapshot) *session {
	var finished []finishedRange
	if saved := source.tracker.current.Load(); saved != nil && source.conf.Consumer == "" && saved.isOfStream(b.stream) {
		earlier, _ := source.tracker.lastReport()
		finished = finishedUnder(b.filters(), safeFloor(b.consumer), saved, earlier)
	}
	s := &session{
		SessionQueue: broker.NewSessionQueue(), source: source, bound: b, origin: newOrigin(b.stream),
		sighted: make(chan sighting), recheck: make(chan struct{}, 1),
		consumer: b.consumer.Config, holdings: newHoldings(source.rules.InFlight), history: newHistory(b.consumer, finished), seen: b,
	}
	source.tracker.sessionStarts()
	s.Serve(func() error {
		defer func() { source.tracker.sessionEnds(s.lastReport()) }()
		ctx, stop := context.WithCancel(context.Background())
		var watcher sync.WaitGroup
		watcher.Go(func() { s.watch(ctx) })
		defer watcher.Wait()
		defer stop()
		defer s.detach()
		if err := s.saw(sighting{conn: b.conn, info: b.consumer}); err != nil {
			return err
		}
		return s.serve()
	})
	return s
}

func (s *session) watch(ctx context.Context) {
	for wait := watchInterval; ; {
		select {
		case <-time.After(wait):
		case <-s.recheck:
		case <-ctx.Done():
			return
		}
		var seen sighting
		seen.err = s.source.broker.api(ctx, func(ctx context.Context, c *conn) error {
			consumer, err := c.js.Consumer(ctx, s.bound.consumer.Stream, s.bound.consumer.Name)
			if err == nil && s.source.upkeep != nil {
				err = s.source.upkeep(ctx, c)
			}
			if err == nil {
				seen.conn, seen.info = c, consumer.CachedInfo()
			}
			return err
		})
		if wait = watchInterval; seen.err != nil {
			wait /= 8
		}
		select {
		case s.sighted <- seen:
		case <-ctx.Done():
			return
		}
	}
}

// shake asks for a look at the consumer, after a sign that something is wrong.
func (s *session) shake() {
	s.shaken = true
	select {
	case s.recheck <- struct{}{}:
	default:
	}
}

func (s *session) serve() error {
	tick := time.NewTicker(min(s.ackWait()/4, 500*time.Millisecond))
	defer tick.Stop()
	for {
		var lost <-chan struct{}
		if s.conn != nil {
			lost = s.conn.life.Done()
		}
		var err error
		idle := false
		select {
		case msg := <-s.messages:
			err = s.received(msg)
		case <-s.Commands():
		case now := <-tick.C:
			idle = true
			s.keepAlive(s.conn, now, s.ackWait()/4)
			if s.pull.overdue(now) {
				s.pull.end()
				s.shake()
			}
		case seen := <-s.sighted:
			err = s.saw(seen)
		case request := <-s.source.tracker.requests:
			s.answer(request)
		case <-lost:
			s.detach()
			s.interrupt(errLost)
			s.shake()
		case ctx := <-s.Closing():
			s.giveBack(ctx)
			return nil
		}
		if err != nil {
			return err
		}
		s.obey()
		if s.rescuing && idle {
			s.rescue()
		}
		s.fetch(idle)
		if s.demand.Stop && !s.pull.open {
			s.Report(broker.Exhausted{})
		}
	}
}

// ackWait is the shortest time for which the server waits for an ack.
func (s *session) ackWait() time.Duration {
	wait := s.consumer.AckWait
	for _, backoff := range s.consumer.BackOff {
		wait = min(wait, backoff)
	}
	return max(wait, 40*time.Millisecond)
}

func (s *session) obey() {
	var settlements []broker.Settlement
	s.demand, settlements = s.TakeCommands()
	for _, settlement := range settlements {
		if d := s.held[settlement.Tag].delivery; settlement.Action == broker.NakWithDelay && d != nil && d.DeliveriesLeft < 1 {
			s.Deliver(new(*d)) // the server would not bring it back, which the engine must know
			continue
		}
		if settlement.Action != broker.Ack {
			s.noteRetry(settlement)
		}
		s.settle(s.conn, settlement)
	}
}

// noteRetry keeps a copy of a message that is given back, if its stream may remove it before it is due.
func (s *session) noteRetry(settlement broker.Settlement) {
	held, ok := s.held[settlement.Tag]
	if !ok {
		return
	}
	if !evicts(&s.seen.stream.Config) {
		held.msg = nil
	}
	s.noteWaiting(held.at, time.Now().Add(settlement.Delay), held.msg)
}

// replacedBy tells the session's consumer from a later one of the same name.
func (s *session) replacedBy(info *jetstream.ConsumerInfo) bool {
	return generationOf(info) != generationOf(s.bound.consumer) ||
		info.Created.After(s.bound.consumer.Created) && !closeInTime(info.Created, s.bound.consumer.Created)
}

func (s *session) interrupt(err error) {
	s.down = true
	s.Report(broker.Interrupted{Err: err})
}

func (s *session) saw(seen sighting) error {
	switch {
	case errors.Is(seen.err, jetstream.ErrConsumerNotFound), errors.Is(seen.err, jetstream.ErrStreamNotFound):
		return &broker.OutageError{Cause: broker.Missing, Err: fmt.Errorf("consumer %q: %w", s.bound.consumer.Name, seen.err)}
	case seen.err != nil:
		s.shaken = true
		s.interrupt(seen.err)
		return nil
	case s.replacedBy(seen.info):
		// Acks for the old consumer would settle the new one's messages.
		return &broker.OutageError{Cause: broker.Missing, Err: errReplaced}
	}
	if !sameSet(filtersOf(&s.consumer), filtersOf(&seen.info.Config)) {
		// The ranges say nothing about the subjects that are new.
		s.dropRuns()
	}
	s.consumer = seen.info.Config
	if seen.conn != s.conn {
		s.detach()
		if err := s.attach(seen.conn); err != nil {
			s.interrupt(err)
			return nil
		}
		s.rewind(seen.info.Delivered.Stream)
		s.newAbove, s.runOpen = max(s.newAbove, seen.info.Delivered.Stream), false
		s.shaken = true
	}
	if s.shaken {
		s.shaken = false
		s.ackAgain(s.conn)
	}
	switch {
	case seen.info.Paused:
		s.interrupt(&broker.OutageError{Cause: broker.Blocked, Err: fmt.Errorf("consumer %q is paused on the server", seen.info.Name)})
	case s.down:
		s.down = false
		s.Report(broker.Recovered{})
	}
	return nil
}

func (s *session) attach(c *conn) error {
	// The room beyond the window is for what a pull still brings after it was given up on.
	s.inbox, s.messages = c.NewInbox()+".", make(chan *natsgo.Msg, 2*s.source.rules.InFlight+16)
	sub, err := c.ChanSubscribe(s.inbox+"*", s.messages)
	if err == nil {
		s.conn, s.sub = c, sub
	}
	return err
}

func (s *session) detach() {
	if s.conn != nil {
		_ = s.sub.Unsubscribe() // fails only on a closed connection
		s.conn = nil
		s.pull.end()
	}
}

// received takes in msg and whatever else has arrived.
func (s *session) received(msg *natsgo.Msg) error {
	now := time.Now()
	defer s.deliverBatch()
	for more := len(s.messages); ; more-- {
		d, err := s.delivery(msg, now)
		if err != nil {
			return err
		}
		if d != nil {
			s.batch = append(s.batch, d)
		}
		if more == 0 {
			return nil
		}
		msg = <-s.messages
	}
}

func (s *session) deliverBatch() {
	s.Deliver(s.batch...)
	clear(s.batch)
	s.batch = s.batch[:0]
}

// delivery returns nil for anything but a message that the engine has yet to see.
func (s *session) delivery(msg *natsgo.Msg, now time.Time) (*broker.Delivery, error) {
	// Only the reply subject tells a status from a message: a stored message may have a Status header too.
	if msg.Reply == "" {
		s.status(msg)
		return nil, nil
	}
	meta, err := msg.Metadata()
	if err != nil {
		return nil, fmt.Errorf("reading the position of a delivery: %w", err)
	}
	s.pull.count(msg.Size(), now)
	at := position{meta.Sequence.Stream, meta.Timestamp.UnixNano()}
	s.noteDelivery(meta, at)
	// Another replica may have widened the filter, and the ranges say nothing about the subjects that are new.
	if s.wasFinished(at) && anyCovers(s.bound.filters(), msg.Subject) {
		s.ack(s.conn, receipt{at, msg.Reply})
		return nil, nil
	}
	again := meta.NumDelivered > 1 || at.sequence <= s.highest
	fresh, err := s.admit(s.conn, at, msg, now)
	if err != nil {
		s.dropRuns() // they have this message, which is neither held nor finished
		return nil, err
	}
	held, isHeld := s.held[at.sequence]
	if !isHeld || !fresh && held.delivery == nil {
		return nil, nil
	}
	left := s.consumer.MaxDeliver - int(meta.NumDelivered)
	if !fresh {
		held.delivery.DeliveriesLeft, held.delivery.Redelivered = left, true
		s.deliverBatch() // it may have the first delivery
		s.Report(broker.DeliveredAgain{Tag: at.sequence, DeliveriesLeft: left})
		return nil, nil
	}
	d := s.origin.delivery(msg, at)
	d.ProgressKey, d.Redelivered = d.Identity, again
	d.Expires = expiry(s.seen.stream, s.seen.askedAt, meta.Timestamp, msg.Header)
	if s.consumer.MaxDeliver > 0 {
		d.Limited, d.DeliveriesLeft = true, left
	}
	if d.Failure != nil {
		err := s.origin.salvage(s.conn, d)
		s.keepAlive(s.conn, time.Now(), s.ackWait()/4)
		if err != nil && meta.NumDelivered < salvageTries && (!d.Limited || left > 1) {
			s.release(at.sequence) // it comes again after ack_wait
			s.noteWaiting(at, now.Add(s.ackWait()), nil)
			return nil, nil
		}
	}
	if d.Limited {
		held.delivery = new(*d)
		s.held[at.sequence] = held
	}
	return d, nil
}

// giveBack ends the session so that the next need neither repeat work nor wait out ack_wait.
func (s *session) giveBack(ctx context.Context) {
	s.obey()
	for s.conn == nil || !s.conn.Alive() {
		if s.empty() {
			return
		}
		s.shake()
		select {
		case seen := <-s.sighted:
			if s.saw(seen) != nil {
				return
			}
		case <-ctx.Done():
			return
		}
	}
	// Unsubscribe first, or an open pull would bring straight back what is given back.
	c := s.conn
	s.detach()
	for range len(s.messages) {
		if msg := <-s.messages; msg.Reply != "" {
			receipt{reply: msg.Reply}.send(c, nak)
			if meta, err := msg.Metadata(); err == nil {
				at := position{meta.Sequence.Stream, meta.Timestamp.UnixNano()}
				s.noteDelivery(meta, at)
				if _, held := s.held[at.sequence]; !held {
					s.noteWaiting(at, time.Now(), nil)
				}
			}
		}
	}
	s.nakAll(ctx, c)
}
