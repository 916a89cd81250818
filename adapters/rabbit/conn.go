package rabbit

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

const (
	// heartbeat makes the client give up on a silent peer after one and a half times as long.
	heartbeat = 8 * time.Second
	// callTimeout bounds one exchange. Declaring a quorum queue can take seconds.
	callTimeout = 30 * time.Second
)

var errLost = errors.New("the connection to RabbitMQ was lost")

// conn is one connection. The client has no deadlines, so conn keeps the socket
// and breaks it to end a call that is stuck.
type conn struct {
	*amqp.Connection
	socket *redial.Socket
	// major and minor are the broker's version.
	major, minor int
	// alarm is the broker's reason for blocking this connection, or nil.
	alarm atomic.Pointer[string]
	// unblocked is when the last alarm ended.
	unblocked atomic.Pointer[time.Time]

	// group owns the goroutines that end with the socket.
	mu     sync.Mutex
	closed bool
	group  sync.WaitGroup
}

func dial(ctx context.Context, conf *config.Broker, url, name string, coalesce bool) (*conn, error) {
	uri, err := amqp.ParseURI(url)
	if err != nil {
		return nil, err
	}
	auth, err := authentication(conf)
	if err != nil {
		return nil, err
	}
	socket, err := redial.Dial(ctx, net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, socket.Break)()
	c := &conn{socket: socket}
	c.unblocked.Store(new(time.Time))
	transport, err := c.transport(ctx, conf, uri.Host, coalesce)
	if err == nil {
		properties := amqp.NewConnectionProperties()
		properties.SetClientConnectionName(name)
		// Recovery stays off: after it, the client acks by tags that mean other messages.
		c.Connection, err = amqp.Open(transport, amqp.Config{
			SASL:  []amqp.Authentication{frank{auth, properties}},
			Vhost: uri.Vhost, Heartbeat: heartbeat, Properties: properties, Locale: "en_US",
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
	if plain, ok := auth.(*amqp.PlainAuth); ok && conf.TokenFile != "" {
		closes := c.NotifyClose(make(chan *amqp.Error, 1))
		c.group.Go(func() { c.renewToken(conf, plain.Password, closes) })
	}
	return c, nil
}

func (c *conn) transport(ctx context.Context, conf *config.Broker, host string, coalesce bool) (*frameReader, error) {
	var transport net.Conn = c.socket
	if conf.TLS != nil {
		tlsConf, err := redial.TLS(conf.TLS)
		if err != nil {
			return nil, err
		}
		tlsConf.ServerName = host
		secured := tls.Client(transport, tlsConf)
		if err := secured.HandshakeContext(ctx); err != nil {
			return nil, err
		}
		transport = sealed{secured, c.socket}
	}
	if coalesce {
		w := newCoalescer(transport)
		c.group.Go(w.flush)
		transport = w
	}
	return newFrameReader(transport), nil
}

// sealed breaks the socket when the TLS layer above it fails, as at an alert.
type sealed struct {
	*tls.Conn
	socket *redial.Socket
}

func (s sealed) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err != nil && !errors.Is(err, net.ErrClosed) {
		s.socket.Break()
	}
	return n, err
}

func (c *conn) checkVersion(conf *config.Broker) error {
	version, _ := c.Properties["version"].(string)
	if _, err := fmt.Sscanf(version, "%d.%d", &c.major, &c.minor); err != nil || c.major < 3 || c.major == 3 && c.minor < 13 {
		return refuse("brokers."+conf.Name, "the broker's version is %q: the router needs RabbitMQ 3.13 or later", version)
	}
	return nil
}

func (c *conn) watchAlarms(blocks <-chan amqp.Blocking) {
	for block := range blocks {
		if block.Active {
			c.alarm.Store(&block.Reason)
		} else {
			c.unblocked.Store(new(time.Now()))
			c.alarm.Store(nil)
		}
	}
}

// blocked returns an error while an alarm lasts.
func (c *conn) blocked() error {
	if reason := c.alarm.Load(); reason != nil {
		return &broker.OutageError{Cause: broker.Blocked, Err: fmt.Errorf("RabbitMQ has blocked publishing: %s", *reason)}
	}
	return nil
}

// Alive implements redial.Conn.
func (c *conn) Alive() bool { return !c.IsClosed() && !c.socket.Broken() }

// Close implements redial.Conn.
func (c *conn) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	watchdog := time.AfterFunc(time.Second, c.socket.Break)
	_ = c.Connection.Close() // an error means that it is closed already
	watchdog.Stop()
	c.socket.Break()
	c.group.Wait()
}

// start runs a call to the broker in the background. If it takes too long, and
// no alarm explains that, the connection is given up.
func (c *conn) start(fn func() error) <-chan error {
	done := make(chan error, 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		done <- errLost
		return done
	}
	c.group.Go(func() {
		defer time.AfterFunc(callTimeout, func() {
			if c.blocked() == nil {
				c.socket.Break()
			}
		}).Stop()
		done <- fn()
	})
	return done
}

// call waits for start. After an error fn may still be running, so what it
// writes may be read only after success.
func (c *conn) call(ctx context.Context, fn func() error) error {
	done := c.start(fn)
	for {
		select {
		case err := <-done:
			return outage(err)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(sweepInterval):
			if err := c.blocked(); err != nil {
				return err
			}
		}
	}
}

func (c *conn) ask(ctx context.Context, fn func(ch *amqp.Channel) error) error {
	return c.call(ctx, func() error {
		ch, err := c.Channel()
		if err != nil {
			return err
		}
		defer func() { _ = ch.Close() }() // the answer is in hand
		return fn(ch)
	})
}
