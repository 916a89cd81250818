package source

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
)

const (
	// A loss that has ended is reported at most every shortReportInterval, and one that goes on every longReportInterval.
	shortReportInterval = 10 * time.Second
	longReportInterval  = time.Minute
	// onlyInMemoryTTL is how long a replica may be silent before the messages that only it has count as lost.
	onlyInMemoryTTL = 15 * time.Second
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
	// AllMatchAbove is the sequence above which every sequence was a message for the consumer.
	AllMatchAbove uint64 `json:"dense_above,omitempty"`
	// Next is the first undelivered message. It is looked up only while some sequences are for other consumers.
	Next uint64 `json:"next,omitempty"`
	// CountedAhead is how many sequences above Passed, up to CountedThrough, are gone and have been counted as lost.
	CountedAhead   uint64 `json:"counted_ahead,omitempty"`
	CountedThrough uint64 `json:"counted_through,omitempty"`
	// UnlistedThrough is the sequence up to which a killed router may have left unacked messages, which Returned lacks.
	UnlistedThrough uint64 `json:"unlisted_through,omitempty"`

	Returned []returnedRange `json:"returned,omitempty"`
	// OnlyInMemory is by the id of a replica's tracker.
	OnlyInMemory map[string]onlyInMemory `json:"last_copies,omitempty"`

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

// onlyInMemory counts the messages that the stream has removed and a replica still has in memory.
type onlyInMemory struct {
	Count  uint64    `json:"count"`
	SeenAt time.Time `json:"seen_at"`
}

func (c *comparison) trackDiscards(ctx context.Context) error {
	state, consumer := &c.snapshot.stream.State, c.snapshot.consumer
	next := &c.next.Discards
	*next = discardState{
		Last: state.LastSeq, Messages: state.Msgs, Passed: max(consumer.Delivered.Stream, c.snapshot.removedThrough(), c.next.Start),
		Deliveries: consumer.Delivered.Consumer, Undelivered: consumer.NumPending, Unacked: uint64(consumer.NumAckPending),
	}
	// A server that crashed can come back with a consumer's counts set back.
	continuous := c.sameConsumer && !c.filterChanged() && next.Deliveries >= c.previous.Discards.Deliveries
	switch {
	case !takesEverySubject(c.snapshot):
		next.AllMatchAbove = next.Last + 1
	case continuous:
		next.AllMatchAbove = c.previous.Discards.AllMatchAbove
	case state.NumDeleted > 0 || minusOrZero(next.Last, next.Passed) > next.Undelivered:
		next.AllMatchAbove = next.Last
	}

	lost := exactly(c.session.lost)
	if c.previous != nil {
		next.Unreported, next.ReportedAt = c.previous.Discards.Unreported, c.previous.Discards.ReportedAt
		lost = lost.plus(c.lostUnacked())
	}
	switch {
	case c.previous != nil && !c.sameConsumer:
		lost = lost.plus(c.lostWithConsumer())
	case !continuous || c.serverMayHaveForgotten():
	case c.previous.Discards.Passed >= next.AllMatchAbove:
		lost = lost.plus(c.lostIfAllMatch())
	default:
		lost = lost.plus(c.lostIfSomeMatch())
	}
	c.reportLoss(lost.plus(c.trackOnlyInMemory()))
	return c.findNext(ctx, continuous)
}

// takesEverySubject reports whether each new sequence of the stream is a message for the consumer.
func takesEverySubject(snap *snapshot) bool {
	conf, filters := &snap.stream.Config, snap.filters()
	if conf.Mirror != nil {
		return false // it has the gaps of its origin
	}
	return slices.Contains(filters, ">") || len(conf.Sources) == 0 && conf.SubjectTransform == nil &&
		!slices.ContainsFunc(conf.Subjects, func(subject string) bool { return !natsconn.AnyCovers(filters, subject) })
}

func (c *comparison) findNext(ctx context.Context, continuous bool) (err error) {
	next := &c.next.Discards
	if next.Undelivered == 0 || next.Passed >= next.AllMatchAbove {
		return nil
	}
	if continuous {
		previous := &c.previous.Discards
		if next.Deliveries == previous.Deliveries && next.Undelivered >= previous.Undelivered && previous.Next > next.Passed {
			next.Next = previous.Next
			return nil
		}
	}
	next.Next, err = c.snapshot.firstAfter(ctx, c.snapshot.filters(), next.Passed)
	return err
}

// serverMayHaveForgotten is true after a reconnection to a stream that removes only what is acked. A
// server that crashed may have forgotten its last deliveries, whose messages would then look discarded.
func (c *comparison) serverMayHaveForgotten() bool {
	checked := c.source.tracker.checked
	return checked != nil && checked.conn != c.snapshot.conn && c.retention() != jetstream.LimitsPolicy && !natsconn.MayEvict(&c.snapshot.stream.Config)
}

// removalMeansDiscard reports whether messages that came and went since the previous
// checkpoint were probably discarded. An interest or work-queue stream also removes what is acked.
func (c *comparison) removalMeansDiscard() bool {
	maxAge := c.snapshot.stream.Config.MaxAge
	return c.retention() == jetstream.LimitsPolicy || maxAge > 0 && c.next.SeenAt.Sub(c.previous.SeenAt) > maxAge
}

// lostIfAllMatch is for a consumer that takes every sequence. It counts those that
// were passed without a delivery, and those that are gone before the consumer reaches them.
func (c *comparison) lostIfAllMatch() loss {
	previous, next := &c.previous.Discards, &c.next.Discards
	deliveries := next.Deliveries - previous.Deliveries
	// Redeliveries make the first count too low. They hide nothing above the last delivery, and nothing that the session saw.
	seen := minusOrZero(next.Passed, max(previous.Passed, c.snapshot.consumer.Delivered.Stream))
	for _, r := range c.session.passedOver {
		seen += minusOrZero(min(r.through, c.snapshot.consumer.Delivered.Stream), max(r.after, previous.Passed))
	}
	passedOver := max(minusOrZero(minusOrZero(next.Passed, previous.Passed), deliveries), seen)

	var ahead uint64
	through := previous.CountedThrough
	if deliveries == 0 || c.unwatched() { // a consumer's counts agree with each other only while it delivers nothing
		last := previous.Last
		if c.next.SeenAt.Sub(c.snapshot.stream.State.LastTime) > pendingLag {
			last = next.Last
		}
		ahead = min(minusOrZero(last, next.Passed+next.Undelivered), uint64(c.snapshot.stream.State.NumDeleted))
		if ahead > 0 {
			through = last
		}
	}
	if through > next.Passed {
		next.CountedAhead, next.CountedThrough = max(ahead, minusOrZero(previous.CountedAhead, passedOver)), through
	}
	count := minusOrZero(passedOver+ahead, previous.CountedAhead)
	return loss{Count: count, AtLeast: count > 0 && deliveries > 0 && previous.Unacked > 0}
}

// lostIfSomeMatch is for a consumer that takes only some sequences. A removed
// message has no subject any more, so it counts only if something shows that it may have been the route's.
func (c *comparison) lostIfSomeMatch() loss {
	previous, next := &c.previous.Discards, &c.next.Discards
	arrived, deliveries := minusOrZero(next.Last, previous.Last), next.Deliveries-previous.Deliveries
	removed, removedThrough := minusOrZero(previous.Messages+arrived, next.Messages), c.snapshot.removedThrough()
	stillUndelivered := minusOrZero(previous.Undelivered, deliveries)
	atLeast := minusOrZero(stillUndelivered, next.Undelivered)
	atMost := min(removed, minusOrZero(previous.Undelivered+arrived, next.Undelivered))
	lastDelivered := c.snapshot.consumer.Delivered.Stream

	switch {
	case deliveries == 0 && (atLeast > 0 || previous.Next != 0 && previous.Next <= removedThrough):
		// The route received nothing, and a message that waited for it is gone.
		return loss{Count: atMost, UpTo: atMost > atLeast}
	case deliveries > 0 && (atLeast > 0 && removedThrough >= previous.Last ||
		stillUndelivered > 0 && removedThrough >= lastDelivered && c.retention() == jetstream.LimitsPolicy):
		// The route was behind, and the start of the stream overtook it.
		return upTo(min(atMost, minusOrZero(minusOrZero(next.Passed, previous.Passed), deliveries)))
	case c.unwatched() && c.removalMeansDiscard():
		// Messages came and went unseen, and any of them may have been the route's.
		seenThrough := previous.Last
		if deliveries > 0 {
			seenThrough = max(seenThrough, lastDelivered)
		}
		return upTo(min(atMost, minusOrZero(removedThrough, seenThrough)))
	}
	return loss{}
}

// lostWithConsumer counts what the stream removed while there was no consumer.
func (c *comparison) lostWithConsumer() loss {
	previous, next := &c.previous.Discards, &c.next.Discards
	switch {
	case c.retention() == jetstream.InterestPolicy:
		unfinished := previous.Undelivered + previous.Unacked + minusOrZero(next.Last, previous.Last)
		return upTo(minusOrZero(unfinished, next.Undelivered+next.Deliveries))
	case !c.removalMeansDiscard():
		return loss{}
	case previous.Undelivered == 0:
		return upTo(minusOrZero(c.snapshot.removedThrough(), max(previous.Passed, previous.Last)))
	default:
		return upTo(minusOrZero(c.snapshot.removedThrough(), previous.Passed))
	}
}

// lostUnacked counts the messages that were delivered, and were then removed while no session had them.
func (c *comparison) lostUnacked() loss {
	previous, next := &c.previous.Discards, &c.next.Discards
	if !c.sameConsumer && (c.retention() == jetstream.InterestPolicy || !c.removalMeansDiscard()) {
		return loss{}
	}
	returned := previous.Returned
	if c.session.consumerCreated.Equal(c.previous.ConsumerCreated) {
		returned = slices.Concat(returned, c.session.returned)
	}
	removedThrough := c.snapshot.removedThrough()
	if c.sameConsumer && next.Unacked == 0 && c.snapshot.stream.State.NumDeleted > 0 {
		removedThrough = next.Passed // they were removed from the middle of the stream
	}
	var count, listed uint64
	for _, r := range returned {
		if c.sameConsumer && r.Deliveries != next.Deliveries && (r.Due.Before(c.next.SeenAt) || c.source.rules.Ordered) {
			continue // a session may have it again, and an ordered one does not wait until it is due
		}
		listed += r.Through - r.From + 1
		count += minusOrZero(min(r.Through, removedThrough)+1, r.From)
		r.From = max(r.From, removedThrough+1)
		if r.From <= r.Through && c.sameConsumer && len(next.Returned) < maxRanges {
			next.Returned = append(next.Returned, r)
		}
	}
	return exactly(count).plus(c.lostUnlisted(count, listed))
}

// lostUnlisted estimates how many of the messages that a killed router left unacked were removed. The server
// does not say which they are. Of the unacked messages that sessions have listed, lostUnacked has counted some.
func (c *comparison) lostUnlisted(counted, listed uint64) loss {
	previous, next := &c.previous.Discards, &c.next.Discards
	unlistedThrough := previous.UnlistedThrough
	if c.unwatched() && (max(previous.Unacked, next.Unacked) > listed || c.sameConsumer && next.Deliveries > previous.Deliveries && listed == 0) {
		unlistedThrough = max(previous.Passed, c.snapshot.consumer.Delivered.Stream)
	}
	if c.sameConsumer && unlistedThrough > c.next.Floor {
		next.UnlistedThrough = unlistedThrough
	}
	removed := minusOrZero(min(c.snapshot.removedThrough(), unlistedThrough), c.previous.Floor)
	var lost loss
	if c.removalMeansDiscard() {
		lost = upTo(minusOrZero(min(minusOrZero(previous.Unacked, next.Unacked), removed), counted+c.session.lost+c.session.onlyInMemory))
	}
	lost.AtLeast = unlistedThrough > c.previous.Floor && natsconn.MayEvict(&c.snapshot.stream.Config) && (removed > 0 || c.snapshot.stream.State.NumDeleted > 0)
	return lost
}

// trackOnlyInMemory notes the messages that only this replica still has, and counts as lost those of replicas that have died.
func (c *comparison) trackOnlyInMemory() (lost loss) {
	id, alive := c.source.tracker.id, map[string]onlyInMemory{}
	if c.previous != nil {
		for replica, copies := range c.previous.Discards.OnlyInMemory {
			switch {
			case replica == id:
			case c.next.SeenAt.Sub(copies.SeenAt) > onlyInMemoryTTL:
				lost = lost.plus(upTo(copies.Count))
			default:
				alive[replica] = copies
			}
		}
	}
	if c.session.onlyInMemory > 0 {
		alive[id] = onlyInMemory{c.session.onlyInMemory, c.next.SeenAt}
	}
	if len(alive) > 0 {
		c.next.Discards.OnlyInMemory = alive
	}
	return lost
}
