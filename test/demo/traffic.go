package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
)

const (
	deadLetters  = 500
	invoiceLimit = 200
)

// prepareFailures declares what failures.toml expects of the applications.
func (c *client) prepareFailures() error {
	for queue, arguments := range map[string]amqp.Table{
		"billing": nil, "Sales.Shipping": nil,
		"invoices": {amqp.QueueMaxLenArg: invoiceLimit, amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish},
	} {
		if _, err := c.channel.QueueDeclare(queue, true, false, false, false, arguments); err != nil {
			return err
		}
	}
	return nil
}

// keepBusy plays the producers and the consumers until ctx ends.
func (c *client) keepBusy(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, queue := range []string{normal.name, review.name, priceQueue} {
		group.Go(func() error { return c.consume(ctx, queue) })
	}
	group.Go(func() error { return c.produce(ctx) })
	if err := group.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// consume answers the messages that ask for it, and drops the others.
func (c *client) consume(ctx context.Context, queue string) error {
	deliveries, err := c.channel.ConsumeWithContext(ctx, queue, "", true, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		if d.ReplyTo != "" {
			err = errors.Join(err, c.channel.Publish("", d.ReplyTo, false, false, amqp.Publishing{CorrelationId: d.CorrelationId, Body: []byte(priceAnswer)}))
		}
	}
	return err
}

func (c *client) produce(ctx context.Context) error {
	for n := range deadLetters {
		if err := c.channel.Publish("", "billing.dead", false, false, deadLetter(n)); err != nil {
			return err
		}
	}
	for n := 1000; ; n++ {
		for _, s := range liveSamples(n) {
			if err := c.send(ctx, s); err != nil {
				return err
			}
		}
		if err := c.nats.PublishRequest(priceSubject, c.nats.NewInbox(), []byte(priceRequest)); err != nil {
			return err
		}
		pause := 25 + 12*math.Sin(float64(time.Now().Unix())/9) // so that the charts have a shape
		select {
		case <-time.After(time.Duration(pause) * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// liveSamples are the nth order, and now and then a payment and a shipment. A few of them cannot be routed.
func liveSamples(n int) []sample {
	amount, parcels := fmt.Sprint(rand.IntN(1400)), `[{"region":"eu"},{"region":"us"}]`
	if n%250 == 0 {
		amount = fmt.Sprintf(`"%s EUR"`, amount)
	}
	if n%400 == 0 {
		parcels = `{"region":"eu"}`
	}
	all := []sample{{id: fmt.Sprint("order-", n), from: orders, body: fmt.Sprintf(`{"customer":"c-%d","amount":%s}`, rand.IntN(90), amount)}}
	if n%2 == 0 {
		all = append(all, sample{id: fmt.Sprint("payment-", n), from: payments, body: fmt.Sprintf(`{"order":%d,"amount":%d}`, n, rand.IntN(11000))})
	}
	if n%5 == 0 {
		all = append(all, sample{id: fmt.Sprint("shipment-", n), from: shipments, body: fmt.Sprintf(`{"order":%d,"parcels":%s}`, n, parcels)})
	}
	return all
}

// deadLetter is as Spring AMQP or NServiceBus leaves one in an error queue. There are three causes.
func deadLetter(n int) amqp.Publishing {
	spring := func(failure string) amqp.Table {
		return amqp.Table{
			"__TypeId__": "com.example.billing.Charge", "tenant-id": int32(7), "x-original-exchange": "", "x-original-routingKey": "billing", "x-exception-message": failure,
			"x-exception-stacktrace": "java.lang.IllegalArgumentException: " + failure + "\n\tat com.example.billing.Listener.charge(Listener.java:42)",
		}
	}
	headers, quantity := spring(fmt.Sprintf("qty of order %d is not a number", n)), `"2"`
	switch {
	case n%25 == 0:
		headers, quantity = spring(fmt.Sprintf("customer test-%d is not known", n)), "1"
	case n%3 == 0:
		headers, quantity = amqp.Table{
			"NServiceBus.FailedQ": "Sales.Shipping", "NServiceBus.ExceptionInfo.ExceptionType": "System.TimeoutException",
			"NServiceBus.ExceptionInfo.Message": fmt.Sprintf("the carrier gave no answer in %d ms", 3000+n),
		}, "3"
	}
	return amqp.Publishing{
		MessageId: fmt.Sprint("charge-", n), Headers: headers, ContentType: "application/json", DeliveryMode: amqp.Persistent,
		Body: fmt.Appendf(nil, `{"order":%d,"customer":{"id":"c-%d","country":"DE"},"item":"green tea","qty":%s,"price":4.50}`, n, n%90, quantity),
	}
}
