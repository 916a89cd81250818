package source

import (
	"slices"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
)

const (
	// maxWaiting bounds how many waiting retries a session keeps track of, and maxCopyBytes the copies that it keeps of them.
	maxWaiting   = 1 << 16
	maxCopyBytes = broker.WindowBytes
	// copyOverhead stands for the memory that a copy takes besides its bytes.
	copyOverhead = 512
	// maxLookups bounds how many messages one check looks up in the stream.
	maxLookups = 64
	// redeliveryGrace is how long a retry may be overdue before another replica is taken to have got it.
	redeliveryGrace = 3 * pollInterval
)

// waitingRetries has the messages that a session has nacked and not received again,
// so that the session notices when the stream removes one before its retry.
type waitingRetries struct {
	bySequence map[uint64]waitingRetry
	copyBytes  int
	// lost counts the waiting retries that the stream removed, and of which there was no copy.
	lost uint64
}

// waitingRetry is a message that the session nacked with a delay.
type waitingRetry struct {
	at    natsconn.Position
	due   time.Time
	state retryState
	// gaps is the delivery log's count when the message was nacked.
	gaps uint64
	// msg is a copy, kept if the stream can evict the message and there is room.
	msg *natsgo.Msg
}

type retryState uint8

const (
	retryInStream retryState = iota
	// retryRemoved means that the stream has removed the message, and its copy waits for room in the window.
	retryRemoved
	// retryUnknown means that another replica may have got the message.
	retryUnknown
)

// add reports false if there are too many retries to track another. It drops the copy if there is no room for that.
func (w *waitingRetries) add(retry waitingRetry) bool {
	w.forget(retry.at.Sequence)
	if len(w.bySequence) >= maxWaiting {
		return false
	}
	if w.copyBytes+retry.copySize() > maxCopyBytes {
		retry.msg = nil
	}
	w.copyBytes += retry.copySize()
	w.bySequence[retry.at.Sequence] = retry
	return true
}

func (r waitingRetry) copySize() int {
	if r.msg == nil {
		return 0
	}
	return r.msg.Size() + copyOverhead
}

func (w *waitingRetries) forget(sequence uint64) {
	w.copyBytes -= w.bySequence[sequence].copySize()
	delete(w.bySequence, sequence)
}

// markUnknown stops watching a waiting message, but still keeps it from counting as finished.
func (w *waitingRetries) markUnknown(retry waitingRetry) {
	w.forget(retry.at.Sequence)
	w.bySequence[retry.at.Sequence] = waitingRetry{at: retry.at, state: retryUnknown}
}

// noteRetry keeps a copy of a message that is nacked, if its stream may remove it before it is due.
func (s *session) noteRetry(settlement broker.Settlement) {
	pending, ok := s.pending[settlement.Tag]
	if !ok {
		return
	}
	if !natsconn.MayEvict(&s.latest.stream.Config) {
		pending.msg = nil
	}
	s.noteWaiting(pending.at, time.Now().Add(settlement.Delay), pending.msg)
}

// noteWaiting must be called for every message that stops being pending without an ack. msg may be nil.
func (s *session) noteWaiting(at natsconn.Position, due time.Time, msg *natsgo.Msg) {
	if !s.retries.add(waitingRetry{at: at, due: due, gaps: s.gaps, msg: msg}) {
		s.dropRanges() // the message would count as finished
	}
}

// reviewWaiting finds the waiting retries that the stream has removed. It returns
// those that may be gone from the middle of the stream, which only a lookup can show.
func (s *session) reviewWaiting(removed []uint64) (toLookUp []uint64) {
	now, stream, consumer := time.Now(), s.latest.stream, s.latest.consumer
	allCameHere := consumer.Delivered.Consumer <= s.lastDelivery+uint64(len(s.messages))
	expected := 0
	for _, retry := range s.retries.bySequence {
		if retry.state == retryInStream {
			expected++
		}
	}
	for sequence, retry := range s.retries.bySequence {
		// Nobody else can have acked a message that was not due, or that could only have come here.
		unacked := now.Before(retry.due) || allCameHere && retry.gaps == s.gaps
		gone := sequence <= s.latest.removedThrough() || slices.Contains(removed, sequence)
		switch {
		case retry.state == retryUnknown && sequence <= natsconn.SafeFloor(consumer):
			s.retries.forget(sequence)
		case retry.state != retryInStream:
		case gone && retry.msg != nil && (unacked || stream.Config.Retention == jetstream.LimitsPolicy):
			retry.state = retryRemoved
			s.retries.bySequence[sequence] = retry
		case gone && unacked:
			s.retries.lost++
			s.retries.markUnknown(retry)
		case gone, !unacked && now.Sub(retry.due) > redeliveryGrace:
			s.retries.markUnknown(retry)
		case stream.State.NumDeleted > 0 && len(toLookUp) < maxLookups && (expected > consumer.NumAckPending || now.After(retry.due)):
			toLookUp = append(toLookUp, sequence)
		}
	}
	s.deliverCopies()
	return toLookUp
}

// deliverCopies hands the route the copies of retries that the stream has removed, as
// far as the window has room. They have expired, so one that fails again is parked.
func (s *session) deliverCopies() {
	now := time.Now()
	s.copiesWaiting = false
	for sequence, retry := range s.retries.bySequence {
		if retry.state != retryRemoved {
			continue
		}
		if s.room() <= 0 {
			s.copiesWaiting = true
			return
		}
		s.retries.forget(sequence)
		s.add(ackHandle{at: retry.at}, retry.msg, now)
		d := s.origin.Delivery(retry.msg, retry.at)
		d.ProgressKey, d.Redelivered, d.Expires = d.Identity, true, now
		s.Deliver(d)
	}
}
