package rig

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
)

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

// PutConsumer creates a consumer, or changes the one of that name.
func (r *Rig) PutConsumer(stream string, conf jetstream.ConsumerConfig) {
	r.tb.Helper()
	_, err := r.JetStream().CreateOrUpdateConsumer(context.Background(), stream, conf)
	r.check(err)
}

// DeleteQueue deletes a queue with its messages.
func (r *Rig) DeleteQueue(name string) {
	r.tb.Helper()
	ch := r.Channel()
	defer ch.Close()
	_, err := ch.QueueDelete(name, false, false, false)
	r.check(err)
}

// Queue returns the present counts of a queue, which must exist.
func (r *Rig) Queue(name string) amqp.Queue {
	r.tb.Helper()
	queue, err := r.countQueue(name)
	r.check(err)
	return queue
}

// Stream returns a stream, which must exist.
func (r *Rig) Stream(name string) jetstream.Stream {
	r.tb.Helper()
	stream, err := r.lookUpStream(name)
	r.check(err)
	return stream
}

// AskAgainAfter is how long a request to JetStream may go unanswered. A cluster drops requests during an election.
const AskAgainAfter = 5 * time.Second

// lookUpStream repeats an unanswered request, for up to Patience.
func (r *Rig) lookUpStream(name string) (jetstream.Stream, error) {
	r.tb.Helper()
	for deadline := time.Now().Add(Patience); ; {
		ctx, cancel := context.WithTimeout(context.Background(), AskAgainAfter)
		stream, err := r.JetStream().Stream(ctx, name)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || time.Now().After(deadline) {
			return stream, err
		}
	}
}

// StreamLength returns how many messages a stream holds now.
func (r *Rig) StreamLength(name string) int {
	r.tb.Helper()
	return int(r.Stream(name).CachedInfo().State.Msgs)
}

// Consumer returns the present state of a consumer, which must exist.
func (r *Rig) Consumer(stream, name string) *jetstream.ConsumerInfo {
	r.tb.Helper()
	consumer, err := r.JetStream().Consumer(context.Background(), stream, name)
	r.check(err)
	return consumer.CachedInfo()
}
