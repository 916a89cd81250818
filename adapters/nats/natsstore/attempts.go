package natsstore

import (
	"context"
	"errors"
	"iter"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/store"
)

// attemptsOf is the filter for one route's entries.
func (s *Store) attemptsOf(route string) string { return s.attempts.prefix + route + ".*" }

// Retrying counts a route's entries of attempts, which is how many of its
// messages wait at their source for a retry or are being retried.
func (s *Store) Retrying(ctx context.Context, route string) (count uint64, err error) {
	err = s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) (err error) {
		count, err = c.CountSubjects(ctx, s.attempts.conf.Name, s.attemptsOf(route))
		return err
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0, nil
	}
	return count, err
}

// nextAttempts returns the first entry under filter after a sequence, or store.ErrNotFound.
func (s *Store) nextAttempts(ctx context.Context, filter string, after uint64) (entry *natsconn.StoredMessage, err error) {
	err = s.withStream(ctx, &s.attempts, false, func(ctx context.Context, stream *natsconn.Stream) (err error) {
		entry, err = stream.Conn.GetStored(ctx, stream.Conf.Name, natsconn.Lookup{Sequence: after + 1, Filter: filter})
		return err
	})
	return entry, err
}

// attemptsBetween yields entries oldest first, and ends at its first error. It
// gets them one by one, because the router needs no permission for consumers here.
func (s *Store) attemptsBetween(ctx context.Context, filter string, after, through uint64) iter.Seq2[*natsconn.StoredMessage, error] {
	return func(yield func(*natsconn.StoredMessage, error) bool) {
		for {
			entry, err := s.nextAttempts(ctx, filter, after)
			if errors.Is(err, store.ErrNotFound) || err == nil && entry.Sequence > through || !yield(entry, err) || err != nil {
				return
			}
			after = entry.Sequence
		}
	}
}
