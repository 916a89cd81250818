package natsconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"strings"
	"syscall"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/internal/wait"
)

func (cl *Client) dial(ctx context.Context, url string) (*Conn, error) {
	options, err := cl.credentials()
	if cl.Conf.Embedded != nil && errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; the broker at %s is embedded, and has not been started", err, url)
	}
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	c := &Conn{
		Lifetime: life, changes: cl.Changes, apiPrefix: apiPrefix(cl.Conf), inboxPrefix: natsgo.InboxPrefix,
		denialHandlers: map[*func(string)]struct{}{}, deniedAt: map[string]time.Time{}, created: map[string]time.Time{},
		subscriptions: map[*Subscription]struct{}{},
	}
	if prefix := cl.Conf.InboxPrefix; prefix != "" {
		options, c.inboxPrefix = append(options, natsgo.CustomInboxPrefix(prefix)), prefix+"."
	}
	defer context.AfterFunc(ctx, c.breakSocket)()
	c.Conn, err = natsgo.Connect(url, append(options,
		natsgo.Name("router"),
		natsgo.NoReconnect(),
		natsgo.SkipHostLookup(),
		natsgo.SetCustomDialer(dialer{ctx, c, cl.Conf.Embedded != nil}),
		natsgo.Timeout(redial.AttemptTimeout),
		natsgo.FlusherTimeout(APITimeout),
		natsgo.PingInterval(2*time.Second),
		natsgo.MaxPingsOutstanding(3),
		natsgo.ClosedHandler(func(*natsgo.Conn) { end() }),
		natsgo.ErrorHandler(func(_ *natsgo.Conn, _ *natsgo.Subscription, err error) { c.onAsyncError(err) }),
	)...)
	if err != nil {
		end()
		return nil, cl.describeDialError(c, err)
	}
	var major, minor int
	_, err = fmt.Sscanf(c.ConnectedServerVersion(), "%d.%d", &major, &minor)
	if err == nil && major == 2 && minor < 10 {
		err = ConfigErrorf("brokers."+cl.Conf.Name, "the server is NATS %s: upgrade it to 2.10 or later", c.ConnectedServerVersion())
	} else {
		c.JS, err = jetstream.NewWithAPIPrefix(c.Conn, c.apiPrefix)
	}
	if err == nil {
		err = c.checkInbox(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	cl.hasConnected.Store(true)
	return c, nil
}

// handshakeAdvice returns what to add to the error of a failed Connect, if the
// router and the server may disagree about how a connection begins.
func (cl *Client) handshakeAdvice(err error) string {
	first := cl.Conf.TLS != nil && cl.Conf.TLS.HandshakeFirst
	_, plaintext := errors.AsType[tls.RecordHeaderError](err)
	silent := errors.Is(err, io.EOF) || errors.Is(err, redial.ErrNoAnswer)
	switch {
	case cl.hasConnected.Load() || cl.Conf.Embedded != nil || strings.HasPrefix(cl.Conf.URLs[0], "ws"):
		return ""
	case first && plaintext:
		return "; the server does not begin with the TLS handshake: remove tls.handshake_first"
	case !first && silent:
		return "; if the server has handshake_first, set tls.handshake_first = true; if this is its WebSocket port, begin the URL with ws:// or wss://"
	}
	return ""
}

// describeDialError names the address and the cause of a failed dial. It never quotes the URL, which may hold a secret.
func (cl *Client) describeDialError(c *Conn, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.dialErr != nil && cl.Conf.Embedded != nil:
		return fmt.Errorf("%w; this broker is embedded, and is not running", c.dialErr)
	case c.dialErr != nil:
		return c.dialErr
	case c.socket != nil:
		return fmt.Errorf("handshake with %s: %w", c.socket.RemoteAddr(), err)
	}
	return err
}

// credentials reads the broker's files as they are now.
func (cl *Client) credentials() ([]natsgo.Option, error) {
	var options []natsgo.Option
	password, err := redial.Secret(cl.Conf.Password, cl.Conf.PasswordFile)
	if err != nil {
		return nil, err
	}
	token, err := redial.Secret(cl.Conf.Token, cl.Conf.TokenFile)
	if err != nil {
		return nil, err
	}
	options = append(options, natsgo.UserInfo(cl.Conf.User, password), natsgo.Token(token))
	if cl.Conf.CredsFile != "" {
		options = append(options, natsgo.UserCredentials(cl.Conf.CredsFile))
	}
	if cl.Conf.NKeyFile != "" {
		option, err := natsgo.NkeyOptionFromSeed(cl.Conf.NKeyFile)
		if err != nil {
			return nil, fmt.Errorf("reading nkey_file: %w", err)
		}
		options = append(options, option)
	}
	if cl.Conf.TLS != nil {
		conf, err := redial.TLS(cl.Conf.TLS)
		if err != nil {
			return nil, err
		}
		options = append(options, natsgo.Secure(conf))
		if cl.Conf.TLS.HandshakeFirst {
			options = append(options, natsgo.TLSHandshakeFirst())
		}
	}
	return options, nil
}

// dialer gives a Conn its socket, so that the Conn can break it.
type dialer struct {
	ctx      context.Context
	conn     *Conn
	embedded bool
}

// handoverTime is how long an embedded server's port may be closed while one process takes the server over from another.
const handoverTime = 2 * time.Second

func (d dialer) Dial(_, address string) (net.Conn, error) {
	deadline := time.Now().Add(handoverTime)
	socket, err := redial.Dial(d.ctx, address)
	for d.embedded && errors.Is(err, syscall.ECONNREFUSED) && time.Now().Before(deadline) && wait.Sleep(d.ctx, 50*time.Millisecond) {
		socket, err = redial.Dial(d.ctx, address)
	}
	d.conn.mu.Lock()
	defer d.conn.mu.Unlock()
	d.conn.dialErr = err
	if err != nil {
		return nil, err
	}
	d.conn.socket = socket
	return socket, d.ctx.Err()
}
