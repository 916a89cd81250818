package nats

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/engine/broker"
)

var errLost = errors.New("the connection to NATS was lost")

// conn is one connection. It never reconnects and buffers nothing for later, so
// a publish that was given up on cannot be stored long afterwards.
type conn struct {
	*natsgo.Conn
	js jetstream.JetStream
	// life ends when the connection does.
	life context.Context

	mu       sync.Mutex
	watchers map[*func(subject string)]struct{}
	// deniedAt has the subjects that unlessDenied has seen denied.
	deniedAt map[string]time.Time
	socket   *redial.Socket
	// dialErr is why there is no socket. The client would report only "no servers available".
	dialErr error
}

func (b *Broker) dial(ctx context.Context, url string) (*conn, error) {
	options, err := b.credentials()
	if b.conf.Embedded != nil && errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; the broker at %s is embedded, and only `router run` starts it", err, url)
	}
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	c := &conn{life: life, watchers: map[*func(string)]struct{}{}, deniedAt: map[string]time.Time{}}
	defer context.AfterFunc(ctx, c.breakSocket)()
	c.Conn, err = natsgo.Connect(url, append(options,
		natsgo.Name("router"),
		natsgo.NoReconnect(),
		natsgo.SkipHostLookup(),
		natsgo.SetCustomDialer(dialer{ctx, c}),
		natsgo.Timeout(redial.AttemptTimeout),
		natsgo.FlusherTimeout(apiTimeout),
		natsgo.PingInterval(2*time.Second),
		natsgo.MaxPingsOutstanding(3),
		natsgo.ClosedHandler(func(*natsgo.Conn) { end() }),
		natsgo.ErrorHandler(func(_ *natsgo.Conn, _ *natsgo.Subscription, err error) { c.noticed(err) }),
	)...)
	if err != nil {
		end()
		return nil, b.explain(c, err)
	}
	var major, minor int
	if _, err = fmt.Sscanf(c.ConnectedServerVersion(), "%d.%d", &major, &minor); err == nil && major == 2 && minor < 10 {
		err = refuse("brokers."+b.conf.Name, "the server is NATS %s: upgrade it to 2.10 or later", c.ConnectedServerVersion())
	} else {
		c.js, err = jetstream.New(c.Conn)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// explain names the address and the cause of a failed dial. It never quotes the URL, which may hold a secret.
func (b *Broker) explain(c *conn, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.dialErr != nil && b.conf.Embedded != nil:
		return fmt.Errorf("%w; this broker is embedded, and only `router run` starts it", c.dialErr)
	case c.dialErr != nil:
		return c.dialErr
	case c.socket != nil:
		return fmt.Errorf("handshake with %s: %w", c.socket.RemoteAddr(), err)
	}
	return err
}

// credentials reads the broker's files as they are now.
func (b *Broker) credentials() ([]natsgo.Option, error) {
	var options []natsgo.Option
	password, err := redial.Secret(b.conf.Password, b.conf.PasswordFile)
	if err != nil {
		return nil, err
	}
	token, err := redial.Secret(b.conf.Token, b.conf.TokenFile)
	if err != nil {
		return nil, err
	}
	options = append(options, natsgo.UserInfo(b.conf.User, password), natsgo.Token(token))
	if b.conf.CredsFile != "" {
		options = append(options, natsgo.UserCredentials(b.conf.CredsFile))
	}
	if b.conf.NKeyFile != "" {
		option, err := natsgo.NkeyOptionFromSeed(b.conf.NKeyFile)
		if err != nil {
			return nil, fmt.Errorf("reading nkey_file: %w", err)
		}
		options = append(options, option)
	}
	if b.conf.TLS != nil {
		conf, err := redial.TLS(b.conf.TLS)
		if err != nil {
			return nil, err
		}
		options = append(options, natsgo.Secure(conf))
	}
	return options, nil
}

// dialer lets a conn keep hold of its socket.
type dialer struct {
	ctx  context.Context
	conn *conn
}

func (d dialer) Dial(_, address string) (net.Conn, error) {
	socket, err := redial.Dial(d.ctx, address)
	d.conn.mu.Lock()
	defer d.conn.mu.Unlock()
	if d.conn.dialErr = err; err != nil {
		return nil, err
	}
	d.conn.socket = socket
	return socket, d.ctx.Err()
}

func (c *conn) breakSocket() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.socket != nil {
		c.socket.Break()
	}
}

// Alive implements redial.Conn.
func (c *conn) Alive() bool { return c.life.Err() == nil && !c.socket.Broken() }

// Close implements redial.Conn. The client flushes first, which a silent peer could prolong.
func (c *conn) Close() {
	defer time.AfterFunc(time.Second, c.breakSocket).Stop()
	c.Conn.Close()
}

// noticed passes on a denied publish. The server answers one with nothing but
// an error on the connection, whose text is the only place that has the subject.
func (c *conn) noticed(err error) {
	if !errors.Is(err, natsgo.ErrPermissionViolation) {
		return
	}
	text := err.Error()
	quoted, _ := strconv.QuotedPrefix(text[max(strings.IndexByte(text, '"'), 0):])
	subject, _ := strconv.Unquote(quoted)
	c.mu.Lock()
	defer c.mu.Unlock()
	for watcher := range c.watchers {
		(*watcher)(subject)
	}
}

// onDenied calls fn, which must not block, with each subject that the server denies.
func (c *conn) onDenied(fn func(subject string)) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers[&fn] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watchers, &fn)
	}
}

// errDenied is from unlessDenied.
var errDenied = errors.New("NATS denies this user the subject")

// deniedLife is how long a denial is remembered. Each one is a line in the server's log.
const deniedLife = time.Minute

// unlessDenied runs fn, which publishes to a subject that the user need not be
// allowed. It returns errDenied as soon as the server denies that subject.
func (c *conn) unlessDenied(ctx context.Context, subject string, fn func(context.Context) error) error {
	c.mu.Lock()
	at := c.deniedAt[subject]
	c.mu.Unlock()
	if time.Since(at) < deniedLife {
		return errDenied
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer c.onDenied(func(denied string) {
		if denied == subject {
			c.deniedAt[subject] = time.Now() // noticed holds c.mu
			cancel(errDenied)
		}
	})()
	err := fn(ctx)
	if errors.Is(context.Cause(ctx), errDenied) {
		return errDenied
	}
	return err
}

// bounded runs fn with a context that ends after timeout, or with the connection.
// A request that was denied can only time out; the error then names the subject.
func (c *conn) bounded(ctx context.Context, timeout time.Duration, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	var denied string
	stop := c.onDenied(func(subject string) {
		if strings.HasPrefix(subject, "$") || strings.HasPrefix(subject, natsgo.InboxPrefix) {
			denied = subject
		}
	})
	err := fn(ctx)
	stop()
	switch {
	case err == nil:
		return nil
	case !c.Alive():
		return errLost
	case errors.Is(err, context.DeadlineExceeded) && denied != "":
		return &broker.OutageError{Cause: broker.Denied, Err: fmt.Errorf("NATS denies this user the subject %q", denied)}
	case errors.Is(err, context.DeadlineExceeded):
		return &broker.OutageError{Cause: broker.TimedOut, Err: fmt.Errorf("JetStream does not answer: %w", err)}
	}
	return err
}
