package source

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
)

// snapshot is a consumer and its stream, as they were seen. The stream was read
// first, so a message that it lacks was gone before the consumer was read.
type snapshot struct {
	conn     *natsconn.Conn
	stream   *jetstream.StreamInfo
	consumer *jetstream.ConsumerInfo
	// askedAt is the router's time just before it asked for the stream.
	askedAt time.Time
}

func (s *Source) takeSnapshot(ctx context.Context, c *natsconn.Conn) (*snapshot, error) {
	askedAt := time.Now()
	stream, err := c.JS.Stream(ctx, s.conf.Stream)
	if err != nil {
		return nil, err
	}
	consumer, err := stream.Consumer(ctx, s.consumerName())
	if err != nil {
		return nil, err
	}
	return &snapshot{conn: c, stream: stream.CachedInfo(), consumer: consumer.CachedInfo(), askedAt: askedAt}, nil
}

// removedThrough is the sequence up to which the stream has no message.
func (s *snapshot) removedThrough() uint64 { return minusOrZero(s.stream.State.FirstSeq, 1) }

// filters returns the consumer's subjects, and never an empty list.
func (s *snapshot) filters() []string {
	return natsconn.OrEverySubject(natsconn.FiltersOf(&s.consumer.Config))
}

// start returns the sequence after which the consumer began.
func (s *snapshot) start(ctx context.Context) (uint64, error) {
	conf, began := &s.consumer.Config, s.consumer.Created
	switch {
	case conf.DeliverPolicy == jetstream.DeliverAllPolicy:
		return 0, nil
	case conf.DeliverPolicy == jetstream.DeliverByStartSequencePolicy:
		return minusOrZero(conf.OptStartSeq, 1), nil
	case conf.OptStartTime != nil:
		began = *conf.OptStartTime
	}
	start, err := s.conn.LastSequenceBefore(ctx, s.stream, began)
	if delivered := s.consumer.Delivered.Stream; delivered > 0 {
		start = min(start, delivered) // the two times may be from different clocks
	}
	return start, err
}

// firstAfter returns the first sequence above after whose subject matches one of the filters, or 0 if there is none.
func (s *snapshot) firstAfter(ctx context.Context, filters []string, after uint64) (uint64, error) {
	var first uint64
	for _, filter := range filters {
		msg, err := s.conn.GetStored(ctx, s.stream.Config.Name, natsconn.Lookup{Sequence: after + 1, Filter: filter})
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

// minusOrZero is a minus b, or 0 if b is larger.
func minusOrZero(a, b uint64) uint64 { return a - min(a, b) }
