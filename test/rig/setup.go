package rig

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
)

// Unmanaged is Brokers with no management_url, so the router cannot see RabbitMQ's settings.
const Unmanaged = `[brokers.nats]
url = "${NATS_URL}"

[brokers.rabbit]
url = "${AMQP_URL}"
`

// SetPolicy applies a policy, whose definition is JSON, to the queues that match pattern.
func (r *Rig) SetPolicy(name, pattern, definition string) {
	r.tb.Helper()
	_, err := r.Vhost.Rabbit.API(http.MethodPut, "policies/"+url.PathEscape(r.Vhost.Name)+"/"+url.PathEscape(name),
		fmt.Sprintf(`{"pattern":%q,"apply-to":"queues","definition":%s}`, pattern, definition))
	r.check(err)
}

// DeclareQueue creates a durable queue with the given arguments.
func (r *Rig) DeclareQueue(name string, arguments amqp.Table) {
	r.tb.Helper()
	ch := r.Channel()
	defer ch.Close()
	_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
	r.check(err)
}

// Bind binds a queue to an exchange.
func (r *Rig) Bind(queue, exchange, key string) {
	r.tb.Helper()
	ch := r.Channel()
	defer ch.Close()
	r.check(ch.QueueBind(queue, key, exchange, false, nil))
}

// PutStream creates a stream, or changes the one of that name.
func (r *Rig) PutStream(conf jetstream.StreamConfig) jetstream.Stream {
	r.tb.Helper()
	stream, err := r.JetStream().CreateOrUpdateStream(context.Background(), conf)
	r.check(err)
	return stream
}
