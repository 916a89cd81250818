package nats

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// probe asks where a consumer would start and how much it would get.
func (o *openedStream) probe(ctx context.Context, conf jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	conf.AckPolicy, conf.MemoryStorage, conf.Replicas = jetstream.AckExplicitPolicy, true, 1
	consumer, err := o.CreateConsumer(ctx, conf)
	if err != nil {
		return nil, err
	}
	return consumer.CachedInfo(), o.DeleteConsumer(ctx, consumer.CachedInfo().Name)
}

// lastBefore returns the sequence up to which all was stored before a time.
func (o *openedStream) lastBefore(ctx context.Context, t time.Time) (uint64, error) {
	info, err := o.probe(ctx, jetstream.ConsumerConfig{
		FilterSubjects: []string{">"}, DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &t,
	})
	if err != nil {
		return 0, err
	}
	return info.Delivered.Stream, nil
}

// purgeThrough removes a subject's messages up to a sequence. The subject must not
// be ">": a purge of that to the stream's end also takes whatever has just arrived.
func (o *openedStream) purgeThrough(ctx context.Context, subject string, sequence uint64) error {
	if sequence == 0 {
		return nil // some servers take a bound of 1 for none
	}
	return o.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(sequence+1))
}
