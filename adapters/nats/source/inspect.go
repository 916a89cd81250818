package source

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// Inspect reports what the source is, and changes nothing.
func (s *Source) Inspect(ctx context.Context) (broker.Capabilities, error) {
	snap, err := s.bind(ctx, bindInspect)
	if err != nil {
		return broker.Capabilities{}, err
	}
	if snap.stream == nil {
		found := broker.Capabilities{
			Summary:  fmt.Sprintf("stream %q (to be created)", s.conf.Stream),
			ToCreate: []string{natsconn.DescribeStream(s.conf.Stream), s.describeConsumer()},
		}
		if declared, _ := s.client.DeclaredStream(s.conf.Stream); declared.MaxAge > 0 {
			found.Risks = []broker.Risk{natsconn.DeclaredAgeRisk(declared)}
		}
		return found, nil
	}
	stream := &snap.stream.Config
	found := broker.Capabilities{Summary: fmt.Sprintf("stream %q, consumer %q", s.conf.Stream, s.consumerName()), Risks: natsconn.RisksOf(snap.stream)}
	if stream.Sealed {
		found.Facts = append(found.Facts, fmt.Sprintf("stream %q is sealed, so it gets no new messages", s.conf.Stream))
	}
	if threshold := stream.ConsumerLimits.InactiveThreshold; threshold > 0 && stream.Retention == jetstream.InterestPolicy {
		found.Risks = append(found.Risks, broker.Risk{
			What: fmt.Sprintf("stream %q deletes the consumer, and the messages that wait for it, when no router has run for %s", s.conf.Stream, threshold),
			Fix:  natsconn.ConsumerLimitFix(stream, "inactive_threshold") + ", or run " + natsconn.EditCommand(stream, "--retention limits"),
		})
	}
	if snap.consumer == nil {
		found.Summary += " (to be created)"
		found.ToCreate = []string{s.describeConsumer()}
	} else if s.conf.Consumer != "" {
		found.Risks = append(found.Risks, s.consumerRisks(stream, &snap.consumer.Config)...)
	}
	return found, nil
}

func (s *Source) describeConsumer() string {
	return fmt.Sprintf("consumer %q on stream %q", s.consumerName(), s.conf.Stream)
}

// CheckAccess implements broker.Endpoint. It pulls no message, and acks none.
func (s *Source) CheckAccess(ctx context.Context) error {
	snap, err := s.bind(ctx, bindInspect)
	if err != nil {
		return err
	}
	return s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		stream, consumer := s.conf.Stream, s.consumerName()
		// The ack has the default form. A server does not show whether it is set to use the longer one.
		ack := "$JS.ACK." + stream + "." + consumer + ".0.0.0.0.0"
		needed := []string{c.PullSubject(stream, consumer), c.APISubject("CONSUMER.INFO", stream, consumer), ack}
		if snap.stream == nil {
			needed = append(needed, c.APISubject("STREAM.CREATE", stream))
		}
		if snap.stream == nil && s.conf.Start == config.StartUnset {
			needed = append(needed, c.APISubject("CONSUMER.LIST", stream))
		}
		if snap.consumer == nil || s.conf.Consumer == "" && !s.isUpToDate(&snap.stream.Config, &snap.consumer.Config) {
			create := c.APISubject("CONSUMER.CREATE", stream, consumer)
			if len(s.conf.Subjects) == 1 {
				create += "." + s.conf.Subjects[0] // as the client library does, wildcards and all
			}
			needed = append(needed, create)
		}
		return c.CheckPublish(ctx, needed...)
	})
}
