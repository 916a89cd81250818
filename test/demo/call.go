package main

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
)

const (
	priceSubject = "price.get"
	priceQueue   = "rpc.price"
	priceRequest = `{"item":"tea"}`
	priceAnswer  = `{"item":"tea","price":4}`
)

// showCall makes one request on NATS, which a server on RabbitMQ answers.
func (c *client) showCall(ctx context.Context) error {
	requests, err := c.channel.Consume(priceQueue, "", true, false, false, false, nil)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		select {
		case d := <-requests:
			if string(d.Body) != priceRequest {
				return fmt.Errorf("the server was asked %q", d.Body)
			}
			return c.channel.Publish("", d.ReplyTo, false, false, amqp.Publishing{CorrelationId: d.CorrelationId, Body: []byte(priceAnswer)})
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	group.Go(func() error {
		answer, err := c.nats.RequestWithContext(ctx, priceSubject, []byte(priceRequest))
		if err != nil {
			return fmt.Errorf("calling %s: %w", priceSubject, err)
		}
		fmt.Printf("\nA NATS caller asked %s on %s, and the server on RabbitMQ queue %s answered %s.\n", priceRequest, priceSubject, priceQueue, answer.Data)
		if string(answer.Data) != priceAnswer {
			return fmt.Errorf("the answer should have been %s", priceAnswer)
		}
		return nil
	})
	return group.Wait()
}
