package natsstore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	natsgo "github.com/nats-io/nats.go"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/store"
)

var _ store.Topics = (*Store)(nil)

// topicPrefix is beside the subjects of the store's streams, so no stream has it and no output can publish to it.
// The topics use no inbox, which more users may read than the parked messages, and no reply address is ever followed.
func (s *Store) topicPrefix() string { return "$ROUTER." + s.conf.Name + ".tail." }

// Publish implements store.Topics.
func (s *Store) Publish(ctx context.Context, topic string, data []byte) error {
	c, err := s.client.Connect(ctx)
	if err != nil {
		return err
	}
	return c.Publish(s.topicPrefix()+topic, data)
}

// Subscribe implements store.Topics.
func (s *Store) Subscribe(ctx context.Context, topic string, handle func([]byte)) (store.Subscription, error) {
	c, err := s.client.Connect(ctx)
	if err != nil {
		return nil, err
	}
	prefix := s.topicPrefix()
	inner, err := c.Listen(ctx, prefix+topic, "", func(msg *natsgo.Msg) { handle(msg.Data) })
	if outage, ok := errors.AsType[*broker.OutageError](err); ok && outage.Cause == broker.Denied {
		return nil, topicsDenied(prefix)
	}
	if err != nil {
		return nil, err
	}
	sub := &topicSubscription{inner: inner}
	sub.lifetime, sub.end = context.WithCancelCause(inner.Lifetime)
	sub.stopWatchingDenials = c.OnDenied(func(subject string) {
		if strings.HasPrefix(subject, prefix) {
			sub.end(topicsDenied(prefix))
		}
	})
	return sub, nil
}

func topicsDenied(prefix string) error {
	return &broker.OutageError{Cause: broker.Denied, Err: fmt.Errorf(
		"NATS denies this user the subjects of tail: allow %q in the user's subscribe and publish permissions", prefix+">")}
}

type topicSubscription struct {
	inner               *natsconn.Subscription
	lifetime            context.Context
	end                 context.CancelCauseFunc
	stopWatchingDenials func()
}

func (s *topicSubscription) Done() <-chan struct{} { return s.lifetime.Done() }

func (s *topicSubscription) Err() error {
	if cause := context.Cause(s.lifetime); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return s.inner.Err()
}

func (s *topicSubscription) Close() {
	s.stopWatchingDenials()
	s.inner.Close()
}
