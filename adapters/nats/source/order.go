package source

import (
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// A consumer delivers new messages in order, and numbers its deliveries. So a session that knows all the
// unacked messages, and then gets every delivery, passes over none. It does not know them when it starts,
// or after a gap in the numbers. It then passes nothing on until it has recalled them all (recall.go).

const (
	// maxHeldBytes bounds the messages that wait for their turn. It has room for all that an earlier owner's window can have held.
	maxHeldBytes = broker.WindowBytes + 2*pullBytes
	// maxLeaseSequences bounds the sequences that the lease lists.
	maxLeaseSequences = 4096
	// lingerAfter is how long a delivery must be unsettled for pulls to stop waiting for its room.
	lingerAfter = 50 * time.Millisecond
)

// orderState is what an ordered session knows of its consumer's unacked messages.
type orderState uint8

const (
	// unackedUnknown means that they must be recalled.
	unackedUnknown orderState = iota
	recalling
	// unackedKnown means that each is with the route or in the queue.
	unackedKnown
	// unackedInDoubt is unackedKnown after a sign that deliveries were missed. A look at the consumer decides.
	unackedInDoubt
)

// order is the part of a session that only an ordered route has.
type order struct {
	state orderState
	// lastDelivery is the consumer sequence of the last delivery, and highest the highest stream sequence that has been delivered.
	lastDelivery, highest uint64
	// queue has the unacked sequences that the route has yet to get, in ascending order once they are known.
	queue []uint64
	// held has the messages of the queue that there is room for. The others are asked for again when their turn comes.
	held      map[uint64]received
	heldBytes int
	// progressAt is when the held messages last got a progress ack.
	progressAt time.Time
	// askedThrough is the last sequence of the queue that has been asked for again.
	askedThrough uint64
	// ackPrefix is the consumer's ack subject without its numbers, and lastReply the ack subject of the last delivery.
	ackPrefix, lastReply string
	recall               recall

	// lastLook is the consumer as the session last saw it while it waited to recall, and nextLookAt when it may look again.
	lastLook   *jetstream.ConsumerInfo
	nextLookAt time.Time
	// crowdedLooks counts the looks in a row that showed other clients.
	crowdedLooks int
	// obstacle says why the route holds.
	obstacle error
	// lastPoll is the consumer as it was last polled.
	lastPoll *jetstream.ConsumerInfo

	// lingering counts the deliveries that have been with the route for long. It is counted again when recount fires.
	lingering int
	recount   <-chan time.Time
	// leaseLost is closed when another replica has the lease.
	leaseLost chan struct{}
}

func newOrder(consumer *jetstream.ConsumerInfo) *order {
	return &order{
		held: map[uint64]received{}, leaseLost: make(chan struct{}), lastPoll: consumer,
		ackPrefix: "$JS.ACK." + consumer.Stream + "." + consumer.Name,
	}
}

func (o *order) knowsUnacked() bool { return o.state == unackedKnown || o.state == unackedInDoubt }

// doubt is for a sign that deliveries were missed. o is nil if the route is not ordered.
func (o *order) doubt() {
	if o != nil && o.state == unackedKnown {
		o.state = unackedInDoubt
	}
}

func (o *order) take(sequence uint64) (received, bool) {
	m, ok := o.held[sequence]
	if ok {
		o.heldBytes -= m.msg.Size()
		delete(o.held, sequence)
	}
	return m, ok
}

// receiveInOrder passes a delivery on if no unacked message before it is missing.
func (s *session) receiveInOrder(m received, now time.Time) error {
	o, sequence := s.order, m.meta.Sequence.Stream
	serverKeepsOrder := deliversOneAtATime(&s.consumer) && o.knowsUnacked() && len(o.queue) == 0
	if m.meta.Sequence.Consumer != o.lastDelivery+1 && !serverKeepsOrder {
		s.forgetUnacked()
	}
	isNew := sequence > o.highest
	o.lastDelivery, o.highest, o.lastReply = m.meta.Sequence.Consumer, max(o.highest, sequence), m.msg.Reply
	_, withRoute := s.pending[sequence]
	if o.state == recalling && o.recall.note(sequence, isNew) && !withRoute {
		o.queue = append(o.queue, sequence)
	}
	switch {
	case withRoute, o.knowsUnacked() && len(o.queue) == 0:
		return s.passOn(m, now, nil)
	case o.state == unackedUnknown:
		s.drop(m)
		return nil
	case o.knowsUnacked() && isNew:
		o.queue = append(o.queue, sequence)
	}
	s.hold(m)
	return nil
}

// maxHeld is how many messages may wait for their turn.
func (s *session) maxHeld() int { return s.source.rules.InFlight + 16 }

// hold keeps a message until its turn, if there is room. There is always room for the next.
func (s *session) hold(m received) {
	o, sequence := s.order, m.meta.Sequence.Stream
	o.take(sequence)
	keep := len(o.held) < s.maxHeld() && o.heldBytes < maxHeldBytes
	if o.knowsUnacked() {
		place, queued := slices.BinarySearch(o.queue, sequence)
		keep = queued && (place == 0 || keep && place < s.maxHeld())
	}
	if !keep {
		s.drop(m)
		return
	}
	o.held[sequence] = m
	o.heldBytes += m.msg.Size()
}

// drop leaves a delivery to come again. If the server would not deliver it again, it is parked.
func (s *session) drop(m received) {
	if limit := s.consumer.MaxDeliver; limit <= 0 || int(m.meta.NumDelivered) < limit {
		return
	}
	o := s.order
	if place, queued := slices.BinarySearch(o.queue, m.meta.Sequence.Stream); queued && o.knowsUnacked() {
		o.queue = slices.Delete(o.queue, place, place+1)
	}
	failure := message.NewFailure(message.DeliveryLimit, "it reached the consumer's max_deliver while earlier messages were missing")
	_ = s.passOn(m, time.Now(), failure) // the error is for a message that is with the route already
}

// forgetUnacked makes the session recall the unacked messages before it passes on another.
func (s *session) forgetUnacked() {
	o := s.order
	held := o.held
	o.state, o.queue, o.held, o.heldBytes, o.askedThrough = unackedUnknown, nil, map[uint64]received{}, 0, 0
	o.recall.found = nil
	for _, m := range held {
		s.drop(m)
	}
}

// giveBackHeld lets the next session have the waiting messages at once, even if its route is not ordered.
func (s *session) giveBackHeld() {
	for _, m := range s.order.held {
		if s.consumer.MaxDeliver <= 0 {
			ackHandle{reply: m.msg.Reply}.send(s.conn, nak)
		}
	}
	s.forgetUnacked()
}

// advanceOrder does what comes next on an ordered route: it recalls, works off the queue, or fetches new messages.
func (s *session) advanceOrder(idle bool) error {
	o := s.order
	defer s.deliverBatch()
	switch {
	case s.demand.Stop && (o.state == recalling || len(o.queue) > 0):
		s.giveBackHeld()
	case o.state == recalling && (s.conn == nil || s.denied.Load() != nil):
		s.forgetUnacked()
	case o.state == recalling && o.recall.missing == 0:
		s.finishRecall()
	}
	if len(o.recall.unsent) > 0 {
		s.applyCommands() // the recall may have ended
	}
	if s.source.lease.mayBeLost() {
		return nil
	}
	if err := s.passOnQueue(); err != nil {
		return err
	}
	switch {
	case !s.canPull():
	case o.state == recalling:
		s.continueRecall()
	case s.demand.Limit == 0:
	case o.state != unackedKnown:
		s.startRecall()
		if o.state == unackedKnown {
			s.fetch(idle)
		}
	case len(o.queue) == 0:
		s.fetch(idle)
	case s.room() > 0:
		s.fetchQueue()
	}
	return nil
}

// passOnQueue gives the route the first messages of the queue, as far as they are here and the window has room.
func (s *session) passOnQueue() error {
	o, now := s.order, time.Now()
	for o.knowsUnacked() && len(o.queue) > 0 && s.room() > 0 {
		m, here := o.take(o.queue[0])
		if !here && o.queue[0] > s.latest.removedThrough() {
			break
		}
		o.queue = o.queue[1:]
		if len(o.queue) == 0 {
			o.queue = nil // it may have been large
		}
		if !here {
			continue
		}
		if err := s.passOn(m, now, nil); err != nil {
			return err
		}
	}
	return nil
}

// fetchQueue asks again for the first messages of the queue, which there was no room for.
func (s *session) fetchQueue() {
	o := s.order
	next := o.queue[:min(len(o.queue), s.maxHeld())]
	wanted := slices.DeleteFunc(slices.Clone(next), func(sequence uint64) bool { return o.held[sequence].msg != nil })
	switch {
	case next[0] > o.askedThrough:
		o.askedThrough = next[len(next)-1]
		if s.nakAndWait(wanted) != nil {
			s.forgetUnacked()
			return
		}
	case s.pull.foundNothing:
		s.forgetUnacked() // it was acked elsewhere or removed, or the server has forgotten the nak
		return
	}
	s.openPull(len(wanted), pullExpiry)
}

// reviewOrder looks for signs that deliveries were missed, which no gap shows while the consumer is at its max_ack_pending.
func (s *session) reviewOrder(info *jetstream.ConsumerInfo) {
	o := s.order
	before := o.lastPoll
	o.lastPoll = info
	// The deliveries that the poll before this one counted have had time to arrive.
	wentElsewhere := before.Delivered.Consumer > o.lastDelivery && info.Delivered.Consumer > o.lastDelivery || info.NumWaiting > 1
	newLeader := before.Cluster != nil && info.Cluster != nil && before.Cluster.Leader != info.Cluster.Leader
	if newLeader || wentElsewhere && !deliversOneAtATime(&info.Config) {
		o.doubt()
	}
}

// tendOrder keeps the ack timers of the waiting messages from running out, and notes for the lease what a recall would have to search for.
func (s *session) tendOrder(now time.Time) {
	o := s.order
	if now.Sub(o.progressAt) >= s.ackWait()/4 {
		o.progressAt = now
		for _, m := range o.held {
			ackHandle{reply: m.msg.Reply}.send(s.conn, inProgress)
		}
	}
	if !o.knowsUnacked() {
		return
	}
	unacked := slices.AppendSeq(slices.Clone(o.queue[:min(len(o.queue), maxLeaseSequences)]), maps.Keys(s.pending))
	unacked = slices.DeleteFunc(unacked, func(sequence uint64) bool { return sequence+firstSearch/2 > o.highest })
	slices.Sort(unacked)
	s.source.lease.unacked.Store(new(unacked[:min(len(unacked), maxLeaseSequences)]))
}

// movingWindow is the part of the window that is not taken by deliveries that linger, such as those of a stuck or a hot key.
func (s *session) movingWindow() int {
	o := s.order
	if o == nil {
		return s.demand.Messages()
	}
	switch {
	case s.room() >= s.demand.Limit/4:
		o.lingering = 0
	case o.recount == nil && o.lingering != len(s.pending):
		o.recount = time.After(lingerAfter)
	}
	return s.demand.Limit - o.lingering
}

func (s *session) countLingering(now time.Time) {
	o := s.order
	o.lingering, o.recount = 0, nil
	for _, pending := range s.pending {
		if now.Sub(pending.arrivedAt) >= lingerAfter {
			o.lingering++
		}
	}
}

// noteMissed is for a delivery that was neither passed on nor held, and that comes again after ack_wait at the latest.
func (s *session) noteMissed(at natsconn.Position, now time.Time) {
	s.noteWaiting(at, now.Add(s.ackWait()), nil)
	if s.order != nil {
		s.forgetUnacked()
	}
}
