package source

import (
	"context"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
)

// checkRoomFor foresees why the server would not create the router's consumer, so that `check --live` need not try.
func (s *Source) checkRoomFor(ctx context.Context, stream jetstream.Stream, conf *jetstream.ConsumerConfig) error {
	info := stream.CachedInfo()
	if limit := info.Config.MaxConsumers; limit > 0 && info.State.Consumers >= limit {
		others, err := s.otherConsumers(ctx, stream)
		if err != nil {
			return err
		}
		if len(others) >= limit {
			return natsconn.ConfigErrorf(s.conf.Key, "stream %q has reached its max_consumers of %d, so NATS will not create consumer %q: name an existing one with consumer, or run %s",
				s.conf.Stream, limit, s.consumerName(), natsconn.EditCommand(&info.Config, fmt.Sprint("--max-consumers ", len(others)+1)))
		}
	}
	return s.checkWorkQueue(ctx, stream, conf)
}

// checkWorkQueue applies the server's rules for the consumers of a work queue.
func (s *Source) checkWorkQueue(ctx context.Context, stream jetstream.Stream, conf *jetstream.ConsumerConfig) error {
	if stream.CachedInfo().Config.Retention != jetstream.WorkQueuePolicy {
		return nil
	}
	if conf.DeliverPolicy != jetstream.DeliverAllPolicy {
		return natsconn.ConfigErrorf(s.conf.Key+".start", "stream %q is a work queue, whose consumers must take all that it holds: remove this key", s.conf.Stream)
	}
	others, err := s.otherConsumers(ctx, stream)
	if err != nil {
		return err
	}
	own := natsconn.OrEverySubject(natsconn.FiltersOf(conf))
	for _, other := range others {
		theirs := natsconn.OrEverySubject(natsconn.FiltersOf(&other.Config))
		if slices.ContainsFunc(own, func(filter string) bool { return natsconn.AnyOverlaps(theirs, filter) }) {
			return natsconn.ConfigErrorf(s.conf.Key, "stream %q is a work queue, which allows one consumer for each subject, and consumer %q takes %q: "+
				"set other subjects, or set consumer = %[2]q to share its messages", s.conf.Stream, other.Name, theirs)
		}
	}
	return nil
}

// otherConsumers leaves out the route's own, and those by which the server copies the stream, which its rules do not count.
func (s *Source) otherConsumers(ctx context.Context, stream jetstream.Stream) (others []*jetstream.ConsumerInfo, err error) {
	lister := stream.ListConsumers(ctx)
	for info := range lister.Info() {
		if info.Name != s.consumerName() && info.Config.AckPolicy != jetstream.AckFlowControlPolicy {
			others = append(others, info)
		}
	}
	return others, lister.Err()
}
