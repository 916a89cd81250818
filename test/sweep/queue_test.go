//go:build chaos

package sweep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// collector is the queue to which the user's queue dead-letters, so that what its limit discards is known by id.
const collector = "discarded"

// policy is a policy's definition.
type policy struct {
	Expires            int64  `json:"expires,omitempty"`
	DeliveryLimit      int    `json:"delivery-limit,omitempty"`
	MaxLength          int    `json:"max-length,omitempty"`
	Overflow           string `json:"overflow,omitempty"`
	MessageTTL         int64  `json:"message-ttl,omitempty"`
	ConsumerTimeout    int64  `json:"consumer-timeout,omitempty"`
	DeadLetterExchange string `json:"dead-letter-exchange,omitempty"`
}

func policyFor(l limit) policy {
	switch l {
	case expires:
		return policy{Expires: lifetime.Milliseconds()}
	case deliveryLimit:
		return policy{DeliveryLimit: redeliveries}
	case messageTTL:
		return policy{MessageTTL: lifetime.Milliseconds()}
	case consumerTimeout:
		return policy{ConsumerTimeout: lifetime.Milliseconds()}
	default:
		return policy{MaxLength: capacity, Overflow: string(l)}
	}
}

// userQueue is the user's queue, in a vhost of its own whose policy also reaches all that the router creates there.
type userQueue struct {
	setup
	t       *testing.T
	rig     *rig.Rig
	name    string
	channel *amqp.Channel
	returns chan amqp.Return
	// removed has what the queue's limit has discarded.
	removed idSet
}

func newUserQueue(t *testing.T, server *brokers.NATS, node *brokers.Rabbit, name string, s setup) *userQueue {
	q := &userQueue{setup: s, t: t, rig: rig.On(t, server, node.NewVhost(t)), name: name, removed: idSet{}}
	q.putPolicy("all", ".*", 0, policyFor(s.limit))
	q.putPolicy("collector", "^"+collector+"$", 1, policy{MaxLength: 1_000_000})
	q.rig.DeclareQueue(collector, nil)
	q.rig.Bind(collector, "amq.fanout", "")
	return q
}

func (q *userQueue) declare() {
	if q.kind == created {
		return
	}
	arguments := map[kind]amqp.Table{quorum: {amqp.QueueTypeArg: amqp.QueueTypeQuorum}, priority: {"x-max-priority": 5}}
	_, err := q.open().QueueDeclare(q.name, true, q.kind == autoDelete, false, false, arguments[q.kind])
	rig.Must(q.t, err)
}

func (q *userQueue) putPolicy(name, pattern string, rank int, p policy) {
	definition, err := json.Marshal(p)
	rig.Must(q.t, err)
	_, err = q.rig.Vhost.Rabbit.API(http.MethodPut, "policies/"+url.PathEscape(q.rig.Vhost.Name)+"/"+name,
		fmt.Sprintf(`{"pattern":%q,"apply-to":"queues","priority":%d,"definition":%s}`, pattern, rank, definition))
	rig.Must(q.t, err)
}

// setOwnPolicy gives this queue alone a policy, which dead-letters to the collector.
func (q *userQueue) setOwnPolicy(p policy) {
	p.DeadLetterExchange = "amq.fanout"
	q.putPolicy("own", "^"+q.name+"$", 1, p)
}

// watchDiscards comes after the router's first look, so that it judges a queue with no dead-letter exchange.
func (q *userQueue) watchDiscards() { q.setOwnPolicy(policyFor(q.limit)) }

func (q *userQueue) brokerTable() string {
	table := fmt.Sprintf("url = %q\n", q.rig.Vhost.URL())
	if q.managed {
		table += fmt.Sprintf("management_url = %q\n", q.rig.Vhost.ManagementURL())
	}
	return table
}

func (q *userQueue) label() string { return fmt.Sprintf("queue %q", q.name) }

// open returns a channel in confirm mode.
func (q *userQueue) open() *amqp.Channel {
	if q.channel == nil || q.channel.IsClosed() {
		q.channel = q.rig.Channel()
		rig.Must(q.t, q.channel.Confirm(false))
		q.returns = q.channel.NotifyReturn(make(chan amqp.Return, overflowBatch))
	}
	return q.channel
}

// send returns the messages that the queue confirmed.
func (q *userQueue) send(exchange string, messages []rig.Message) (confirmed []rig.Message, err error) {
	ctx, cancel := context.WithTimeout(q.t.Context(), rig.Patience)
	defer cancel()
	channel := q.open()
	confirms := make([]*amqp.DeferredConfirmation, len(messages))
	for i, m := range messages {
		confirms[i], err = channel.PublishWithDeferredConfirm(exchange, m.Subject, true, false,
			amqp.Publishing{MessageId: m.ID, Body: m.Body, DeliveryMode: amqp.Persistent, Priority: uint8(i % 3)})
		if err != nil {
			return nil, err
		}
	}
	for i, confirm := range confirms {
		acked, err := confirm.WaitContext(ctx)
		if err != nil {
			return confirmed, err
		}
		if acked {
			confirmed = append(confirmed, messages[i])
		}
	}
	if len(q.returns) > 0 {
		return nil, fmt.Errorf("%s has been deleted", q.label())
	}
	return confirmed, nil
}

// take removes all that is ready in a queue.
func (q *userQueue) take(name string) (all []amqp.Delivery, err error) {
	for {
		d, ok, err := q.open().Get(name, true)
		if !ok {
			return all, err
		}
		all = append(all, d)
	}
}

// collect brings removed up to date. A message that was dead-lettered for its delivery count is
// left out, because the router used up those deliveries. So is one that the queue refused.
func (q *userQueue) collect() idSet {
	if !q.discards() {
		return q.removed
	}
	dead, err := q.take(collector)
	rig.Must(q.t, err)
	for _, d := range dead {
		reason, _ := d.Headers["x-last-death-reason"].(string)
		if d.Headers["x-last-death-queue"] == q.name && (reason == "maxlen" || reason == "expired") && d.MessageId != fillerID {
			q.removed[d.MessageId] = true
		}
	}
	return q.removed
}

// queueSource is the route's source on RabbitMQ.
type queueSource struct {
	*userQueue
	// leftovers is the consumer that keeps an auto-delete queue. It gets what the router gives back.
	leftovers <-chan amqp.Delivery
}

func (q *queueSource) fromTable() string {
	return fmt.Sprintf(`{ broker = "source", queue = %q, create = %t }`, q.name, q.create)
}

func (q *queueSource) routerStarted() {
	q.watchDiscards()
	q.rig.Bind(q.name, "amq.topic", "in.#")
}

func (q *queueSource) publish(messages []rig.Message) ([]rig.Message, error) {
	return q.send("amq.topic", messages)
}

func (q *queueSource) positionExpired() bool { return true }

func (q *queueSource) discarded() idSet { return q.collect() }

func (q *queueSource) retryQueues() (names []string) {
	answer, err := q.rig.Vhost.Rabbit.API(http.MethodGet, "queues/"+url.PathEscape(q.rig.Vhost.Name), "")
	rig.Must(q.t, err)
	var all []struct{ Name string }
	rig.Must(q.t, json.Unmarshal(answer, &all))
	for _, queue := range all {
		if strings.Contains(queue.Name, ".retry.") {
			names = append(names, queue.Name)
		}
	}
	return names
}

func isNotFound(err error) bool {
	closed, ok := errors.AsType[*amqp.Error](err)
	return ok && closed.Code == amqp.NotFound
}

func (q *queueSource) outliveRouter() {
	if q.kind != autoDelete {
		return
	}
	var err error
	q.leftovers, err = q.rig.Channel().Consume(q.name, "", true, false, false, false, nil)
	if !isNotFound(err) {
		rig.Must(q.t, err)
	}
}

func (q *queueSource) remaining() idSet {
	ids := idSet{}
	for _, name := range append(q.retryQueues(), q.name) {
		ready, err := q.take(name)
		if !isNotFound(err) {
			rig.Must(q.t, err)
		}
		for _, d := range ready {
			ids[d.MessageId] = true
		}
	}
	for {
		select {
		case d, open := <-q.leftovers:
			if !open {
				return ids
			}
			ids[d.MessageId] = true
		case <-time.After(pollInterval):
			return ids
		}
	}
}

// queueDestination is the route's destination on RabbitMQ.
type queueDestination struct{ *userQueue }

func (q queueDestination) outputKeys() (main, other string) {
	return fmt.Sprintf("queue = %q, create = %t", q.name, q.create), `exchange = "amq.direct"`
}

func (q queueDestination) routerStarted() { q.watchDiscards() }

func (q queueDestination) routeLateMessages() { q.rig.Bind(q.name, "amq.direct", lateSubject) }

func (q queueDestination) read() (all []rig.Message, err error) {
	ready, err := q.take(q.name)
	for _, d := range ready {
		all = append(all, rig.FromAMQP(&d))
	}
	return all, err
}

func (q queueDestination) fill() int {
	q.setOwnPolicy(policy{MaxLength: 1, Overflow: string(rejectPublish)})
	return fillUp(q.t, q)
}

func (q queueDestination) addFiller() bool {
	confirmed, err := q.send("", []rig.Message{{ID: fillerID, Subject: q.name}})
	rig.Must(q.t, err)
	return len(confirmed) > 0
}

func (q queueDestination) restoreLimit() { q.watchDiscards() }

func (q queueDestination) limitReached() bool {
	if q.discards() {
		return len(q.collect()) > 0
	}
	state, err := q.open().QueueDeclarePassive(q.name, true, false, false, false, nil)
	rig.Must(q.t, err)
	return state.Messages >= capacity
}

func (q queueDestination) discarded() idSet { return q.collect() }
