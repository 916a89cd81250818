// Package connection has the connections to one RabbitMQ broker, and what sources and outputs
// both do on them: declare, publish with confirms, and keep a queue in use with an idle consumer.
//
// It may import amqpwire, redial, message, config and broker.
package connection

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// Link dials whenever a connection is wanted and there is none.
type Link = redial.Link[*Conn]

// Client has the connections to one node or cluster. It connects when it is first used.
//
// An alarm blocks everything on a connection that has published. So outputs
// share one connection, declarations and look-ups have another, and sources
// take theirs from a pool. Idle consumers have one more, once there is any.
type Client struct {
	Changes broker.ChangeLog
	Conf    *config.Broker

	publishing *Link
	admin      *Link
	consuming  *pool
	idle       *redial.Link[*conn10]
	// morePublishing and moreAdmin take the channels for which the broker's channel_max leaves no room.
	morePublishing, moreAdmin *spareLinks

	topology *topologyState
	// loaded is when Conf was read.
	loaded time.Time
}

// NewClient returns a Client that has not dialled yet.
func NewClient(conf *config.Broker, changes broker.ChangeLog) *Client {
	cl := &Client{Changes: changes, Conf: conf, topology: newTopologyState(), loaded: time.Now()}
	cl.publishing = cl.NewPublishingLink("router publishing")
	cl.admin = cl.NewLink("router declaring")
	cl.morePublishing = &spareLinks{name: "router publishing", newLink: cl.NewPublishingLink}
	cl.moreAdmin = &spareLinks{name: "router declaring", newLink: cl.NewLink}
	cl.consuming = &pool{newLink: cl.NewLink}
	cl.idle = redial.New(conf.URLs, func(ctx context.Context, url string) (*conn10, error) { return dial10(ctx, conf, url) })
	return cl
}

// With returns a Client with the same connections, for a reloaded conf that connects in the same way.
func (cl *Client) With(conf *config.Broker) *Client {
	next := *cl
	next.Conf, next.loaded = conf, time.Now()
	return &next
}

// SharesConnections reports whether two clients have the same connections, as after With.
func (cl *Client) SharesConnections(other *Client) bool { return cl.admin == other.admin }

// Close closes the shared connections.
func (cl *Client) Close() {
	cl.publishing.Close()
	cl.admin.Close()
	cl.idle.Close()
	cl.morePublishing.close()
	cl.moreAdmin.close()
}

// NewLink returns a link that the caller must close. The broker shows the name.
func (cl *Client) NewLink(name string) *Link { return cl.newLink(name, false) }

// NewPublishingLink is NewLink for a connection whose writes never block.
func (cl *Client) NewPublishingLink(name string) *Link { return cl.newLink(name, true) }

func (cl *Client) newLink(name string, bufferWrites bool) *Link {
	return redial.New(cl.Conf.URLs, func(ctx context.Context, url string) (*Conn, error) {
		return dial(ctx, cl.Conf, url, name, bufferWrites)
	})
}

// Connect returns a link's connection.
func (cl *Client) Connect(ctx context.Context, link *Link) (*Conn, error) {
	c, err := link.Get(ctx)
	if err != nil {
		return nil, WithCause(&connectError{broker: cl.Conf.Name, err: err})
	}
	return c, nil
}

// Admin returns the connection for declarations and look-ups.
func (cl *Client) Admin(ctx context.Context) (*Conn, error) { return cl.Connect(ctx, cl.admin) }

// Publishing returns the connection that publishers share.
func (cl *Client) Publishing(ctx context.Context) (*Conn, error) {
	return cl.Connect(ctx, cl.publishing)
}

// WithChannel is Conn.WithChannel on the Admin connection.
func (cl *Client) WithChannel(ctx context.Context, fn func(ch *amqp.Channel) error) error {
	c, err := cl.Admin(ctx)
	if err != nil {
		return err
	}
	return c.WithChannel(ctx, fn)
}
