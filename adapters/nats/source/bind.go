package source

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
)

// bindMode says what bind may change.
type bindMode uint8

const (
	// bindInspect changes nothing.
	bindInspect bindMode = iota
	// bindPrepare creates and updates. It leaves a missing consumer alone while the store cannot say where it was.
	bindPrepare
	// bindOpen creates the consumer even then, because the route must be able to run.
	bindOpen
	// bindRestore only creates a missing consumer. During a reload the file may already ask for other settings.
	bindRestore
)

// bind finds and checks the consumer. What is yet to be created stays nil.
func (s *Source) bind(ctx context.Context, mode bindMode) (snap snapshot, err error) {
	err = s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		snap.conn, snap.askedAt = c, time.Now()
		stream, err := s.findStream(ctx, c, mode == bindPrepare || mode == bindOpen)
		if stream == nil || err != nil {
			return err
		}
		snap.stream = stream.CachedInfo()
		if err := s.checkSubjects(&snap.stream.Config); err != nil {
			return err
		}
		consumer, err := stream.Consumer(ctx, s.consumerName())
		switch {
		case errors.Is(err, jetstream.ErrConsumerNotFound) && s.conf.Consumer != "":
			return natsconn.MissingErrorf(s.conf.Key+".consumer", "stream %q has no consumer %q: create it, or remove this key and the router makes its own",
				s.conf.Stream, s.consumerName())
		case errors.Is(err, jetstream.ErrConsumerNotFound):
			snap.consumer, err = s.createOwn(ctx, c, stream, mode)
		case errors.Is(err, jetstream.ErrNotPullConsumer):
			return natsconn.ConfigErrorf(s.conf.Key+".consumer", "%q is a push consumer: name a pull consumer, or remove this key", s.consumerName())
		case err != nil:
			return fmt.Errorf("looking at consumer %q: %w", s.consumerName(), err)
		case s.conf.Consumer != "":
			snap.consumer = consumer.CachedInfo()
			err = s.checkNamed(&snap.consumer.Config)
		default:
			snap.consumer, err = s.updateOwn(ctx, stream, consumer.CachedInfo(), mode)
		}
		return err
	})
	if err == nil && snap.consumer != nil && mode != bindInspect {
		s.checkIfNew(ctx, &snap)
	}
	return snap, err
}

// checkIfNew saves the position of a consumer that is new to this process, or has a new filter, before a session moves it on.
func (s *Source) checkIfNew(ctx context.Context, snap *snapshot) {
	seen := s.tracker.latest.Swap(new(*snap))
	if seen == nil || !seen.consumer.Created.Equal(snap.consumer.Created) || !natsconn.SameSet(seen.filters(), snap.filters()) {
		s.checkBriefly(ctx)
	}
}

// checkBriefly updates the checkpoint under a short deadline, because the route waits for it.
func (s *Source) checkBriefly(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout+time.Second)
	defer cancel()
	_ = s.check(ctx, bindCheck) // Maintain tries again
}

func (s *Source) findStream(ctx context.Context, c *natsconn.Conn, create bool) (jetstream.Stream, error) {
	stream, err := c.JS.Stream(ctx, s.conf.Stream)
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return stream, err
	}
	declared, ok := s.client.DeclaredStream(s.conf.Stream)
	switch {
	case !ok:
		return nil, natsconn.MissingErrorf(s.conf.Key+".stream", "stream %q does not exist: create it, or set subjects and create = true", s.conf.Stream)
	case create:
		return c.CreateDeclared(ctx, declared)
	}
	return nil, nil
}

func (s *Source) checkSubjects(stream *jetstream.StreamConfig) error {
	if stream.Mirror != nil || len(stream.Sources) > 0 || stream.SubjectTransform != nil {
		return nil // it holds subjects that its configuration does not list
	}
	for _, filter := range s.conf.Subjects {
		if !natsconn.AnyCovers(stream.Subjects, filter) {
			return natsconn.ConfigErrorf(s.conf.Key+".subjects", "stream %q takes %q, which does not cover %q: narrow the filter, or add it to the stream",
				stream.Name, stream.Subjects, filter)
		}
	}
	return nil
}
