package connection

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine/config"
)

// SameCluster reports whether two brokers of a file are one RabbitMQ cluster, as far as their addresses show.
func SameCluster(a, b *config.Broker) bool {
	return a == b || shareURL(a, b, func(x, y *url.URL) bool { return x.Host == y.Host })
}

// SameVhost is SameCluster for one virtual host.
func SameVhost(a, b *config.Broker) bool {
	vhost := func(u *url.URL) string {
		uri, _ := amqp.ParseURI(u.String()) // the file's URLs have been checked
		return uri.Vhost
	}
	return a == b || shareURL(a, b, func(x, y *url.URL) bool { return x.Host == y.Host && vhost(x) == vhost(y) })
}

func shareURL(a, b *config.Broker, same func(x, y *url.URL) bool) bool {
	return a != nil && a.Kind == b.Kind && slices.ContainsFunc(a.URLs, func(first string) bool {
		return slices.ContainsFunc(b.URLs, func(second string) bool {
			x, errX := url.Parse(first)
			y, errY := url.Parse(second)
			return errX == nil && errY == nil && same(x, y)
		})
	})
}

// Replies is a consumer of direct reply-to. Nothing is published on its channel once it is open, so no
// request can close it. Requests name Address, which is good on any channel.
type Replies struct {
	Address    string
	Deliveries <-chan amqp.Delivery
}

// noSuchQueue is a name that RabbitMQ lets nobody give a queue.
const noSuchQueue = "amq.router.no-such-queue"

// ConsumeReplies starts a consumer that ends with the connection. The broker shows a channel's direct
// reply-to address only in what the channel publishes, so this publishes an empty message that is returned.
func (c *Conn) ConsumeReplies(ctx context.Context) (*Replies, error) {
	var replies Replies
	_, err := c.OpenChannel(ctx, func(ch *amqp.Channel) (err error) {
		returns, closes := ch.NotifyReturn(make(chan amqp.Return, 1)), ch.NotifyClose(make(chan *amqp.Error, 1))
		replies.Deliveries, err = ch.Consume(amqpwire.DirectReplyTo, "router.answers", true, false, false, false, nil)
		if err != nil {
			return err
		}
		if err := ch.Publish("", noSuchQueue, true, false, amqp.Publishing{ReplyTo: amqpwire.DirectReplyTo}); err != nil {
			return err
		}
		returned, open := <-returns
		switch {
		case !open:
			return closeReason(ch, closes, ErrLost)
		case !amqpwire.IsDirectReply(returned.ReplyTo):
			return errors.New("RabbitMQ gave the router no direct reply-to address")
		}
		replies.Address = returned.ReplyTo
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("listening for answers: %w", ExplainDefaultExchange(err))
	}
	return &replies, nil
}

// ExplainDefaultExchange is Explain for a publish to the default exchange.
func ExplainDefaultExchange(err error) error {
	return Explain(err, "publish to exchange %q, which requests need: give it write permission on that name", DefaultExchange)
}

// TrySize is Client.TryPublish for a body of that size to the default exchange. It is false if the broker's limit is lower.
func (c *Conn) TrySize(ctx context.Context, size int) (fits bool, err error) {
	err = c.tryPublish(ctx, "", noSuchQueue, make([]byte, size))
	if ReplyCode(err) == amqp.PreconditionFailed {
		return false, nil
	}
	return err == nil, ExplainDefaultExchange(err)
}

// Unconfirmed counts the publishes that have not been reported.
func (c *ConfirmChannel[T]) Unconfirmed() int { return len(c.pending) }
