package natsstore

import (
	"context"
	"errors"
	"slices"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/store"
)

// runStream is a stream that `run` writes to, with a subject of the form that it writes and the requests that it makes.
type runStream struct {
	own      *ownStream
	subject  string
	requests []string
}

// runStreams leaves out the journal, which only commands write.
func (s *Store) runStreams(c *natsconn.Conn) []runStream {
	const word = "check"
	control, status := s.newBucket(store.ControlBucket).own, s.newBucket(store.StatusBucket).own
	get := func(own *ownStream) string { return c.APISubject("STREAM.MSG.GET", own.conf.Name) }
	return []runStream{
		{&s.parked, s.parked.prefix + word + "." + word, []string{get(&s.parked)}},
		{&s.attempts, s.attempts.prefix + word + "." + word, []string{get(&s.attempts), c.APISubject("STREAM.MSG.DELETE", s.attempts.conf.Name)}},
		{&s.bodies, s.bodies.prefix + "C." + word, []string{
			s.bodies.prefix + "M." + word, c.APISubject("DIRECT.GET", s.bodies.conf.Name, s.bodies.prefix+"M", word),
		}},
		{control, control.prefix + word, []string{get(control)}},
		{status, status.prefix + word, []string{get(status)}},
	}
}

// CheckAccess implements broker.Endpoint. It also checks that the account has room for the streams that are missing.
func (s *Store) CheckAccess(ctx context.Context) error {
	return s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		var subjects []string
		var missing []*ownStream
		var existing []runStream
		for _, stream := range s.runStreams(c) {
			name := stream.own.conf.Name
			subjects = slices.Concat(subjects, stream.requests, []string{c.PublishSubject(stream.subject), c.APISubject("STREAM.INFO", name)})
			err := c.UnlessDenied(ctx, c.APISubject("STREAM.INFO", name), func(ctx context.Context) error {
				_, err := s.lookUp(ctx, c, name)
				return err
			})
			switch {
			case err == nil:
				existing = append(existing, stream)
			case errors.Is(err, jetstream.ErrStreamNotFound):
				subjects, missing = append(subjects, c.APISubject("STREAM.CREATE", name)), append(missing, stream.own)
			case !errors.Is(err, natsconn.ErrDenied): // CheckPublish names it with the others
				return err
			}
		}
		if err := c.CheckPublish(ctx, subjects...); err != nil {
			return err
		}
		for _, stream := range existing {
			if err := s.checkReachable(ctx, c, stream); err != nil {
				return err
			}
		}
		return s.checkCanCreate(ctx, c, missing)
	})
}

// checkReachable fails if a stream in another domain or account does not get what is
// published to it. It sends a message that is meant for another stream, which this one refuses.
func (s *Store) checkReachable(ctx context.Context, c *natsconn.Conn, stream runStream) error {
	if !c.IsRemote() {
		return nil
	}
	_, err := c.JS.PublishMsg(ctx, &natsgo.Msg{Subject: c.PublishSubject(stream.subject)}, jetstream.WithExpectStream("*"))
	if _, answered := errors.AsType[*jetstream.APIError](err); answered {
		return nil
	}
	return s.explainUnanswered(c, stream.own, err)
}

// checkCanCreate fails if the server is seen to refuse one of the streams.
func (s *Store) checkCanCreate(ctx context.Context, c *natsconn.Conn, missing []*ownStream) error {
	if len(missing) == 0 {
		return nil
	}
	if s.conf.Replicas > 1 && !c.MayBeClustered() {
		return s.notClusteredError()
	}
	limited := 0
	for _, own := range missing {
		if own.conf.MaxBytes > 0 {
			limited++
		}
		err := c.UnlessDenied(ctx, c.APISubject("STREAM.NAMES"), func(ctx context.Context) error {
			other, err := c.JS.StreamNameBySubject(ctx, own.prefix+">")
			if err == nil && other != own.conf.Name {
				return own.overlapError()
			}
			return nil // after an error nothing is known to overlap
		})
		if err != nil && !errors.Is(err, natsconn.ErrDenied) {
			return err
		}
	}
	account := c.Limits(ctx, s.conf.Replicas)
	if limit := account.Limits.MaxStreams; limit > 0 && account.Streams+len(missing) > limit {
		return natsconn.ConfigErrorf("store", "needs %d more streams, and one for operations, but the account has %d of its max_streams of %d: "+
			"raise that limit, or put the store on another broker", len(missing), account.Streams, limit)
	}
	if limited > 0 && !account.AllowsEach(limited, s.conf.MaxBytes) {
		return s.tooLargeError()
	}
	return nil
}
