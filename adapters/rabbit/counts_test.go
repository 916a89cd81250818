package rabbit_test

import (
	"fmt"
	"log/slog"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
)

// It is not parallel, because a broker that others keep busy looks like a slow link.
func TestASlowQueueIsNotTakenForAnEmptyOne(t *testing.T) {
	vhost := brokers.NewVhost(t)
	plan := contract.Plan(t, fmt.Sprintf(routes, vhost.URL(), vhost.ManagementURL(), contract.Window, "30s"))
	client := connection.NewClient(plan.Routes[0].From.Broker, broker.NewChangeLog(slog.New(slog.DiscardHandler), "rabbit"))
	defer client.Close()
	contract.Must(t, client.DeclareQueue(t.Context(), "work", amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}))
	onQueueProcess := func(function string) {
		_, err := vhost.Rabbit.Ctl("eval", fmt.Sprintf("sys:%s('%s_work').", function, vhost.Name))
		contract.Must(t, err)
	}

	onQueueProcess("suspend")
	queue, err := client.SureQueueCounts(t.Context(), "work")
	onQueueProcess("resume")
	if cause := broker.Unavailable(err).Cause; err == nil || cause != broker.TimedOut {
		t.Errorf("a suspended queue was counted as %+v, with the error %v", queue, err)
	}
	_, err = client.SureQueueCounts(t.Context(), "work")
	contract.Must(t, err)
}
