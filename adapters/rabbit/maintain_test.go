package rabbit_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit"
	"wasmrouter/engine/broker"
	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
)

// The expiry is shorter than one timeout of the management API and one pause between renewals.
func TestAHungManagementAPIDoesNotLetAQueueExpire(t *testing.T) {
	t.Parallel()
	hung := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer hung.Close()
	vhost := brokers.NewVhost(t)
	plan := contract.Plan(t, fmt.Sprintf(routes, vhost.URL(), hung.URL, contract.Window, time.Second))
	adapter := rabbit.NewBroker(plan.Routes[0].From.Broker, func(broker.Incident) {}, slog.New(slog.DiscardHandler))
	defer adapter.Close()
	conn, err := amqp.Dial(vhost.URL())
	contract.Must(t, err)
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	contract.Must(t, err)
	_, err = ch.QueueDeclare("work", true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic, amqp.QueueTTLArg: 3800})
	contract.Must(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
	defer cancel()
	adapter.Source(plan.Routes[0]).Maintain(ctx)
	_, err = ch.QueueDeclarePassive("work", true, false, false, false, nil)
	contract.Must(t, err)
}
