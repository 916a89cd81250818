package management

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// DefaultDeliveryLimit is RabbitMQ 4's, and is assumed wherever the real one cannot be seen.
const DefaultDeliveryLimit = 20

// Queue is a queue as the management API shows it.
type Queue struct {
	Name       string   `json:"name"`
	Vhost      string   `json:"vhost"`
	Type       string   `json:"type"`
	Durable    bool     `json:"durable"`
	Exclusive  bool     `json:"exclusive"`
	AutoDelete bool     `json:"auto_delete"`
	Members    []string `json:"members"`
	Arguments  settings `json:"arguments"`
	// Policy is nil if the answer left it out.
	Policy settings `json:"effective_policy_definition"`
	// OperatorPolicy is the name of the operator policy, if the answer has it, and operator is that policy's definition.
	OperatorPolicy string `json:"operator_policy"`
	operator       settings
}

// settings are a queue's arguments or its policy, whose values have any JSON type.
type settings map[string]json.RawMessage

// UnmarshalJSON also takes [], which is how some versions write an empty object.
func (s *settings) UnmarshalJSON(data []byte) error {
	if bytes.Equal(data, []byte("[]")) {
		*s = settings{}
		return nil
	}
	return json.Unmarshal(data, (*map[string]json.RawMessage)(s))
}

func setting[T any](s settings, name string) (value T, ok bool) {
	err := json.Unmarshal(s[name], &value)
	return value, err == nil
}

// Text returns a setting for which an argument beats a policy.
func (q *Queue) Text(name string) (string, bool) {
	if value, ok := setting[string](q.Arguments, "x-"+name); ok {
		return value, true
	}
	return setting[string](q.Policy, name)
}

// limit returns a setting for which the lower of argument and policy holds. A negative one is no limit.
func (q *Queue) limit(name string) (int64, bool) {
	argument, hasArgument := setting[int64](q.Arguments, "x-"+name)
	policy, hasPolicy := setting[int64](q.Policy, name)
	if hasPolicy && (!hasArgument || argument < 0 || policy >= 0 && policy < argument) {
		return policy, true
	}
	return argument, hasArgument
}

// Has reports whether an argument or a policy sets a numeric setting.
func (q *Queue) Has(name string) bool {
	limit, ok := q.limit(name)
	return ok && limit < noByteLimit
}

// IsTransient reports whether the queue ends with a restart or with its consumers.
func (q *Queue) IsTransient() bool { return !q.Durable || q.Exclusive || q.AutoDelete }

// rejectsWhenFull reports whether the queue refuses a publish in place of dropping its head.
func (q *Queue) rejectsWhenFull() bool {
	overflow, _ := q.Text("overflow")
	if q.Type != amqp.QueueTypeQuorum {
		return overflow == amqp.QueueOverflowRejectPublish || overflow == amqp.QueueOverflowRejectPublishDLX
	}
	// On a quorum queue the policy beats the argument, and reject-publish-dlx is taken as drop-head.
	if policy, ok := setting[string](q.Policy, "overflow"); ok {
		overflow = policy
	}
	return overflow == amqp.QueueOverflowRejectPublish
}

// DropsHead reports whether the queue discards its oldest messages when it is full.
func (q *Queue) DropsHead() bool {
	if q.Type == amqp.QueueTypeStream {
		return q.Has("max-length-bytes") // a stream has no overflow setting
	}
	return (q.Has("max-length") || q.Has("max-length-bytes")) && !q.rejectsWhenFull()
}

// DeadLettersAtLeastOnce reports whether the queue keeps a dead letter until another queue has confirmed it.
func (q *Queue) DeadLettersAtLeastOnce() bool {
	strategy, _ := q.Text("dead-letter-strategy")
	return q.Type == amqp.QueueTypeQuorum && strategy == "at-least-once" && q.rejectsWhenFull()
}

// Level rates a confirm from the queue.
func (q *Queue) Level() config.Level {
	switch {
	case q.IsTransient(), q.DropsHead():
		return config.Accepted
	case len(q.Members) > 1:
		return config.Replicated
	default:
		return config.Stored
	}
}

// DeliveryLimit returns how often the queue redelivers a message, if it ever stops.
func (q *Queue) DeliveryLimit(majorVersion int) (limit int, limited bool) {
	set, ok := q.limit("delivery-limit")
	switch {
	case q.Type != amqp.QueueTypeQuorum, set >= connection.NoDeliveryLimit:
		return 0, false
	case !ok:
		return DefaultDeliveryLimit, majorVersion >= 4
	case set < 0:
		return 0, majorVersion < 4
	default:
		return int(set), true
	}
}

// ConsumerTimeout returns how long a consumer may hold a delivery, if the queue sets that.
func (q *Queue) ConsumerTimeout() (time.Duration, bool) {
	millis, ok := q.limit("consumer-timeout")
	return time.Duration(millis) * time.Millisecond, ok && millis > 0
}

// HasSingleActiveConsumer reports whether the queue delivers to one consumer at a time.
func (q *Queue) HasSingleActiveConsumer() bool {
	single, _ := setting[bool](q.Arguments, "x-single-active-consumer")
	return single
}

// HasPriorities reports whether the queue was declared to deliver messages with a higher priority first.
func (q *Queue) HasPriorities() bool {
	highest, _ := setting[int64](q.Arguments, "x-max-priority")
	return q.Type == amqp.QueueTypeClassic && highest > 0
}

// Risks lists the settings by which the queue discards messages that nobody has read.
func (q *Queue) Risks() []broker.Risk {
	var risks []broker.Risk
	add := func(applies bool, fix, what string) {
		if applies {
			risks = append(risks, broker.Risk{What: fmt.Sprintf("queue %q %s", q.Name, what), Fix: fix})
		}
	}
	_, deadLetters := q.Text("dead-letter-exchange")
	if q.Type == amqp.QueueTypeStream {
		add(q.DropsHead(), q.FixCommand("max-length-bytes", ""), "drops its oldest messages when it is full")
		return risks
	}
	add(q.Exclusive, "have its owner declare it as a durable quorum queue", "is deleted when its owner's connection ends")
	add(q.IsTransient() && !q.Exclusive, q.redeclare("as a durable quorum queue"), "is deleted at a restart or when its consumer leaves")
	add(q.DropsHead(), q.FixCommand("overflow", `"reject-publish"`), "drops its oldest messages when it is full")
	add(q.Has("message-ttl") && !deadLetters, q.FixCommand("message-ttl", ""), "drops messages that wait too long")
	add(q.Has("expires"), q.FixCommand("expires", ""), "is deleted, with its messages, when nobody uses it")
	return risks
}
