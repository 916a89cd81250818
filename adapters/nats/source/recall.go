package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
)

// The server says how many messages are unacked, but not which. It takes a nak for any of them from
// any client, and ignores a nak for any other sequence. So a recall reads their number, and then naks
// sequences until that many different messages have come again. Whatever comes again was unacked when
// the number was read, so acks from elsewhere can make a recall start over, but cannot make it end early.

const (
	// firstSearch and widestSearch are how many sequences are nacked in one step. The steps go down from the last delivery, and double.
	firstSearch  = 1 << 12
	widestSearch = 1 << 16
	// searchExpiry is how long a pull waits for the messages of one step.
	searchExpiry = 50 * time.Millisecond
	// recallTimeout bounds each wait for the server, during which the session does nothing else.
	recallTimeout = 2 * time.Second
	// maxFailedRecalls is how many recalls in a row may fail before the route shows a hold.
	maxFailedRecalls = 3
)

// recall is a search for all the messages that were unacked at one moment.
type recall struct {
	// start is the consumer at that moment.
	start *jetstream.ConsumerInfo
	// found has a bit for each sequence that has come since, 64 to an entry.
	found map[uint64]uint64
	// missing counts the unacked messages that have yet to come, and fresh the new ones that came meanwhile.
	missing, fresh int
	// The sequences above searchBelow have been nacked. The next step takes width more.
	searchBelow, width uint64
	// batch is the size of the next pull. It starts small, because a pull is filled up with new messages.
	batch int
	// stepIsOver means that a new message came, which the server sends only when it has none to redeliver.
	stepIsOver bool

	// unsent has the route's settlements, which wait because an acked message would never come.
	unsent []broker.Settlement
	// failures counts the recalls that failed since one last finished.
	failures int
}

func (r *recall) has(sequence uint64) bool { return r.found[sequence/64]&(1<<(sequence%64)) != 0 }

// note counts a delivery, and reports whether its message has not come before.
func (r *recall) note(sequence uint64, isNew bool) bool {
	if r.has(sequence) {
		return false
	}
	r.found[sequence/64] |= 1 << (sequence % 64)
	if isNew {
		r.fresh, r.stepIsOver = r.fresh+1, true
	} else if r.missing > 0 {
		r.missing--
	}
	return true
}

// dueSettlements returns the settlements to send now, which during a recall are none.
func (o *order) dueSettlements(latest []broker.Settlement) []broker.Settlement {
	r := &o.recall
	if o.state != recalling && len(r.unsent) == 0 {
		return latest
	}
	r.unsent = append(r.unsent, latest...)
	if o.state == recalling {
		return nil
	}
	due := r.unsent
	r.unsent = nil
	return due
}

// ackSubject returns a subject on which the consumer takes a nak for a sequence. Its delivery number need only be in range.
func (o *order) ackSubject(sequence uint64) string {
	return fmt.Sprintf("%s.1.%d.%d.0.0", o.ackPrefix, sequence, o.lastDelivery+1)
}

// learnAckPrefix takes the form of the ack subject from the last delivery. Until there is one it is the short form, which every server takes.
func (o *order) learnAckPrefix() {
	const shortForm, shortPrefix, longPrefix = 9, 4, 6
	switch tokens := strings.Split(o.lastReply, "."); {
	case len(tokens) == shortForm:
		o.ackPrefix = strings.Join(tokens[:shortPrefix], ".")
	case len(tokens) > shortForm:
		o.ackPrefix = strings.Join(tokens[:longPrefix], ".")
	}
}

// nakAndWait naks sequences, and returns when the server has acted on them and on all earlier acks.
func (s *session) nakAndWait(sequences []uint64) error {
	for _, sequence := range sequences {
		ackHandle{reply: s.order.ackSubject(sequence)}.send(s.conn, nak)
	}
	// The server takes them in order, and answers even a progress ack for no message.
	return s.conn.WithTimeout(context.Background(), recallTimeout, func(ctx context.Context) error {
		_, err := s.conn.RequestWithContext(ctx, s.order.ackSubject(math.MaxInt64/10), inProgress)
		return err
	})
}

// look returns the consumer's present state. The session has no pull open.
func (s *session) look() (info *jetstream.ConsumerInfo, err error) {
	err = s.conn.WithTimeout(context.Background(), recallTimeout, func(ctx context.Context) error {
		consumer, err := s.conn.JS.Consumer(ctx, s.initial.consumer.Stream, s.initial.consumer.Name)
		if err != nil {
			return err
		}
		info = consumer.CachedInfo()
		if s.replacedBy(info) {
			return errReplaced
		}
		return checkHasLeader(info.Cluster)
	})
	if err != nil {
		s.refresh() // the poll reports what is wrong
	}
	return info, err
}

// startRecall begins a recall, unless the consumer shows that none is needed or that others pull from it.
func (s *session) startRecall() {
	o := s.order
	if time.Now().Before(o.nextLookAt) {
		return
	}
	o.nextLookAt = time.Now().Add(quietPeriod)
	o.learnAckPrefix()
	if len(s.acked) > 0 {
		if err := s.nakAndWait(nil); err != nil {
			s.noteFailedRecall(err)
			return
		}
	}
	info, err := s.look()
	if err != nil || info.Paused {
		return
	}
	oneAtATime := deliversOneAtATime(&info.Config) && info.NumAckPending <= 1 && len(o.queue) == 0
	missedNothing := o.state == unackedInDoubt && info.NumWaiting == 0 && info.Delivered.Consumer == o.lastDelivery &&
		info.Delivered.Stream <= o.highest && info.NumAckPending <= len(s.pending)+len(o.queue)
	switch {
	case missedNothing:
		s.resumeOrder()
		return
	case !oneAtATime && !s.isAlone(info):
		return
	}
	s.forgetUnacked()
	o.state, o.lastLook, o.lastDelivery, o.highest = recalling, info, info.Delivered.Consumer, info.Delivered.Stream
	r := &o.recall
	r.start, r.found, r.missing, r.fresh = info, map[uint64]uint64{}, info.NumAckPending, 0
	r.searchBelow, r.width = info.Delivered.Stream, firstSearch
	// Where the server keeps the order, the one unacked message may rightly be another client's.
	if r.missing == 0 || oneAtATime && (info.NumWaiting > 0 || len(s.pending) > 0) {
		s.finishRecall()
		return
	}
	s.search(slices.Concat(*s.source.lease.unacked.Load(), slices.Collect(maps.Keys(s.pending)), []uint64{info.AckFloor.Stream + 1}))
	if oneAtATime && o.state == recalling {
		s.finishRecall()
	}
}

// isAlone reports whether no other client pulls, whose messages a recall would take away.
// Except at the session's start that takes two looks, because a busy client seldom has a pull waiting.
func (s *session) isAlone(info *jetstream.ConsumerInfo) bool {
	o := s.order
	before := o.lastLook
	o.lastLook = info
	switch {
	case before == nil && o.recall.start == nil:
		return info.NumWaiting == 0
	case before == nil:
		return false
	case !othersPull(before, info):
		o.crowdedLooks = 0
		return true
	}
	o.crowdedLooks++
	if o.crowdedLooks >= competitorLooks {
		s.obstruct(s.source.competitorsError())
	}
	return false
}

func (s *session) obstruct(why error) {
	s.order.obstacle = &broker.OutageError{Cause: broker.Blocked, Err: why}
	s.interrupt(s.order.obstacle)
}

// search naks the likely sequences and the next range, and pulls what that brings.
func (s *session) search(likely []uint64) {
	r := &s.order.recall
	above := min(r.searchBelow, max(r.start.AckFloor.Stream, minusOrZero(r.searchBelow, r.width)))
	for sequence := above + 1; sequence <= r.searchBelow; sequence++ {
		likely = append(likely, sequence)
	}
	slices.Sort(likely)
	r.searchBelow, r.width, r.batch, r.stepIsOver = above, min(2*r.width, widestSearch), 1, false
	if err := s.nakAndWait(slices.DeleteFunc(slices.Compact(likely), r.has)); err != nil {
		s.noteFailedRecall(err)
		return
	}
	s.pullRecalled()
}

func (r *recall) searchedAll() bool { return r.searchBelow <= r.start.AckFloor.Stream }

func (s *session) pullRecalled() {
	r, expiry := &s.order.recall, searchExpiry
	if r.searchedAll() {
		expiry = pullExpiry // a slow server must not make the recall start over
	}
	s.openPull(min(r.batch, r.missing), expiry)
	r.batch = min(2*r.batch, s.maxHeld())
}

// continueRecall follows the end of a pull.
func (s *session) continueRecall() {
	r := &s.order.recall
	if !r.stepIsOver && !s.pull.foundNothing {
		s.pullRecalled()
		return
	}
	info, err := s.look()
	switch {
	case err != nil, info.Paused:
		s.forgetUnacked()
	case info.NumAckPending < r.start.NumAckPending+r.fresh, info.Delivered.Consumer > s.order.lastDelivery:
		s.noteFailedRecall(errors.New("some were acked or delivered elsewhere meanwhile, or the stream removed them"))
	case r.searchedAll():
		s.noteFailedRecall(fmt.Errorf("the server did not deliver %d of them again", r.missing))
	default:
		s.search(nil)
	}
}

func (s *session) noteFailedRecall(why error) {
	s.forgetUnacked()
	o := s.order
	o.recall.failures++
	if o.recall.failures >= maxFailedRecalls {
		s.obstruct(fmt.Errorf("the unacked messages of consumer %q must go first, and fetching them failed: %w", s.initial.consumer.Name, why))
	}
}

// finishRecall puts the queue in order, and makes room for its first messages.
func (s *session) finishRecall() {
	o := s.order
	slices.Sort(o.queue)
	o.recall.found = nil
	s.resumeOrder()
	for _, m := range slices.Collect(maps.Values(o.held)) {
		s.hold(m)
	}
}

func (s *session) resumeOrder() {
	o := s.order
	o.state, o.lastLook, o.crowdedLooks, o.recall.failures = unackedKnown, nil, 0, 0
	if o.obstacle != nil {
		o.obstacle, s.interrupted = nil, false
		s.Report(broker.Recovered{})
		s.pollSoon() // it reports any other cause again
	}
}
