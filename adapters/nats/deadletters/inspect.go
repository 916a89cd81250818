package deadletters

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
)

// Inspect reports what can be captured and fetched, and changes nothing.
func (d *DeadLetters) Inspect(ctx context.Context) (broker.Capabilities, error) {
	found := broker.Capabilities{Summary: fmt.Sprintf("dead letters of consumer %q on stream %q, captured in stream %q", d.of.DeadLettersOf, d.of.Stream, d.captureStream)}
	err := d.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		stream, err := d.applicationStream(ctx, c)
		if err != nil {
			return err
		}
		conf := &stream.CachedInfo().Config
		found.Risks = natsconn.RisksOf(stream.CachedInfo())
		if conf.Retention != jetstream.LimitsPolicy {
			found.Risks = append(found.Risks, broker.Risk{
				What: fmt.Sprintf("stream %q has %s retention and deletes a message that is terminated, which is then parked without its body", conf.Name, conf.Retention),
				Fix:  "let the application nak until max_deliver in place of terminating, or use a stream with limits retention",
			})
		}
		switch consumer, err := stream.Consumer(ctx, d.of.DeadLettersOf); {
		case errors.Is(err, jetstream.ErrConsumerNotFound):
			found.Facts = append(found.Facts, fmt.Sprintf("there is no consumer %q yet: is the name right?", d.of.DeadLettersOf))
		case err == nil && consumer.CachedInfo().Config.MaxDeliver <= 0:
			found.Facts = append(found.Facts, "the consumer has no max_deliver, so it gives up only on what it terminates")
		}
		_, change, err := d.planCapture(ctx, c)
		if change == createCapture {
			found.Summary += " (to be created)"
		}
		return err
	})
	if err != nil {
		return found, err
	}
	capture, err := d.Source.Inspect(ctx)
	found.ToCreate = capture.ToCreate
	return found, err
}

// CheckAccess implements broker.Endpoint.
func (d *DeadLetters) CheckAccess(ctx context.Context) error {
	err := d.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		_, change, err := d.planCapture(ctx, c)
		if err != nil {
			return err
		}
		needed := []string{c.APISubject("STREAM.MSG.GET", d.of.Stream)}
		if change == updateCapture {
			needed = append(needed, c.APISubject("STREAM.UPDATE", d.captureStream))
		}
		return c.CheckPublish(ctx, needed...)
	})
	if err != nil {
		return err
	}
	return d.Source.CheckAccess(ctx)
}
