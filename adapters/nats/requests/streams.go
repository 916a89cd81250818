package requests

import (
	"context"
	"errors"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
)

// lookupTimeout is short, because requests must start even while JetStream does not answer.
const lookupTimeout = 2 * time.Second

// streamView is how much the router could see of the streams.
type streamView int

const (
	// streamsSeen includes a server or an account with no JetStream.
	streamsSeen streamView = iota
	streamsDenied
	streamsSilent
	// streamsNotAsked is for a subject that begins with a placeholder, and so overlaps every stream.
	streamsNotAsked
)

func (v streamView) facts() []string {
	const unknown = "the router cannot tell whether a stream captures the subject, because "
	switch v {
	case streamsDenied:
		return []string{unknown + "this user may not ask for the names of streams"}
	case streamsSilent:
		return []string{unknown + "JetStream does not answer"}
	case streamsNotAsked:
		return []string{unknown + "it begins with a placeholder"}
	default:
		return nil
	}
}

// watchedSubject is a subject of requests. No stream may capture it, because the stream's ack would reach the caller before the answer.
type watchedSubject struct {
	client *natsconn.Client
	// key is the subject's key in the routes file.
	key    string
	filter string
}

// checkNoStream returns a *broker.ConfigError if it sees a stream that would answer on the subject.
func (w watchedSubject) checkNoStream(ctx context.Context) (streamView, error) {
	for _, declared := range w.client.Conf.Streams {
		if natsconn.AnyOverlaps(declared.Subjects, w.filter) {
			return streamsSeen, w.capturedError(declared.Name)
		}
	}
	conn, err := w.client.Connect(ctx)
	if err != nil {
		return streamsSilent, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	names, err := w.streamNames(ctx, conn)
	switch {
	case errors.Is(err, natsconn.ErrDenied):
		return streamsDenied, nil
	case errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount), errors.Is(err, natsgo.ErrNoResponders) && !conn.IsRemote():
		return streamsSeen, nil
	case err != nil:
		return streamsSilent, nil
	}
	for _, name := range names {
		if sendsAcks(ctx, conn, name) {
			return streamsSeen, w.capturedError(name)
		}
	}
	return streamsSeen, nil
}

func (w watchedSubject) streamNames(ctx context.Context, conn *natsconn.Conn) (names []string, _ error) {
	err := conn.UnlessDenied(ctx, conn.APISubject("STREAM.NAMES"), func(ctx context.Context) error {
		lister := conn.JS.StreamNames(ctx, jetstream.WithStreamListSubject(w.filter))
		for name := range lister.Name() {
			names = append(names, name)
		}
		return lister.Err()
	})
	return names, err
}

// sendsAcks is false only for a stream that is gone, or is seen to have no_ack. Such a stream records requests and does not disturb them.
func sendsAcks(ctx context.Context, conn *natsconn.Conn, name string) bool {
	var stream jetstream.Stream
	err := conn.UnlessDenied(ctx, conn.APISubject("STREAM.INFO", name), func(ctx context.Context) (err error) {
		stream, err = conn.JS.Stream(ctx, name)
		return err
	})
	if err != nil {
		return !errors.Is(err, jetstream.ErrStreamNotFound)
	}
	return !stream.CachedInfo().Config.NoAck
}

func (w watchedSubject) capturedError(stream string) error {
	return natsconn.ConfigErrorf(w.key,
		"stream %q captures %q, and its ack would be taken for the answer: use a subject that no stream has, or take this one out of the stream", stream, w.filter)
}
