package natsconn

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"wasmrouter/engine/broker"
	"wasmrouter/internal/wait"
)

// Subscription is a core NATS subscription that the server has accepted.
type Subscription struct {
	*natsgo.Subscription
	// Lifetime ends with the connection, at Close, or when a reloaded server denies the subject. Err says which.
	Lifetime context.Context

	conn    *Conn
	subject string
	end     context.CancelCauseFunc
}

// Listen subscribes, in a queue group unless that is empty, and returns once the server has accepted or denied that.
func (c *Conn) Listen(ctx context.Context, subject, group string, handler natsgo.MsgHandler) (*Subscription, error) {
	s := &Subscription{conn: c, subject: subject}
	s.Lifetime, s.end = context.WithCancelCause(c.Lifetime)
	c.mu.Lock()
	c.subscriptions[s] = struct{}{} // first, so that no denial can come too early
	c.mu.Unlock()
	var err error
	s.Subscription, err = c.QueueSubscribe(subject, group, handler)
	if err != nil {
		s.Close()
		return nil, &broker.OutageError{Cause: broker.Unreachable, Err: fmt.Errorf("subscribing to %q: %w", subject, err)}
	}
	if err := c.Sync(ctx); err != nil {
		s.Close()
		return nil, err
	}
	c.waitForDenials(ctx)
	if err := s.Err(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// waitForDenials returns once onAsyncError has had every denial that has arrived. The client
// hands them over on a goroutine of its own, in order, and shows only the last.
func (c *Conn) waitForDenials(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, answerGrace)
	defer cancel()
	for {
		last := c.LastError()
		c.mu.Lock()
		isHandled := !errors.Is(last, natsgo.ErrPermissionViolation) || errors.Is(last, c.handledDenial)
		c.mu.Unlock()
		if isHandled || !wait.Sleep(ctx, time.Millisecond) {
			return
		}
	}
}

// Sync returns once the server has handled all that was sent to it.
func (c *Conn) Sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, APITimeout)
	defer cancel()
	if err := c.FlushWithContext(ctx); err != nil {
		return &broker.OutageError{Cause: broker.Unreachable, Err: fmt.Errorf("NATS does not answer: %w", err)}
	}
	return nil
}

// endIfDenied reads the error's text, which is the only place where the server says what it has denied.
func (s *Subscription) endIfDenied(err error) {
	if errors.Is(err, natsgo.ErrPermissionViolation) && strings.Contains(err.Error(), fmt.Sprintf("Subscription to %q", s.subject)) {
		s.end(&broker.OutageError{Cause: broker.Denied, Err: fmt.Errorf(
			"NATS denies this user a subscription to %q: allow it in the user's subscribe permissions", s.subject)})
	}
}

// Err says why the subscription has ended. It is nil until then.
func (s *Subscription) Err() error {
	cause := context.Cause(s.Lifetime)
	if errors.Is(cause, context.Canceled) {
		return &broker.OutageError{Cause: broker.Unreachable, Err: ErrConnectionLost}
	}
	return cause
}

// Close unsubscribes, and drops the messages that the handler has not been given.
func (s *Subscription) Close() {
	s.end(natsgo.ErrBadSubscription)
	_ = s.Unsubscribe() // fails only if it has already ended, or never began
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	delete(s.conn.subscriptions, s)
}
