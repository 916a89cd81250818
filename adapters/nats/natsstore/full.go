package natsstore

import (
	"context"
	"fmt"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/store"
)

// The server's codes for a publish that it has no room for.
const (
	codeServerFull jetstream.ErrorCode = 10023
	// codeStreamFull is for a stream at its max_bytes or max_msgs.
	codeStreamFull jetstream.ErrorCode = 10077
)

const (
	// probeKey in the status bucket is written only to see whether there is room. It expires with the reports.
	probeKey = "probe"
	// smallRecord is about the size of the record of an empty message.
	smallRecord = 1 << 10
	// fullTimeout keeps a store that is down from delaying a command.
	fullTimeout = 2 * time.Second
)

func isFull(err error) bool {
	return natsconn.HasCode(err, natsconn.CodeAccountFull) || natsconn.HasCode(err, codeServerFull) || natsconn.HasCode(err, codeStreamFull)
}

// noteIfFull reports whether err refuses a write for lack of room, and remembers that for Full.
func (s *Store) noteIfFull(err error) bool {
	if isFull(err) {
		s.refusedAt.Store(new(time.Now()))
	}
	return isFull(err)
}

// Full says which limit leaves the store no room for another parked message.
// It returns "" if there is room, or if the store does not answer.
func (s *Store) Full(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, fullTimeout)
	defer cancel()
	if s.jetStreamIsFull(ctx) {
		return "NATS has reached its max_file_store or the account's storage limit"
	}
	var limit string
	_ = s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error { // after an error no limit is known
		stream, err := s.lookUp(ctx, c, s.parked.conf.Name)
		if err != nil {
			return err
		}
		limit = reachedLimit(stream.CachedInfo(), smallRecord)
		if limit != "" || stream.CachedInfo().Config.MaxBytes <= 0 {
			return nil
		}
		// The router limits both streams or neither.
		return c.UnlessDenied(ctx, c.APISubject("STREAM.INFO", s.bodies.conf.Name), func(ctx context.Context) error {
			bodies, err := s.lookUp(ctx, c, s.bodies.conf.Name)
			if err == nil && bodies.CachedInfo().State.Msgs > 0 {
				limit = reachedLimit(bodies.CachedInfo(), uint64(c.MaxPayload()))
			}
			return err
		})
	})
	return limit
}

// jetStreamIsFull tries a write, because an account cannot see its server's limit.
func (s *Store) jetStreamIsFull(ctx context.Context) bool {
	if at := s.refusedAt.Load(); at != nil && time.Since(*at) < fullTimeout {
		return true
	}
	status := s.newBucket(store.StatusBucket).own
	return isFull(s.withStream(ctx, status, false, func(ctx context.Context, stream *natsconn.Stream) error {
		probe := &natsgo.Msg{Subject: status.prefix + probeKey, Data: make([]byte, smallRecord)}
		return stream.Conn.UnlessDenied(ctx, stream.Conn.PublishSubject(probe.Subject), func(ctx context.Context) error {
			_, err := stream.Publish(ctx, probe)
			return err
		})
	}))
}

// reachedLimit counts a stream as full when a message of its average size, or of least bytes, would not fit.
func reachedLimit(stream *jetstream.StreamInfo, least uint64) string {
	conf, state := &stream.Config, &stream.State
	average := max(state.Bytes/max(state.Msgs, 1), least)
	switch {
	case conf.MaxMsgs > 0 && state.Msgs >= uint64(conf.MaxMsgs):
		return fmt.Sprintf("stream %q has reached its max_msgs of %d", conf.Name, conf.MaxMsgs)
	case conf.MaxBytes > 0 && state.Bytes+average > uint64(conf.MaxBytes):
		return fmt.Sprintf("stream %q has reached its max_bytes of %d", conf.Name, conf.MaxBytes)
	}
	return ""
}
