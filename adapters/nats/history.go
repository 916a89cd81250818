package nats

import (
	"maps"
	"slices"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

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
	redeliveryGrace = 3 * watchInterval
)

// history is what a session remembers of the messages that it no longer holds.
// It tells which of them are finished, and which the stream removed too soon.
type history struct {
	// runs are ranges in which every message came to this session. Those that are neither held nor waiting are finished.
	runs []finishedRange
	// runOpen means that no delivery has gone elsewhere since the end of the last run.
	runOpen bool
	// lastDelivery is the consumer sequence of the last delivery, and gaps counts the times that it jumped.
	lastDelivery, gaps uint64
	// newAbove is a stream sequence up to which a delivery is not its message's first.
	newAbove uint64
	firstNew uint64
	// gapsAtNew is the count of gaps at the last first delivery.
	gapsAtNew uint64
	// passedOver has the sequences between two first deliveries, if no delivery went elsewhere in between.
	passedOver []sequenceGap

	waiting   map[uint64]waitingRetry
	copyBytes int
	// lost counts the waiting retries that the stream removed, and of which there was no copy.
	lost uint64

	// finishedBefore is what was finished before the session began, up to the sequence finishedThrough.
	finishedBefore  []finishedRange
	finishedThrough uint64
}

// sequenceGap is the stream sequences above after, up to and including through.
type sequenceGap struct{ after, through uint64 }

// waitingRetry is a message that the session gave back with a delay.
type waitingRetry struct {
	at    position
	due   time.Time
	state retryState
	// gaps is the history's count when the message was given back.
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

func newHistory(consumer *jetstream.ConsumerInfo, finished []finishedRange) history {
	h := history{
		lastDelivery: consumer.Delivered.Consumer, newAbove: consumer.Delivered.Stream,
		waiting: map[uint64]waitingRetry{}, finishedBefore: finished,
	}
	for _, r := range finished {
		h.finishedThrough = max(h.finishedThrough, r.Through)
	}
	return h
}

func (h *history) wasFinished(at position) bool {
	return at.sequence <= h.finishedThrough && slices.ContainsFunc(h.finishedBefore, func(r finishedRange) bool { return r.has(at) })
}

// noteDelivery must see every delivery, in order.
func (h *history) noteDelivery(meta *natsgo.MsgMetadata, at position) {
	if meta.Sequence.Consumer != h.lastDelivery+1 {
		h.gaps++
		h.runOpen = false
	}
	h.lastDelivery = meta.Sequence.Consumer
	if meta.NumDelivered > 1 || at.sequence <= h.newAbove {
		h.noteRedelivery(at, meta.NumDelivered == 1)
		return
	}
	if at.sequence > h.newAbove+1 && h.firstNew != 0 && h.gaps == h.gapsAtNew && len(h.passedOver) < maxRanges {
		h.passedOver = append(h.passedOver, sequenceGap{h.newAbove, at.sequence - 1})
	}
	if h.newAbove, h.gapsAtNew = at.sequence, h.gaps; h.firstNew == 0 {
		h.firstNew = at.sequence
	}
	if h.runOpen {
		last := &h.runs[len(h.runs)-1]
		last.Through, last.Stored = at.sequence, at.stored
	} else if len(h.runs) < maxRanges {
		h.runs, h.runOpen = append(h.runs, finishedRange{at.sequence, at.sequence, at.stored}), true
	}
}

func (h *history) noteRedelivery(at position, countedAsFirst bool) {
	if countedAsFirst {
		h.runOpen = false // the server has gone back, so the run's end no longer follows from its start
	}
	if _, known := h.waiting[at.sequence]; known {
		h.forget(at.sequence)
	} else if len(h.runs) < maxRanges && !slices.ContainsFunc(h.runs, func(r finishedRange) bool { return r.has(at) }) {
		h.runs = slices.Insert(h.runs, 0, finishedRange{at.sequence, at.sequence, at.stored})
	}
}

// noteWaiting must see every message that stops being held without an ack. msg may be nil.
func (h *history) noteWaiting(at position, due time.Time, msg *natsgo.Msg) {
	h.forget(at.sequence)
	if len(h.waiting) >= maxWaiting {
		h.dropRuns() // the message would count as finished
		return
	}
	retry := waitingRetry{at: at, due: due, gaps: h.gaps}
	if msg != nil && h.copyBytes+msg.Size()+copyOverhead <= maxCopyBytes {
		retry.msg = msg
		h.copyBytes += msg.Size() + copyOverhead
	}
	h.waiting[at.sequence] = retry
}

func (h *history) dropRuns() { h.runs, h.runOpen = nil, false }

func (h *history) forget(sequence uint64) {
	if msg := h.waiting[sequence].msg; msg != nil {
		h.copyBytes -= msg.Size() + copyOverhead
	}
	delete(h.waiting, sequence)
}

// giveUp keeps a waiting message from counting as finished, and otherwise stops following it.
func (h *history) giveUp(retry waitingRetry) {
	h.forget(retry.at.sequence)
	h.waiting[retry.at.sequence] = waitingRetry{at: retry.at, state: retryUnknown}
}

// answer serves one of the tracker's requests.
func (s *session) answer(request sessionRequest) {
	var toLookUp []uint64
	if !s.replacedBy(request.now.consumer) {
		s.seen = request.now
		toLookUp = s.reviewWaiting(request.removed)
		s.source.tracker.publish(s.report())
	}
	request.answer <- toLookUp
}

// reviewWaiting finds the waiting retries that the stream has removed. It returns
// those that may be gone from the middle of the stream, which only a lookup can show.
func (s *session) reviewWaiting(removed []uint64) (toLookUp []uint64) {
	now, stream, consumer := time.Now(), s.seen.stream, s.seen.consumer
	allCameHere := consumer.Delivered.Consumer <= s.lastDelivery+uint64(len(s.messages))
	expected := 0
	for _, retry := range s.waiting {
		if retry.state == retryInStream {
			expected++
		}
	}
	for sequence, retry := range s.waiting {
		// Nobody else can have acked a message that was not due, or that could only have come here.
		unacked := now.Before(retry.due) || allCameHere && retry.gaps == s.gaps
		gone := sequence <= s.seen.removedThrough() || slices.Contains(removed, sequence)
		switch {
		case retry.state == retryUnknown && sequence <= safeFloor(consumer):
			s.forget(sequence)
		case retry.state != retryInStream:
		case gone && retry.msg != nil && (unacked || stream.Config.Retention == jetstream.LimitsPolicy):
			retry.state = retryRemoved
			s.waiting[sequence] = retry
		case gone && unacked:
			s.lost++
			s.giveUp(retry)
		case gone, !unacked && now.Sub(retry.due) > redeliveryGrace:
			s.giveUp(retry)
		case stream.State.NumDeleted > 0 && len(toLookUp) < maxLookups && (expected > consumer.NumAckPending || now.After(retry.due)):
			toLookUp = append(toLookUp, sequence)
		}
	}
	s.rescue()
	return toLookUp
}

// rescue hands the engine the copies of retries that the stream has removed, as
// far as the window has room. They have expired, so one that fails again is parked.
func (s *session) rescue() {
	now := time.Now()
	s.rescuing = false
	for sequence, retry := range s.waiting {
		if retry.state != retryRemoved {
			continue
		}
		if s.rescuing = len(s.held) >= s.demand.Limit || s.bytes >= broker.WindowBytes; s.rescuing {
			return
		}
		s.forget(sequence)
		s.hold(receipt{at: retry.at}, retry.msg, now)
		d := s.origin.delivery(retry.msg, retry.at)
		d.ProgressKey, d.Redelivered, d.Expires = d.Identity, true, now
		s.Deliver(d)
	}
}

// report also forgets the runs that the consumer's ack floor has passed, and the sequences that the checkpoint has.
func (s *session) report() sessionReport {
	if saved := s.source.tracker.current.Load(); saved != nil {
		s.passedOver = slices.DeleteFunc(s.passedOver, func(g sequenceGap) bool { return g.through <= saved.Discards.Passed })
	}
	report := sessionReport{
		streamCreated: s.bound.stream.Created, consumerCreated: s.seen.consumer.Created, filters: orEverySubject(filtersOf(&s.consumer)),
		firstNew: s.firstNew, passedOver: slices.Clone(s.passedOver), lost: s.lost,
	}
	s.lost = 0
	floor := safeFloor(s.seen.consumer)
	if len(s.runs) > 0 && s.runs[len(s.runs)-1].Through <= floor {
		s.runOpen = false
	}
	s.runs = slices.DeleteFunc(s.runs, func(r finishedRange) bool { return r.Through <= floor })
	unfinished := s.unfinished()
	for _, run := range s.runs {
		report.finished = append(report.finished, run.without(unfinished)...)
	}
	for _, sequence := range unfinished {
		if s.isLastCopy(sequence) {
			report.lastCopies++
		}
	}
	return report
}

func (s *session) unfinished() []uint64 {
	sequences := slices.AppendSeq(slices.Collect(maps.Keys(s.held)), maps.Keys(s.waiting))
	slices.Sort(sequences)
	return sequences
}

func (s *session) isLastCopy(sequence uint64) bool {
	if _, held := s.held[sequence]; held {
		return sequence <= s.seen.removedThrough()
	}
	return s.waiting[sequence].state == retryRemoved
}

// lastReport says what becomes of the unfinished messages when the session ends.
func (s *session) lastReport() sessionReport {
	report := s.report()
	report.lost, report.lastCopies = report.lost+report.lastCopies, 0
	deliveries := max(s.lastDelivery, s.seen.consumer.Delivered.Consumer)
	for _, sequence := range s.unfinished() {
		retry, waits := s.waiting[sequence]
		elsewhere := retry.state == retryUnknown || waits && retry.gaps != s.gaps && time.Now().After(retry.due)
		if elsewhere || s.isLastCopy(sequence) {
			continue
		}
		var due time.Time
		if waits {
			due = s.seen.stream.TimeStamp.Add(retry.due.Sub(s.seen.askedAt)).Add(-time.Second).Truncate(time.Second)
		}
		if n := len(report.returned); n > 0 && report.returned[n-1].Through == sequence-1 && report.returned[n-1].Due.Equal(due) {
			report.returned[n-1].Through = sequence
		} else {
			report.returned = append(report.returned, returnedRange{From: sequence, Through: sequence, Due: due, Deliveries: deliveries})
		}
	}
	return report
}
