package natsstore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/store"
)

// streamsAtStart are the streams that every router creates as it starts.
func (s *Store) streamsAtStart() []*ownStream {
	return []*ownStream{&s.parked, s.newBucket(store.ControlBucket).own, s.newBucket(store.StatusBucket).own}
}

// streamsOnDemand are created when they are first written to, unless the account requires a max_bytes.
func (s *Store) streamsOnDemand() []*ownStream {
	return []*ownStream{&s.attempts, &s.bodies, s.newBucket(store.JournalBucket).own}
}

// Prepare creates the stream of parked records, and checks that it never evicts one. If the account requires a
// max_bytes it creates the whole store, because other streams could reserve the rest of the account meanwhile.
func (s *Store) Prepare(ctx context.Context) error {
	return s.withStream(ctx, &s.parked, true, func(ctx context.Context, parked *natsconn.Stream) error {
		if err := checkNeverEvicts(&parked.Conf); err != nil {
			return err
		}
		if parked.Conf.MaxBytes > 0 && parked.Conn.Limits(ctx, parked.Conf.Replicas).Limits.MaxBytesRequired {
			return s.reserve(ctx, parked)
		}
		return nil
	})
}

// reserve creates the streams that are missing. It returns only a mistake in
// the routes file: after another error the first write tries again, and reports it.
func (s *Store) reserve(ctx context.Context, parked *natsconn.Stream) error {
	c := parked.Conn
	for _, own := range s.missing(ctx, c, slices.Concat(s.streamsAtStart(), s.streamsOnDemand())) {
		var err error
		if own == &s.bodies {
			err = s.createBodies(ctx, parked)
		} else {
			_, err = s.open(ctx, own, c, true)
		}
		if _, mistake := errors.AsType[*broker.ConfigError](err); mistake {
			return err
		}
	}
	return nil
}

// lookUpBriefly gives up soon, because a lookup may go unanswered while another replica creates the stream.
func (s *Store) lookUpBriefly(ctx context.Context, c *natsconn.Conn, own *ownStream) (stream jetstream.Stream, err error) {
	ctx, cancel := context.WithTimeout(ctx, firstLookupTimeout)
	defer cancel()
	err = c.UnlessDenied(ctx, c.APISubject("STREAM.INFO", own.conf.Name), func(ctx context.Context) (err error) {
		stream, err = s.lookUp(ctx, c, own.conf.Name)
		return err
	})
	return stream, err
}

// missing returns those of the streams that are seen not to exist.
func (s *Store) missing(ctx context.Context, c *natsconn.Conn, streams []*ownStream) []*ownStream {
	return slices.DeleteFunc(slices.Clone(streams), func(own *ownStream) bool {
		_, err := s.lookUpBriefly(ctx, c, own)
		return !errors.Is(err, jetstream.ErrStreamNotFound)
	})
}

// Inspect reports how durable the store is and what a router would create as it starts. It changes nothing.
func (s *Store) Inspect(ctx context.Context) (broker.Capabilities, error) {
	found := broker.Capabilities{Summary: fmt.Sprintf("stream %q", s.parked.conf.Name), Level: config.Stored}
	err := s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		var parked *natsconn.Stream
		err := c.FailIfDenied(ctx, c.APISubject("STREAM.INFO", s.parked.conf.Name), func(ctx context.Context) (err error) {
			parked, err = s.open(ctx, &s.parked, c, false)
			return err
		})
		switch {
		case errors.Is(err, store.ErrNotFound):
			found.Summary += " (to be created)"
		case err != nil:
			return err
		default:
			found.Level, found.Risks = natsconn.LevelOf(&parked.Conf), s.maxBytesRisks(ctx, c)
			if err := checkNeverEvicts(&parked.Conf); err != nil {
				return err
			}
		}
		streams := s.streamsAtStart()
		if (parked == nil || parked.Conf.MaxBytes > 0) && c.Limits(ctx, s.conf.Replicas).Limits.MaxBytesRequired {
			streams = append(streams, s.streamsOnDemand()...)
		}
		for _, own := range s.missing(ctx, c, streams) {
			found.ToCreate = append(found.ToCreate, natsconn.DescribeStream(own.conf.Name))
		}
		return nil
	})
	return found, err
}

// maxBytesRisks lists the streams that were created with another limit than store.max_bytes. The router never alters them.
func (s *Store) maxBytesRisks(ctx context.Context, c *natsconn.Conn) (risks []broker.Risk) {
	if s.conf.MaxBytes == 0 {
		return nil
	}
	for _, own := range []*ownStream{&s.parked, &s.bodies} {
		stream, err := s.lookUpBriefly(ctx, c, own)
		if err == nil && stream.CachedInfo().Config.MaxBytes != s.conf.MaxBytes {
			risks = append(risks, broker.Risk{
				What: fmt.Sprintf("stream %q exists with a max_bytes of %d, so store.max_bytes does not apply to it", own.conf.Name, stream.CachedInfo().Config.MaxBytes),
				Fix: fmt.Sprintf("make sure that it holds less than %d bytes, because NATS drops the excess, and run nats stream edit %s --max-bytes %[1]d",
					s.conf.MaxBytes, broker.ShellWord(own.conf.Name)),
			})
		}
	}
	return risks
}
