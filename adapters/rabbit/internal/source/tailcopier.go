package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/internal/wait"
)

const (
	// copyTries is how often a copy is sent, copyPause apart, before it counts as refused.
	copyTries = 5
	copyPause = 200 * time.Millisecond
)

// exchangeState says whether a tailCopier has its exchange.
type exchangeState uint8

const (
	exchangeUntried exchangeState = iota
	exchangeBound
	exchangeRefused
)

// tailCopier publishes copies of a queue's messages to that queue, which resets their delivery counts.
//
// The default exchange would replace a routing key with the queue's name. So a message with a key of its own goes
// through a fanout exchange, which lasts until close, unless the broker refuses that.
type tailCopier struct {
	source *Source
	// moveID tells this move's copies from those of earlier moves.
	moveID string

	// mu lets one copyAll run at a time, and guards the rest.
	mu       sync.Mutex
	channel  *connection.ConfirmChannel[*amqp.Delivery]
	exchange exchangeState
	// declared means that the exchange may exist.
	declared bool
	// failure is set once the copier has given up. It then sends nothing more.
	failure error
}

func (c *tailCopier) exchangeName() string { return c.source.ownName("keep") }

// copyAll returns the tags of the deliveries whose copies the queue has confirmed, and an error unless that is all of them.
func (c *tailCopier) copyAll(ctx context.Context, deliveries []*amqp.Delivery) (copied []uint64, _ error) {
	if len(deliveries) == 0 {
		return nil, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for batch := range slices.Chunk(deliveries, maxRetryBatch) {
		for try := 1; len(batch) > 0; try++ {
			if c.failure != nil {
				return copied, c.failure
			}
			var refused []*amqp.Delivery
			var why broker.Evidence
			c.publish(ctx, batch, func(d *amqp.Delivery, e broker.Evidence) {
				if e.Outcome == broker.Confirmed {
					copied = append(copied, d.DeliveryTag)
				} else {
					refused, why = append(refused, d), e
				}
			})
			batch = refused
			if len(refused) > 0 && (try == copyTries || why.Outcome == broker.Ambiguous && try > 1 || !wait.Sleep(ctx, copyPause)) {
				c.failure = fmt.Errorf("%s: %s", why.Cause, why.Detail)
			}
		}
	}
	return copied, nil
}

// publish reports each delivery once.
func (c *tailCopier) publish(ctx context.Context, batch []*amqp.Delivery, report func(*amqp.Delivery, broker.Evidence)) {
	if err := c.prepare(ctx, batch); err != nil {
		for _, d := range batch {
			report(d, broker.Unavailable(err))
		}
		return
	}
	for _, d := range batch {
		exchange, key := "", c.source.conf.Queue
		if c.needsExchange(d) && c.exchange == exchangeBound {
			exchange, key = c.exchangeName(), d.RoutingKey
		}
		encode := func(id string, frameMax int) (amqp.Publishing, *message.Failure) {
			return amqpwire.EncodeCopy(d, exchange, key, id, c.moveID, frameMax)
		}
		if e, sent := c.channel.Send(d, exchange, key, encode, time.Now()); !sent {
			report(d, e)
		}
	}
	// The channel's own timeout does not run during an alarm.
	ctx, cancel := context.WithTimeout(ctx, connection.CallTimeout)
	defer cancel()
	for c.channel.Answered() != nil {
		select {
		case <-c.channel.Answered():
		case <-time.After(connection.PollInterval):
		case <-ctx.Done():
			c.channel.Abandon(broker.Unknown(broker.TimedOut, "no confirm came"), report)
			c.closeChannel()
			return
		}
		c.channel.Collect(true, report)
	}
}

func (c *tailCopier) needsExchange(d *amqp.Delivery) bool {
	_, hasCC := d.Headers["CC"]
	return hasCC || d.RoutingKey != c.source.conf.Queue
}

func (c *tailCopier) prepare(ctx context.Context, batch []*amqp.Delivery) (err error) {
	if c.channel != nil && c.channel.Finished() {
		c.closeChannel()
	}
	if c.channel == nil {
		if c.exchange == exchangeBound {
			c.exchange = exchangeUntried // another move from this queue may have deleted it
		}
		c.channel, err = connection.OpenSharedConfirmChannel[*amqp.Delivery](ctx, c.source.client, maxRetryBatch, retryTimeout)
	}
	if err != nil || c.exchange != exchangeUntried || !slices.ContainsFunc(batch, c.needsExchange) {
		return err
	}
	c.declared = true
	err = c.source.client.BindFanout(ctx, c.exchangeName(), c.source.conf.Queue)
	if err == nil {
		err = c.source.client.TryPublish(ctx, c.exchangeName(), nil)
	}
	switch {
	case err == nil:
		c.exchange = exchangeBound
	case connection.IsRefusal(err):
		c.exchange, err = exchangeRefused, nil
	}
	return err
}

func (c *tailCopier) closeChannel() {
	if c.channel != nil {
		c.channel.Close()
		c.channel = nil
	}
}

// close deletes the exchange. A user who may not do that could not declare it either.
func (c *tailCopier) close(ctx context.Context) error {
	c.closeChannel()
	if !c.declared {
		return nil
	}
	err := c.source.client.WithChannel(ctx, func(ch *amqp.Channel) error { return ch.ExchangeDelete(c.exchangeName(), false, false) })
	if err == nil || connection.IsDenied(err) {
		return nil
	}
	return errors.Join(fmt.Errorf("exchange %q is left behind, and can be deleted", c.exchangeName()), err)
}
