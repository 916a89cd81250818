package nats

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
)

const (
	// A loss that has ended is reported at most every shortReportInterval, and one that goes on every longReportInterval.
	shortReportInterval = 10 * time.Second
	longReportInterval  = time.Minute
	// lastCopiesLife is how long a replica may be silent before its last copies count as lost.
	lastCopiesLife = 15 * time.Second
	// pendingLag is how long a consumer's count of undelivered messages may take to include a new message.
	pendingLag = time.Second
)

// discardState is the part of a checkpoint by which the router notices that a
// stream has removed messages that the route had not finished. The server keeps
// no such count, so it is worked out from how the server's other counts change.
type discardState struct {
	// Last and Messages are the stream's last sequence and its count of messages.
	Last     uint64 `json:"last"`
	Messages uint64 `json:"messages"`
	// Passed is the sequence up to which every message was delivered or is gone.
	Passed uint64 `json:"passed"`
	// Deliveries, Undelivered and Unacked are the consumer's counts. Deliveries includes redeliveries.
	Deliveries  uint64 `json:"deliveries"`
	Undelivered uint64 `json:"undelivered"`
	Unacked     uint64 `json:"unacked"`
	// DenseAbove is the sequence above which every sequence was a message for the consumer.
	DenseAbove uint64 `json:"dense_above,omitempty"`
	// Next is the first undelivered message. It is looked up only while sequences are not dense.
	Next uint64 `json:"next,omitempty"`
	// CountedAhead is how many sequences above Passed, up to CountedThrough, are gone and have been counted as lost.
	CountedAhead   uint64 `json:"counted_ahead,omitempty"`
	CountedThrough uint64 `json:"counted_through,omitempty"`
	// UnlistedThrough is the sequence up to which a killed router may have left unacked messages, which Returned lacks.
	UnlistedThrough uint64 `json:"unlisted_through,omitempty"`

	Returned []returnedRange `json:"returned,omitempty"`
	// LastCopies is by the id of a replica's tracker.
	LastCopies map[string]lastCopies `json:"last_copies,omitempty"`

	Unreported loss      `json:"unreported,omitzero"`
	ReportedAt time.Time `json:"reported_at,omitzero"`
}

// returnedRange is consecutive messages that a session left unacked when it ended.
// No replica can have finished them before Due, or while the consumer's count of deliveries stays the same.
type returnedRange struct {
	From       uint64    `json:"from"`
	Through    uint64    `json:"through"`
	Due        time.Time `json:"due,omitzero"`
	Deliveries uint64    `json:"deliveries"`
}

// lastCopies counts the messages that the stream has removed and a replica still has in memory.
type lastCopies struct {
	Count  uint64    `json:"count"`
	SeenAt time.Time `json:"seen_at"`
}

// loss is a count of discarded messages.
type loss struct {
	Count uint64 `json:"count"`
	// UpTo means that Count may be too high, and AtLeast that it may be too low.
	UpTo    bool `json:"up_to,omitempty"`
	AtLeast bool `json:"at_least,omitempty"`
}

func exactly(count uint64) loss { return loss{Count: count} }
func upTo(count uint64) loss    { return loss{Count: count, UpTo: count > 0} }

func (l loss) plus(other loss) loss {
	return loss{l.Count + other.Count, l.UpTo || other.UpTo, l.AtLeast || other.AtLeast}
}

func (l loss) String() string {
	text := fmt.Sprintf("%d messages", l.Count)
	if l.Count == 1 {
		text = "1 message"
	}
	switch {
	case l.UpTo && l.AtLeast:
		return "about " + text
	case l.UpTo:
		return "up to " + text
	case l.AtLeast:
		return "at least " + text
	}
	return text
}

func (u *update) trackDiscards(ctx context.Context) error {
	state, consumer := &u.now.stream.State, u.now.consumer
	next := &u.next.Discards
	*next = discardState{
		Last: state.LastSeq, Messages: state.Msgs, Passed: max(consumer.Delivered.Stream, u.now.removedThrough(), u.next.Start),
		Deliveries: consumer.Delivered.Consumer, Undelivered: consumer.NumPending, Unacked: uint64(consumer.NumAckPending),
	}
	// A server that crashed can come back with a consumer's counts set back.
	continuous := u.sameConsumer && !u.filterChanged() && next.Deliveries >= u.before.Discards.Deliveries
	switch {
	case !takesEverySubject(u.now):
		next.DenseAbove = next.Last + 1
	case continuous:
		next.DenseAbove = u.before.Discards.DenseAbove
	case state.NumDeleted > 0 || excess(next.Last, next.Passed) > next.Undelivered:
		next.DenseAbove = next.Last
	}

	lost := exactly(u.session.lost)
	if u.before != nil {
		next.Unreported, next.ReportedAt = u.before.Discards.Unreported, u.before.Discards.ReportedAt
		lost = lost.plus(u.lostUnacked())
	}
	switch {
	case u.before != nil && !u.sameConsumer:
		lost = lost.plus(u.lostWithConsumer())
	case !continuous || u.serverMayHaveForgotten():
	case u.before.Discards.Passed >= next.DenseAbove:
		lost = lost.plus(u.lostOfDense())
	default:
		lost = lost.plus(u.lostOfSparse())
	}
	u.reportLoss(lost.plus(u.trackLastCopies()))
	return u.findNext(ctx, continuous)
}

// takesEverySubject reports whether each new sequence of the stream is a message for the consumer.
func takesEverySubject(n *snapshot) bool {
	conf, filters := &n.stream.Config, n.filters()
	if conf.Mirror != nil {
		return false // it has the gaps of its origin
	}
	return slices.Contains(filters, ">") || len(conf.Sources) == 0 && conf.SubjectTransform == nil &&
		!slices.ContainsFunc(conf.Subjects, func(subject string) bool { return !anyCovers(filters, subject) })
}

func (u *update) findNext(ctx context.Context, continuous bool) (err error) {
	next := &u.next.Discards
	if next.Undelivered == 0 || next.Passed >= next.DenseAbove {
		return nil
	}
	if continuous {
		before := &u.before.Discards
		if next.Deliveries == before.Deliveries && next.Undelivered >= before.Undelivered && before.Next > next.Passed {
			next.Next = before.Next
			return nil
		}
	}
	next.Next, err = u.now.firstAfter(ctx, u.now.filters(), next.Passed)
	return err
}

// serverMayHaveForgotten is true after a reconnection to a stream that removes only what is acked. A
// server that crashed may have forgotten its last deliveries, whose messages would then look discarded.
func (u *update) serverMayHaveForgotten() bool {
	checked := u.source.tracker.checked
	return checked != nil && checked.conn != u.now.conn && u.retention() != jetstream.LimitsPolicy && !evicts(&u.now.stream.Config)
}

// removalMeansDiscard reports whether messages that came and went since the checkpoint
// before were probably discarded. An interest or work-queue stream also removes what is acked.
func (u *update) removalMeansDiscard() bool {
	maxAge := u.now.stream.Config.MaxAge
	return u.retention() == jetstream.LimitsPolicy || maxAge > 0 && u.next.SeenAt.Sub(u.before.SeenAt) > maxAge
}

// lostOfDense counts the sequences that were passed without a delivery, and those that are gone before the consumer reaches them.
func (u *update) lostOfDense() loss {
	before, next := &u.before.Discards, &u.next.Discards
	deliveries := next.Deliveries - before.Deliveries
	// Redeliveries make the first count too low. They hide nothing above the last delivery, and nothing that the session saw.
	seen := excess(next.Passed, max(before.Passed, u.now.consumer.Delivered.Stream))
	for _, r := range u.session.passedOver {
		seen += excess(min(r.through, u.now.consumer.Delivered.Stream), max(r.after, before.Passed))
	}
	passedOver := max(excess(excess(next.Passed, before.Passed), deliveries), seen)

	var ahead uint64
	through := before.CountedThrough
	if deliveries == 0 || u.unwatched() { // a consumer's counts agree with each other only while it delivers nothing
		last := before.Last
		if u.next.SeenAt.Sub(u.now.stream.State.LastTime) > pendingLag {
			last = next.Last
		}
		if ahead = min(excess(last, next.Passed+next.Undelivered), uint64(u.now.stream.State.NumDeleted)); ahead > 0 {
			through = last
		}
	}
	if through > next.Passed {
		next.CountedAhead, next.CountedThrough = max(ahead, excess(before.CountedAhead, passedOver)), through
	}
	count := excess(passedOver+ahead, before.CountedAhead)
	return loss{Count: count, AtLeast: count > 0 && deliveries > 0 && before.Unacked > 0}
}

// lostOfSparse judges a consumer that takes only some sequences. A removed
// message has no subject any more, so it takes a sign that some were the route's.
func (u *update) lostOfSparse() loss {
	before, next := &u.before.Discards, &u.next.Discards
	arrived, deliveries := excess(next.Last, before.Last), next.Deliveries-before.Deliveries
	removed, removedThrough := excess(before.Messages+arrived, next.Messages), u.now.removedThrough()
	stillOwed := excess(before.Undelivered, deliveries)
	atLeast := excess(stillOwed, next.Undelivered)
	atMost := min(removed, excess(before.Undelivered+arrived, next.Undelivered))
	lastDelivered := u.now.consumer.Delivered.Stream

	switch {
	case deliveries == 0 && (atLeast > 0 || before.Next != 0 && before.Next <= removedThrough):
		// The route stood still, and a message that waited for it is gone.
		return loss{Count: atMost, UpTo: atMost > atLeast}
	case deliveries > 0 && (atLeast > 0 && removedThrough >= before.Last ||
		stillOwed > 0 && removedThrough >= lastDelivered && u.retention() == jetstream.LimitsPolicy):
		// The route was behind, and the start of the stream overtook it.
		return upTo(min(atMost, excess(excess(next.Passed, before.Passed), deliveries)))
	case u.unwatched() && u.removalMeansDiscard():
		// Messages came and went unseen, and any of them may have been the route's.
		seenThrough := before.Last
		if deliveries > 0 {
			seenThrough = max(seenThrough, lastDelivered)
		}
		return upTo(min(atMost, excess(removedThrough, seenThrough)))
	}
	return loss{}
}

// lostWithConsumer counts what went while there was no consumer.
func (u *update) lostWithConsumer() loss {
	before, next := &u.before.Discards, &u.next.Discards
	switch {
	case u.retention() == jetstream.InterestPolicy:
		owed := before.Undelivered + before.Unacked + excess(next.Last, before.Last)
		return upTo(excess(owed, next.Undelivered+next.Deliveries))
	case !u.removalMeansDiscard():
		return loss{}
	case before.Undelivered == 0:
		return upTo(excess(u.now.removedThrough(), max(before.Passed, before.Last)))
	default:
		return upTo(excess(u.now.removedThrough(), before.Passed))
	}
}

// lostUnacked counts the messages that were delivered, and were then removed while no session had them.
func (u *update) lostUnacked() loss {
	before, next := &u.before.Discards, &u.next.Discards
	if !u.sameConsumer && (u.retention() == jetstream.InterestPolicy || !u.removalMeansDiscard()) {
		return loss{}
	}
	returned := before.Returned
	if u.session.consumerCreated.Equal(u.before.ConsumerCreated) {
		returned = slices.Concat(returned, u.session.returned)
	}
	removedThrough := u.now.removedThrough()
	if u.sameConsumer && next.Unacked == 0 && u.now.stream.State.NumDeleted > 0 {
		removedThrough = next.Passed // they were removed from the middle of the stream
	}
	var count, listed uint64
	for _, r := range returned {
		if u.sameConsumer && r.Deliveries != next.Deliveries && r.Due.Before(u.next.SeenAt) {
			continue // a session may have it again
		}
		listed += r.Through - r.From + 1
		count += excess(min(r.Through, removedThrough)+1, r.From)
		if r.From = max(r.From, removedThrough+1); r.From <= r.Through && u.sameConsumer && len(next.Returned) < maxRanges {
			next.Returned = append(next.Returned, r)
		}
	}
	return exactly(count).plus(u.lostUnlisted(count, listed))
}

// lostUnlisted estimates how many of the messages that a killed router left unacked were removed. The server
// does not say which they are. Of the unacked messages that sessions have listed, lostUnacked has counted some.
func (u *update) lostUnlisted(counted, listed uint64) loss {
	before, next := &u.before.Discards, &u.next.Discards
	unlistedThrough := before.UnlistedThrough
	if u.unwatched() && (max(before.Unacked, next.Unacked) > listed || u.sameConsumer && next.Deliveries > before.Deliveries && listed == 0) {
		unlistedThrough = max(before.Passed, u.now.consumer.Delivered.Stream)
	}
	if u.sameConsumer && unlistedThrough > u.next.Floor {
		next.UnlistedThrough = unlistedThrough
	}
	removed := excess(min(u.now.removedThrough(), unlistedThrough), u.before.Floor)
	var lost loss
	if u.removalMeansDiscard() {
		lost = upTo(excess(min(excess(before.Unacked, next.Unacked), removed), counted+u.session.lost+u.session.lastCopies))
	}
	lost.AtLeast = unlistedThrough > u.before.Floor && evicts(&u.now.stream.Config) && (removed > 0 || u.now.stream.State.NumDeleted > 0)
	return lost
}

// trackLastCopies notes this replica's last copies, and counts those of replicas that have died.
func (u *update) trackLastCopies() (lost loss) {
	id, alive := u.source.tracker.id, map[string]lastCopies{}
	if u.before != nil {
		for replica, copies := range u.before.Discards.LastCopies {
			switch {
			case replica == id:
			case u.next.SeenAt.Sub(copies.SeenAt) > lastCopiesLife:
				lost = lost.plus(upTo(copies.Count))
			default:
				alive[replica] = copies
			}
		}
	}
	if u.session.lastCopies > 0 {
		alive[id] = lastCopies{u.session.lastCopies, u.next.SeenAt}
	}
	if len(alive) > 0 {
		u.next.Discards.LastCopies = alive
	}
	return lost
}

// reportLoss reports a first loss at once, and adds up those that follow it.
func (u *update) reportLoss(lost loss) {
	next := &u.next.Discards
	next.Unreported = next.Unreported.plus(lost)
	interval := longReportInterval
	if lost.Count == 0 {
		interval = shortReportInterval
	}
	if next.Unreported.Count == 0 || u.kind != finalCheck && u.next.SeenAt.Sub(next.ReportedAt) < interval {
		return
	}
	incident := broker.Incident{
		Kind: broker.SourceDiscarded, Messages: next.Unreported.Count,
		Detail: fmt.Sprintf("stream %q removed %s that the route had not finished", u.source.conf.Stream, next.Unreported),
	}
	switch {
	case u.before != nil && !u.sameConsumer && u.retention() == jetstream.InterestPolicy:
		incident.Detail += ", because an interest stream keeps nothing for a consumer that is deleted"
	case evicts(&u.now.stream.Config):
		incident.Detail += ", by its limits or by a purge"
		incident.Fix = "raise the stream's limits so that they outlast a hold, a pause or a stop; router check --live lists them"
	default:
		incident.Detail += ", by a purge or a delete"
	}
	u.incidents = append(u.incidents, incident)
	next.Unreported, next.ReportedAt = loss{}, u.next.SeenAt
}
