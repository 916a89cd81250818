package source

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
)

// comparison works out the next checkpoint from the previous one and a new snapshot, and collects the incidents between them.
type comparison struct {
	source *Source
	kind   checkKind

	// previous is nil if there is no earlier checkpoint of this stream.
	previous *checkpoint
	snapshot *snapshot
	session  sessionReport
	// sameConsumer means that previous is of the consumer in the snapshot.
	sameConsumer bool

	next      *checkpoint
	incidents []broker.Incident
}

func (c *comparison) compute(ctx context.Context, conn *natsconn.Conn) (err error) {
	s, t := c.source, c.source.tracker
	c.snapshot, err = s.takeSnapshot(ctx, conn)
	if err != nil {
		return err
	}
	t.latest.Store(c.snapshot)
	c.session = t.askSession(ctx, c.snapshot)
	c.next = &checkpoint{
		Version: checkpointVersion, Broker: s.client.Conf.Name, Consumer: s.consumerName(), Cluster: clusterOf(c.snapshot.stream), SeenAt: c.snapshot.stream.TimeStamp,
		StreamCreated: c.snapshot.stream.Created, ConsumerCreated: c.snapshot.consumer.Created, Generation: generationOf(c.snapshot.consumer),
	}
	if before := t.current.Load(); before.appliesTo(c.next.Broker, c.snapshot.stream) {
		c.previous, c.sameConsumer = before, before.isOfConsumer(c.snapshot)
	}
	if c.sameConsumer {
		c.next.Start, c.next.StreamCreated = c.previous.Start, c.previous.StreamCreated
	} else {
		c.next.Start, err = c.snapshot.start(ctx)
	}
	if err != nil {
		return err
	}
	c.next.Floor = max(c.next.Start, natsconn.SafeFloor(c.snapshot.consumer))
	if c.previous != nil && !c.sameConsumer {
		c.reportDeleted()
	}
	c.mergeFinished()
	if err := c.trackFilters(ctx); err != nil {
		return err
	}
	return c.trackDiscards(ctx)
}

// reportDeleted reports the consumer or the stream that was deleted. If that was the stream, the previous checkpoint no longer applies.
func (c *comparison) reportDeleted() {
	stream, consumer := c.source.conf.Stream, c.source.consumerName()
	incident := broker.Incident{Kind: broker.ResourceDeleted}
	goesOn := fmt.Sprintf("the route goes on from sequence %d", max(c.next.Start, c.snapshot.removedThrough())+1)
	switch threshold := c.snapshot.consumer.Config.InactiveThreshold; {
	case !c.previous.isOfStream(c.snapshot.stream):
		incident.Messages = c.previous.Discards.Undelivered + c.previous.Discards.Unacked
		incident.Detail = fmt.Sprintf("stream %q was deleted and made again, so any message in it that the route had not finished is gone; %s of the new stream",
			stream, goesOn)
		c.previous = nil
	case threshold > 0:
		incident.Detail = fmt.Sprintf("consumer %q of stream %q was deleted, as the server does when it is unused for %s, and was made again; %s",
			consumer, stream, threshold, goesOn)
		incident.Fix = "to keep the consumer while no router runs, remove its inactive_threshold, and that in the stream's consumer_limits"
	default:
		incident.Detail = fmt.Sprintf("consumer %q of stream %q was deleted and made again; %s", consumer, stream, goesOn)
	}
	c.incidents = append(c.incidents, incident)
}

// unwatched reports whether the stream may have had no router watching it since the previous checkpoint.
func (c *comparison) unwatched() bool {
	checked := c.source.tracker.checked
	return (checked == nil || c.snapshot.askedAt.Sub(checked.askedAt) > unwatchedAfter) && c.snapshot.consumer.NumWaiting == 0
}

func (c *comparison) retention() jetstream.RetentionPolicy { return c.snapshot.stream.Config.Retention }
