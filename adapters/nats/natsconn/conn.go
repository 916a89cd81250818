package natsconn

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/engine/broker"
)

// Conn is one connection. It never reconnects and buffers nothing for later, so
// a publish that has timed out cannot be stored long afterwards.
type Conn struct {
	*natsgo.Conn
	JS jetstream.JetStream
	// Lifetime ends when the connection does.
	Lifetime context.Context

	changes broker.ChangeLog
	// apiPrefix and inboxPrefix end in a dot.
	apiPrefix, inboxPrefix string

	mu             sync.Mutex
	denialHandlers map[*func(subject string)]struct{}
	subscriptions  map[*Subscription]struct{}
	// handledDenial is the latest that onAsyncError has passed on.
	handledDenial error
	// deniedAt has the subjects that UnlessDenied has seen denied.
	deniedAt map[string]time.Time
	// created has, by name, when each stream that this connection logged as created was created.
	created map[string]time.Time
	socket  *redial.Socket
	// dialErr is why there is no socket. The client would report only "no servers available".
	dialErr error
}

func (c *Conn) breakSocket() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.socket != nil {
		c.socket.Break()
	}
}

// Alive implements redial.Conn.
func (c *Conn) Alive() bool { return c.Lifetime.Err() == nil && !c.socket.Broken() }

// Close implements redial.Conn. The client flushes first, which a silent peer could prolong.
func (c *Conn) Close() {
	defer time.AfterFunc(time.Second, c.breakSocket).Stop()
	c.Conn.Close()
}

// onAsyncError tells the handlers of a denied publish. The server answers one with nothing but
// an error on the connection, whose text is the only place that has the subject.
func (c *Conn) onAsyncError(err error) {
	if !errors.Is(err, natsgo.ErrPermissionViolation) {
		return
	}
	text := err.Error()
	quoted, _ := strconv.QuotedPrefix(text[max(strings.IndexByte(text, '"'), 0):])
	subject, _ := strconv.Unquote(quoted)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handledDenial = err
	for sub := range c.subscriptions {
		sub.endIfDenied(err)
	}
	if strings.Contains(text, `Subscription to "$ROUTER.`) {
		return // only tail subscribes there, and a request that times out meanwhile has another cause
	}
	for handler := range c.denialHandlers {
		(*handler)(subject)
	}
}

// OnDenied calls fn, which must not block, with each subject that the server denies.
func (c *Conn) OnDenied(fn func(subject string)) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.denialHandlers[&fn] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.denialHandlers, &fn)
	}
}

// deniedTTL is how long a denial is remembered. Each one is a line in the server's log.
const deniedTTL = time.Minute

// UnlessDenied runs fn, which publishes to a subject that the user need not be
// allowed. It returns ErrDenied as soon as the server denies that subject.
func (c *Conn) UnlessDenied(ctx context.Context, subject string, fn func(context.Context) error) error {
	c.mu.Lock()
	at := c.deniedAt[subject]
	c.mu.Unlock()
	if time.Since(at) < deniedTTL {
		return ErrDenied
	}
	denied, err := c.untilDenied(ctx, subject, fn)
	if denied == "" {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deniedAt[subject] = time.Now()
	return ErrDenied
}

// FailIfDenied runs fn, which publishes to a subject that the user must be allowed.
// If the server denies that subject it fails at once, and not after a timeout.
func (c *Conn) FailIfDenied(ctx context.Context, subject string, fn func(context.Context) error) error {
	denied, err := c.untilDenied(ctx, subject, fn)
	if denied != "" {
		return deniedError(denied)
	}
	return err
}

// untilDenied ends fn's context if the server denies subject. It then returns the subject as the server named it.
func (c *Conn) untilDenied(ctx context.Context, subject string, fn func(context.Context) error) (denied string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := c.OnDenied(func(named string) {
		if c.DenialMatches(subject, named) {
			denied = named
			cancel()
		}
	})
	err = fn(ctx)
	stop()
	return denied, err
}

// WithTimeout runs fn with a context that ends after timeout, or with the connection.
// A request that was denied can only time out; the error then names the subject.
func (c *Conn) WithTimeout(ctx context.Context, timeout time.Duration, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(c.Lifetime, cancel)()
	var denied string
	stop := c.OnDenied(func(subject string) {
		if strings.HasPrefix(subject, "$") || strings.HasPrefix(subject, c.apiPrefix) || strings.HasPrefix(subject, c.inboxPrefix) {
			denied = subject
		}
	})
	err := fn(ctx)
	stop()
	switch {
	case err == nil:
		return nil
	case !c.Alive():
		return ErrConnectionLost
	case errors.Is(err, context.DeadlineExceeded) && denied != "":
		return deniedError(denied)
	case errors.Is(err, context.DeadlineExceeded):
		return &broker.OutageError{Cause: broker.TimedOut, Err: fmt.Errorf("JetStream does not answer: %w", err)}
	}
	return err
}
