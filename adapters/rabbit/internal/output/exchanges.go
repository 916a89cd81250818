package output

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

const (
	// maxKnownExchanges bounds the usable exchanges that a publisher remembers.
	maxKnownExchanges = 4096
	// refusalLifetime is how long a refusal is remembered. Each look-up that is refused leaves an error in the broker's log.
	refusalLifetime = 250 * time.Millisecond
)

// templatedExchanges is what one publisher knows about the exchanges that its jobs name. A publish to one that is missing, internal
// or forbidden would close the channel, and leave every other publish there unconfirmed. So each is first tried on a channel of its own.
type templatedExchanges struct {
	client *connection.Client
	usable map[string]bool
	// refused has the evidence for the jobs of each other exchange. It is emptied at refusedUntil.
	refused      map[string]broker.Evidence
	refusedUntil time.Time
}

func newTemplatedExchanges(client *connection.Client) *templatedExchanges {
	return &templatedExchanges{client: client, usable: map[string]bool{}, refused: map[string]broker.Evidence{}}
}

// lookUp puts the exchange of each job in usable or in refused. It fails if the broker does not answer.
func (x *templatedExchanges) lookUp(ctx context.Context, jobs []*broker.Job) error {
	if now := time.Now(); now.After(x.refusedUntil) {
		clear(x.refused)
		x.refusedUntil = now.Add(refusalLifetime)
	}
	if len(x.usable) >= maxKnownExchanges {
		clear(x.usable)
	}
	for _, job := range jobs {
		if _, refused := x.refused[job.Exchange]; refused || x.usable[job.Exchange] {
			continue
		}
		if err := x.try(ctx, job.Exchange); err != nil {
			return err
		}
	}
	return nil
}

func (x *templatedExchanges) try(ctx context.Context, name string) error {
	if name == "" || len(name) > amqpwire.MaxShortString {
		// The empty name is the default exchange, through which a routing key reaches any queue.
		x.refused[name] = broker.Unsent(broker.InvalidAddress, fmt.Sprintf("%.80q is not the name of an exchange", name))
		return nil
	}
	switch err := x.client.TryPublish(ctx, name, nil); {
	case err == nil:
		x.usable[name] = true
	case connection.IsDenied(err):
		// As for a denied routing key, other messages will show whether the user may publish anywhere at all.
		denied := broker.Unsent(broker.Denied, fmt.Sprintf("exchange %q is internal, or the router's user has no write permission on it: %v", name, err))
		denied.MaybeMessageFault = message.Unroutable
		x.refused[name] = denied
	case connection.IsRefusal(err) && connection.ReplyCode(err) == amqp.NotFound:
		x.refused[name] = broker.Unsent(broker.NoRoute, fmt.Sprintf("exchange %q does not exist", name))
	default:
		return fmt.Errorf("looking up an exchange: %w", err)
	}
	return nil
}
