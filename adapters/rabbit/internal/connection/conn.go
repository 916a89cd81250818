package connection

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

const (
	// heartbeat makes the library give up on a silent peer after one and a half times as long.
	heartbeat = 8 * time.Second
	// CallTimeout bounds one exchange. Declaring a quorum queue can take seconds.
	CallTimeout = 30 * time.Second
	// CloseTimeout is how long to wait for a channel or a consumer to close.
	CloseTimeout = 3 * time.Second
	// PollInterval is how often a wait checks for what no channel signals, such as a timeout or an alarm.
	PollInterval = 100 * time.Millisecond
)

// Conn is one connection. The AMQP library has no deadlines, so Conn keeps the socket
// and breaks it to end a call that is stuck.
type Conn struct {
	*amqp.Connection
	socket *redial.Socket
	// Major and Minor are the broker's version.
	Major, Minor int
	// alarm is the broker's reason for blocking this connection, or nil.
	alarm atomic.Pointer[string]
	// unblocked is when the last alarm ended.
	unblocked atomic.Pointer[time.Time]

	mu     sync.Mutex
	closed bool
	// kept has the channels that OpenChannel returned, and opening counts its calls that are under way.
	kept    []*amqp.Channel
	opening int
	// group owns the goroutines that end with the socket.
	group sync.WaitGroup
}

func dial(ctx context.Context, conf *config.Broker, url, name string, bufferWrites bool) (*Conn, error) {
	socket, login, err := openSocket(ctx, conf, url)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, socket.Break)()
	c := &Conn{socket: socket}
	c.unblocked.Store(new(time.Time))
	transport, err := c.transport(ctx, login.tls, bufferWrites)
	if err == nil {
		properties := amqp.NewConnectionProperties()
		properties.SetClientConnectionName(name)
		// Recovery stays off: after it, the library acks by tags that mean other messages.
		c.Connection, err = amqp.Open(transport, amqp.Config{
			SASL:  []amqp.Authentication{explicitRefusalAuth{login.auth, properties}},
			Vhost: login.vhost, Heartbeat: heartbeat, Properties: properties, Locale: "en_US",
		})
	}
	if err != nil {
		socket.Break()
		if transport != nil {
			_ = transport.Close()
		}
		c.group.Wait()
		return nil, fmt.Errorf("handshake with %s: %w", socket.RemoteAddr(), explainLogin(conf, err))
	}
	transport.frameMax.Store(int64(c.Config.FrameSize))
	if err := c.checkVersion(conf); err != nil {
		c.Close()
		return nil, err
	}
	blocks := c.NotifyBlocked(make(chan amqp.Blocking, 1))
	c.group.Go(func() { c.watchAlarms(blocks) })
	if plain, ok := login.auth.(*amqp.PlainAuth); ok && conf.TokenFile != "" {
		closes := c.NotifyClose(make(chan *amqp.Error, 1))
		c.group.Go(func() { c.renewToken(conf, plain.Password, closes) })
	}
	return c, nil
}

func (c *Conn) transport(ctx context.Context, tlsConf *tls.Config, bufferWrites bool) (*frameReader, error) {
	var transport net.Conn = c.socket
	if tlsConf != nil {
		encrypted := tls.Client(transport, tlsConf)
		if err := encrypted.HandshakeContext(ctx); err != nil {
			return nil, err
		}
		transport = tlsConn{encrypted, c.socket}
	}
	if bufferWrites {
		w := newWriteBuffer(transport)
		c.group.Go(w.run)
		transport = w
	}
	return newFrameReader(transport), nil
}

// tlsConn breaks the socket when the TLS layer above it fails, as at an alert.
type tlsConn struct {
	*tls.Conn
	socket *redial.Socket
}

func (s tlsConn) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err != nil && !errors.Is(err, net.ErrClosed) {
		s.socket.Break()
	}
	return n, err
}

func (c *Conn) checkVersion(conf *config.Broker) error {
	version, _ := c.Properties["version"].(string)
	_, err := fmt.Sscanf(version, "%d.%d", &c.Major, &c.Minor)
	if err != nil || c.Major < 3 || c.Major == 3 && c.Minor < 13 {
		return ConfigErrorf("brokers."+conf.Name, "the broker's version is %q: the router needs RabbitMQ 3.13 or later", version)
	}
	return nil
}

func (c *Conn) watchAlarms(blocks <-chan amqp.Blocking) {
	for block := range blocks {
		if block.Active {
			c.alarm.Store(&block.Reason)
		} else {
			c.unblocked.Store(new(time.Now()))
			c.alarm.Store(nil)
		}
	}
}

// Blocked returns an error while an alarm lasts.
func (c *Conn) Blocked() error {
	if reason := c.alarm.Load(); reason != nil {
		return &broker.OutageError{Cause: broker.Blocked, Err: fmt.Errorf("RabbitMQ has blocked publishing: %s", *reason)}
	}
	return nil
}

// Break closes the socket, which ends every call that is under way.
func (c *Conn) Break() { c.socket.Break() }

// Alive implements redial.Conn.
func (c *Conn) Alive() bool { return !c.IsClosed() && !c.socket.Broken() }

// Close implements redial.Conn.
func (c *Conn) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	watchdog := time.AfterFunc(time.Second, c.socket.Break)
	_ = c.Connection.Close() // an error means that it is closed already
	watchdog.Stop()
	c.socket.Break()
	c.group.Wait()
}

// Start runs a call to the broker in the background. If it takes too long, and
// no alarm explains that, the connection is given up.
func (c *Conn) Start(fn func() error) <-chan error {
	done := make(chan error, 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		done <- ErrLost
		return done
	}
	c.group.Go(func() {
		defer time.AfterFunc(CallTimeout, func() {
			if c.Blocked() == nil {
				c.socket.Break()
			}
		}).Stop()
		done <- fn()
	})
	return done
}

// Call runs fn as Start does, and waits for it. After an error fn may still be running, so what it
// writes may be read only after success.
func (c *Conn) Call(ctx context.Context, fn func() error) error {
	done := c.Start(fn)
	for {
		select {
		case err := <-done:
			return WithCause(err)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(PollInterval):
			if err := c.Blocked(); err != nil {
				return err
			}
		}
	}
}

// WithChannel runs fn on a channel of its own, since the broker refuses a request by closing the channel.
func (c *Conn) WithChannel(ctx context.Context, fn func(ch *amqp.Channel) error) error {
	return c.Call(ctx, func() error {
		ch, err := c.awaitChannel()
		if err != nil {
			return err
		}
		defer func() { _ = ch.Close() }() // fn has its answer by then
		return fn(ch)
	})
}

// OpenChannel opens a channel for the caller to keep, and prepares it. After a failure it closes the channel in the background.
func (c *Conn) OpenChannel(ctx context.Context, prepare func(*amqp.Channel) error) (*amqp.Channel, error) {
	if !c.reserveChannel() {
		return nil, fmt.Errorf("the broker's channel_max of %d leaves no channel for this route: raise it: %w", c.Config.ChannelMax, amqp.ErrChannelMax)
	}
	var kept *amqp.Channel
	defer func() { c.endReservation(kept) }()
	opened := make(chan *amqp.Channel, 1)
	err := c.Call(ctx, func() error {
		defer close(opened)
		ch, err := c.awaitChannel()
		if err != nil {
			return err
		}
		err = prepare(ch)
		opened <- ch
		return err
	})
	if err == nil {
		kept = <-opened
		return kept, nil
	}
	c.Start(func() error {
		if ch, ok := <-opened; ok {
			return ch.Close()
		}
		return nil
	})
	return nil, err
}
