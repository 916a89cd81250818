// Package source reads a JetStream stream through a durable pull consumer.
//
// A [Source] creates or checks the consumer (consumer.go), and starts a session that pulls
// and settles messages (session.go). Beside the session, a tracker saves the route's position
// as a checkpoint in the store (tracker.go). By comparing each checkpoint with the one before, it
// finds the messages that the stream discarded (discards.go) or the consumer skipped (skipped.go).
//
// One replica runs an ordered route (lease.go). Its session passes messages on in the stream's
// order (order.go), beginning with those that earlier sessions left unacked (recall.go).
//
// Of engine/ it may import message, config, broker and store.
package source

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/store"
)

// The metadata by which the router knows its own consumers.
const (
	metaDeployment = "router.deployment"
	metaRoute      = "router.route"
	// metaGeneration counts how often the consumer has been created again. It is absent the first time.
	metaGeneration = "router.generation"
)

// Store is what a source needs of the router's store.
type Store interface {
	Bucket(name store.BucketName) store.KV
	// Retrying counts a route's entries of attempts.
	Retrying(ctx context.Context, route string) (uint64, error)
}

// Source reads a stream through a durable pull consumer.
type Source struct {
	client *natsconn.Client
	store  Store
	conf   config.Source
	rules  *config.Rules
	// consumersInFile names the consumers that the file's routes use on this stream.
	consumersInFile []string
	// redirected means that the stream is not the routes file's, and that whoever called Redirect creates it.
	redirected bool
	// onPoll, if set, runs each time that a session polls its consumer.
	onPoll func(ctx context.Context, c *natsconn.Conn) error

	// routesFile is for the commands that incidents suggest.
	routesFile string
	tracker    *tracker
	idlePolls  *idlePolls
	// lease is nil unless the route is ordered.
	lease *lease
	// deferredAt is the stream's time when Prepare first left the consumer for Open to create.
	deferredAt atomic.Pointer[time.Time]
}

// RetryQueues implements broker.Source. JetStream redelivers after a delay, so it needs no retry queues.
func (s *Source) RetryQueues() broker.RetryQueues { return nil }

// New returns the source of one of the plan's routes.
func New(client *natsconn.Client, route *config.Route, plan *config.Plan, store Store) *Source {
	s := &Source{client: client, store: store, conf: route.From, rules: &route.Rules, routesFile: plan.Path, tracker: newTracker(store)}
	s.idlePolls = newIdlePolls(len(plan.Routes))
	if s.rules.Ordered {
		s.lease = newLease(s.tracker.bucket, s.storeKey("lease"), s.tracker.id)
	}
	for _, other := range plan.Routes {
		if other.From.Stream == route.From.Stream {
			s.consumersInFile = append(s.consumersInFile, consumerName(&other.From, &other.Rules))
		}
	}
	return s
}

// Redirect makes a new source read another stream than its route names. Each session
// runs onPoll whenever it polls its consumer, and is interrupted while that fails.
func (s *Source) Redirect(stream string, onPoll func(context.Context, *natsconn.Conn) error) {
	s.conf.Stream, s.redirected, s.onPoll = stream, true, onPoll
}

func consumerName(from *config.Source, rules *config.Rules) string {
	if from.Consumer != "" {
		return from.Consumer
	}
	return rules.Deployment + "-" + rules.Name
}

func (s *Source) consumerName() string { return consumerName(&s.conf, s.rules) }

// Prepare implements broker.Source.
func (s *Source) Prepare(ctx context.Context) error {
	_, err := s.bind(ctx, bindPrepare)
	return err
}

// Open implements broker.Source.
func (s *Source) Open(ctx context.Context) (broker.Session, error) {
	if s.lease != nil && !s.lease.acquire(ctx) {
		return nil, errStandby
	}
	snap, err := s.bind(ctx, bindOpen)
	if err != nil {
		if s.lease != nil {
			s.lease.release(ctx)
		}
		return nil, err
	}
	return startSession(s, &snap), nil
}

// Retrying counts the route's messages that wait for a retry.
// The store may still have entries of settled messages, so the consumer's unacked messages bound the count.
func (s *Source) Retrying(ctx context.Context) (uint64, error) {
	info, err := s.consumerInfo(ctx)
	if err != nil || info.NumAckPending == 0 {
		return 0, err
	}
	entries, err := s.store.Retrying(ctx, s.rules.Name)
	return min(entries, uint64(info.NumAckPending)), err
}

// Backlog counts the messages that have not been delivered yet.
func (s *Source) Backlog(ctx context.Context) (uint64, error) {
	info, err := s.consumerInfo(ctx)
	if err != nil {
		return 0, err
	}
	return info.NumPending, nil
}

func (s *Source) consumerInfo(ctx context.Context) (info *jetstream.ConsumerInfo, err error) {
	err = s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		consumer, err := c.JS.Consumer(ctx, s.conf.Stream, s.consumerName())
		if err == nil {
			info = consumer.CachedInfo()
		}
		return err
	})
	return info, err
}

// RouteName and the two methods below tell the store which entries of attempts it can delete.
func (s *Source) RouteName() string { return s.rules.Name }

// LastSequence returns the last sequence of the stream.
func (s *Source) LastSequence(ctx context.Context) (sequence uint64, err error) {
	err = s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		stream, err := c.JS.Stream(ctx, s.conf.Stream)
		if err != nil {
			return err
		}
		sequence = stream.CachedInfo().State.LastSeq
		return checkHasLeader(stream.CachedInfo().Cluster)
	})
	return sequence, err
}

// HasAckedThrough reports whether the consumer has acked all of its messages up to a sequence.
func (s *Source) HasAckedThrough(ctx context.Context, sequence uint64) (bool, error) {
	info, err := s.consumerInfo(ctx)
	if err == nil {
		err = checkHasLeader(info.Cluster)
	}
	if err != nil {
		return false, err
	}
	return info.AckFloor.Stream >= sequence || info.NumAckPending == 0 && info.NumPending == 0, nil
}

// checkHasLeader rejects an answer that may be from a replica that lags.
func checkHasLeader(cluster *jetstream.ClusterInfo) error {
	if cluster != nil && cluster.Name != "" && cluster.Leader == "" {
		return errors.New("there is no leader")
	}
	return nil
}
