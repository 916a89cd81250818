package source

import (
	"slices"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
)

// deliveryLog records which messages a session has received, so that it can tell which are finished.
type deliveryLog struct {
	// receivedRanges are ranges in which every message came to this session.
	// Those that are neither pending nor waiting for a retry are finished.
	receivedRanges []finishedRange
	// lastRangeCanGrow means that no delivery has gone elsewhere since the end of the last range.
	lastRangeCanGrow bool
	// lastDelivery is the consumer sequence of the last delivery, and gaps counts the times that it jumped.
	lastDelivery, gaps uint64
	// highestDelivered is the highest stream sequence that the consumer is known to have delivered.
	highestDelivered uint64
	// firstNew is the first message that the session got on its first delivery, or 0.
	firstNew uint64
	// gapsAtNew is the count of gaps at the last first delivery.
	gapsAtNew uint64
	// passedOver has the sequences between two first deliveries, if no delivery went elsewhere in between.
	passedOver []sequenceGap

	// finishedBefore is what was finished before the session began, up to the sequence finishedThrough.
	finishedBefore  []finishedRange
	finishedThrough uint64
}

// sequenceGap is the stream sequences above after, up to and including through.
type sequenceGap struct{ after, through uint64 }

func newDeliveryLog(consumer *jetstream.ConsumerInfo, finished []finishedRange) deliveryLog {
	l := deliveryLog{lastDelivery: consumer.Delivered.Consumer, highestDelivered: consumer.Delivered.Stream, finishedBefore: finished}
	for _, r := range finished {
		l.finishedThrough = max(l.finishedThrough, r.Through)
	}
	return l
}

func (l *deliveryLog) wasFinished(at natsconn.Position) bool {
	return at.Sequence <= l.finishedThrough && slices.ContainsFunc(l.finishedBefore, func(r finishedRange) bool { return r.has(at) })
}

// noteDelivery must be called for every delivery, in order. A message that waited for a retry is removed from retries.
func (l *deliveryLog) noteDelivery(meta *natsgo.MsgMetadata, at natsconn.Position, retries *waitingRetries) {
	if meta.Sequence.Consumer != l.lastDelivery+1 {
		l.gaps++
		l.lastRangeCanGrow = false
	}
	l.lastDelivery = meta.Sequence.Consumer
	if meta.NumDelivered > 1 || at.Sequence <= l.highestDelivered {
		l.noteRedelivery(at, meta.NumDelivered == 1, retries)
		return
	}
	if at.Sequence > l.highestDelivered+1 && l.firstNew != 0 && l.gaps == l.gapsAtNew && len(l.passedOver) < maxRanges {
		l.passedOver = append(l.passedOver, sequenceGap{l.highestDelivered, at.Sequence - 1})
	}
	l.highestDelivered, l.gapsAtNew = at.Sequence, l.gaps
	if l.firstNew == 0 {
		l.firstNew = at.Sequence
	}
	if l.lastRangeCanGrow {
		last := &l.receivedRanges[len(l.receivedRanges)-1]
		last.Through, last.Stored = at.Sequence, at.Stored
	} else if len(l.receivedRanges) < maxRanges {
		l.receivedRanges, l.lastRangeCanGrow = append(l.receivedRanges, finishedRange{at.Sequence, at.Sequence, at.Stored}), true
	}
}

func (l *deliveryLog) noteRedelivery(at natsconn.Position, countedAsFirst bool, retries *waitingRetries) {
	if countedAsFirst {
		l.lastRangeCanGrow = false // the server has gone back, so the range's end no longer follows from its start
	}
	if _, known := retries.bySequence[at.Sequence]; known {
		retries.forget(at.Sequence)
	} else if len(l.receivedRanges) < maxRanges && !slices.ContainsFunc(l.receivedRanges, func(r finishedRange) bool { return r.has(at) }) {
		l.receivedRanges = slices.Insert(l.receivedRanges, 0, finishedRange{at.Sequence, at.Sequence, at.Stored})
	}
}

func (l *deliveryLog) dropRanges() { l.receivedRanges, l.lastRangeCanGrow = nil, false }
