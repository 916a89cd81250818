package rabbit

import (
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
)

// tags tracks a channel's deliveries, so that finished ones can be acked together.
type tags struct {
	held  map[uint64]holding
	bytes int
	// last is the highest tag that has arrived. No tag below floor is held.
	last, floor uint64
	// finished are waiting for their ack.
	finished []uint64
	// settledAt is when the last ack or reject was sent, and floodedAt when many single acks were.
	settledAt, floodedAt time.Time
}

type holding struct {
	size  int
	since time.Time
	// delivery is kept on an ordered route, which may ask for it again.
	delivery *broker.Delivery
}

func newTags() *tags { return &tags{held: map[uint64]holding{}, floor: 1} }

// skipped notes the arrival of a tag, and returns those before it that never
// arrived. They must be given back, or an ack of several would take them in.
func (t *tags) skipped(tag uint64) []uint64 {
	var unseen []uint64
	for t.last++; t.last < tag; t.last++ {
		unseen = append(unseen, t.last)
	}
	return unseen
}

func (t *tags) hold(tag uint64, h holding) {
	t.held[tag] = h
	t.bytes += h.size
}

func (t *tags) release(tag uint64) {
	t.bytes -= t.held[tag].size
	delete(t.held, tag)
}

func (t *tags) finish(tag uint64) {
	t.release(tag)
	t.finished = append(t.finished, tag)
}

// owesAcks reports whether the broker waits for the acks of at least n deliveries after a tag.
func (t *tags) owesAcks(n int, after uint64) bool {
	if len(t.held)+len(t.finished) < n {
		return false
	}
	for _, tag := range slices.AppendSeq(slices.Clip(t.finished), maps.Keys(t.held)) {
		if tag > after {
			n--
		}
	}
	return n <= 0
}

func (t *tags) raiseFloor() {
	for ; t.floor <= t.last; t.floor++ {
		if _, held := t.held[t.floor]; held {
			return
		}
	}
}

// oldest returns when the longest-held delivery arrived.
func (t *tags) oldest() (time.Time, bool) {
	t.raiseFloor()
	h, ok := t.held[t.floor]
	return h.since, ok
}

// flush acks what is finished: with one frame up to the first delivery that is
// still held, and singly beyond it.
func (t *tags) flush(ch *amqp.Channel) error {
	if len(t.finished) == 0 {
		return nil
	}
	t.raiseFloor()
	t.settledAt = time.Now()
	var run, singles uint64
	for _, tag := range t.finished {
		if tag < t.floor {
			run = max(run, tag)
			continue
		}
		if err := ch.Ack(tag, false); err != nil {
			return err
		}
		if singles++; singles == flood {
			t.floodedAt = t.settledAt
		}
	}
	t.finished = t.finished[:0]
	if run == 0 {
		return nil
	}
	return ch.Ack(run, true)
}
