package connection

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/engine/config"
)

// linksPerSession is half of RabbitMQ's default limit.
const linksPerSession = 128

// conn10 is an AMQP 1.0 connection, which RabbitMQ 4 accepts on the port of AMQP 0-9-1.
// The router uses it only for idle consumers: a 1.0 receiver that grants no credit gets no message.
type conn10 struct {
	client *amqp10.Conn
	socket *redial.Socket

	mu sync.Mutex
	// openSessions has the session that takes the next receiver of each purpose. A refused
	// receiver can end its whole session, so purposes do not share one.
	openSessions map[IdlePurpose]*session10
}

// session10 is closed once it takes no more receivers and has none left. conn10.mu guards receivers.
type session10 struct {
	*amqp10.Session
	receivers int
}

func dial10(ctx context.Context, conf *config.Broker, address string) (*conn10, error) {
	socket, login, err := openSocket(ctx, conf, address)
	if err != nil {
		return nil, err
	}
	options := &amqp10.ConnOptions{
		ContainerID: "router idle consumers " + rand.Text(), HostName: "vhost:" + login.vhost,
		SASLType: amqp10.SASLTypeExternal(""), IdleTimeout: 2 * heartbeat,
	}
	if plain, ok := login.auth.(*amqp.PlainAuth); ok {
		options.SASLType = amqp10.SASLTypePlain(plain.Username, plain.Password)
	}
	var transport net.Conn = socket
	if login.tls != nil {
		transport = tls.Client(socket, login.tls)
	}
	client, err := amqp10.NewConn(ctx, transport, options)
	if err != nil {
		socket.Break()
		return nil, fmt.Errorf("AMQP 1.0 handshake with %s: %w", socket.RemoteAddr(), err)
	}
	return &conn10{client: client, socket: socket, openSessions: map[IdlePurpose]*session10{}}, nil
}

// Alive implements redial.Conn.
func (c *conn10) Alive() bool {
	select {
	case <-c.client.Done():
		return false
	default:
		return !c.socket.Broken()
	}
}

// Close implements redial.Conn.
func (c *conn10) Close() {
	defer time.AfterFunc(time.Second, c.socket.Break).Stop()
	_ = c.client.Close() // an error means that it is closed already
}

func (c *conn10) acquireSession(ctx context.Context, purpose IdlePurpose) (*session10, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.openSessions[purpose]
	if s == nil || s.receivers == linksPerSession {
		opened, err := c.client.NewSession(ctx, nil)
		if err != nil {
			return nil, err
		}
		s = &session10{Session: opened}
		c.openSessions[purpose] = s
	}
	s.receivers++
	return s, nil
}

// releaseSession gives up one receiver's place. After a failure the session takes no more.
func (c *conn10) releaseSession(purpose IdlePurpose, s *session10, failed bool) {
	c.mu.Lock()
	s.receivers--
	if failed && c.openSessions[purpose] == s {
		delete(c.openSessions, purpose)
	}
	unused := s.receivers == 0 && c.openSessions[purpose] != s
	c.mu.Unlock()
	if unused {
		ctx, cancel := context.WithTimeout(context.Background(), CloseTimeout)
		defer cancel()
		_ = s.Close(ctx) // failing that, it ends with the connection
	}
}

// receiver10 is an idle consumer on a conn10.
type receiver10 struct {
	stop context.CancelFunc
	// ended is closed once the receiver is detached, and err then says why.
	ended chan struct{}
	err   error
}

func (c *conn10) attach(ctx context.Context, queue string, purpose IdlePurpose) (IdleConsumer, error) {
	session, err := c.acquireSession(ctx, purpose)
	if err != nil {
		return nil, err
	}
	link, err := session.NewReceiver(ctx, "/queues/"+url.PathEscape(queue), &amqp10.ReceiverOptions{Credit: -1})
	if err != nil {
		c.releaseSession(purpose, session, true)
		return nil, err
	}
	receiving, stop := context.WithCancel(context.Background())
	r := &receiver10{stop: stop, ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		_, r.err = link.Receive(receiving, nil) // with no credit, it returns only at the receiver's end
		ctx, cancel := context.WithTimeout(context.Background(), CloseTimeout)
		defer cancel()
		err := link.Close(ctx)
		if errors.Is(err, context.DeadlineExceeded) {
			c.socket.Break() // a receiver that stayed would count as a consumer for ever
		}
		c.releaseSession(purpose, session, err != nil)
	}()
	return r, nil
}

func (r *receiver10) State() IdleState {
	select {
	case <-r.ended:
	default:
		return IdleAttached
	}
	if remote, ok := errors.AsType[*amqp10.Error](r.err); ok && remote.Condition == amqp10.ErrCondResourceDeleted {
		return IdleQueueDeleted
	}
	return IdleLost
}

func (r *receiver10) HoldsMessage() bool { return false }

func (r *receiver10) Close() {
	r.stop()
	<-r.ended
}
