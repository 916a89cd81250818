package nats

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// snapshot is a consumer and its stream, as they were seen. The stream was read
// first, so a message that it lacks was gone before the consumer was read.
type snapshot struct {
	conn     *conn
	stream   *jetstream.StreamInfo
	consumer *jetstream.ConsumerInfo
	// askedAt is the router's time just before it asked for the stream.
	askedAt time.Time
}

func (s *Source) takeSnapshot(ctx context.Context, c *conn) (*snapshot, error) {
	askedAt := time.Now()
	stream, err := c.js.Stream(ctx, s.conf.Stream)
	if err != nil {
		return nil, err
	}
	consumer, err := stream.Consumer(ctx, s.name())
	if err != nil {
		return nil, err
	}
	return &snapshot{conn: c, stream: stream.CachedInfo(), consumer: consumer.CachedInfo(), askedAt: askedAt}, nil
}

// removedThrough is the sequence up to which the stream has no message.
func (n *snapshot) removedThrough() uint64 { return excess(n.stream.State.FirstSeq, 1) }

// filters returns the consumer's subjects, and never an empty list.
func (n *snapshot) filters() []string { return orEverySubject(filtersOf(&n.consumer.Config)) }

func orEverySubject(filters []string) []string {
	if len(filters) == 0 {
		return []string{">"}
	}
	return filters
}

// start returns the sequence after which the consumer began.
func (n *snapshot) start(ctx context.Context) (uint64, error) {
	conf, began := &n.consumer.Config, n.consumer.Created
	switch {
	case conf.DeliverPolicy == jetstream.DeliverAllPolicy:
		return 0, nil
	case conf.DeliverPolicy == jetstream.DeliverByStartSequencePolicy:
		return excess(conf.OptStartSeq, 1), nil
	case conf.OptStartTime != nil:
		began = *conf.OptStartTime
	}
	start, err := n.conn.lastBefore(ctx, n.stream, began)
	if delivered := n.consumer.Delivered.Stream; delivered > 0 {
		start = min(start, delivered) // the two times may be from different clocks
	}
	return start, err
}

// firstAfter returns the first sequence above after whose subject matches one of the filters, or 0 if there is none.
func (n *snapshot) firstAfter(ctx context.Context, filters []string, after uint64) (uint64, error) {
	var first uint64
	for _, filter := range filters {
		msg, err := n.conn.stored(ctx, n.stream.Config.Name, lookup{Sequence: after + 1, Filter: filter})
		switch {
		case errors.Is(err, jetstream.ErrMsgNotFound):
		case err != nil:
			return 0, err
		case first == 0 || msg.Sequence < first:
			first = msg.Sequence
		}
	}
	return first, nil
}

// safeFloor is a sequence up to which nothing needs delivering again.
func safeFloor(info *jetstream.ConsumerInfo) uint64 {
	if info.NumAckPending == 0 {
		return info.Delivered.Stream
	}
	return info.AckFloor.Stream
}

// excess is a minus b, or 0 if b is larger.
func excess(a, b uint64) uint64 { return a - min(a, b) }
