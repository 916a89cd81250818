package source

import (
	"context"
	"fmt"
	"strings"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
)

// denial is a pull or an ack that NATS has denied. Both are plain publishes, so no call fails.
type denial struct {
	subject string
	err     error
}

// noteDenial stops the session's pulls if the denied subject is its own. It runs on the connection's goroutine.
func (s *session) noteDenial(c *natsconn.Conn, subject string) {
	stream, consumer := s.initial.consumer.Stream, s.initial.consumer.Name
	what, toAllow := "acks", ackFilter(subject, stream, consumer)
	if c.DenialMatches(c.PullSubject(stream, consumer), subject) {
		what, toAllow = "pulls", subject
	}
	if toAllow == "" {
		return
	}
	err := &broker.OutageError{Cause: broker.Denied, Err: fmt.Errorf(
		"NATS denies this user the %s for consumer %q: allow %q in the user's publish permissions", what, consumer, toAllow)}
	if s.denied.CompareAndSwap(nil, &denial{subject, err}) {
		s.pollSoon()
	}
}

// ackFilter returns the filter that covers a consumer's acks, or "" if subject is not one of them.
func ackFilter(subject, stream, consumer string) string {
	// The longer form of an ack has a domain and an account before the stream.
	const shortForm, longForm = 9, 11
	tokens, streamAt := strings.Split(subject, "."), 2
	if len(tokens) >= longForm {
		streamAt = 4
	}
	if len(tokens) < shortForm || !strings.HasPrefix(subject, "$JS.ACK.") || tokens[streamAt] != stream || tokens[streamAt+1] != consumer {
		return ""
	}
	return strings.Join(tokens[:streamAt+2], ".") + ".>"
}

// recheckDenial returns the error of a denial that still holds, and forgets one that does not. It pulls no message, and acks none.
func (s *session) recheckDenial(ctx context.Context, c *natsconn.Conn) error {
	denied := s.denied.Load()
	if denied == nil {
		return nil
	}
	if c.CheckPublish(ctx, denied.subject) != nil {
		return denied.err
	}
	s.denied.Store(nil)
	return nil
}
