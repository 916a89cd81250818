package management

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"strconv"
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
	_, ok := q.limit(name)
	return ok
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

func (q *Queue) dropsHead() bool {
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
	case q.IsTransient(), q.dropsHead():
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

// DeliveryLimitFix returns the command that lifts the queue's delivery limit.
func (q *Queue) DeliveryLimitFix() string {
	return q.FixCommand("delivery-limit", strconv.Itoa(connection.NoDeliveryLimit))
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
	add(q.IsTransient(), q.redeclare("as a durable quorum queue"), "is deleted at a restart or when its consumer leaves")
	add(q.dropsHead(), q.FixCommand("overflow", `"reject-publish"`), "drops its oldest messages when it is full")
	add(q.Has("message-ttl") && !deadLetters, q.FixCommand("message-ttl", ""), "drops messages that wait too long")
	add(q.Has("expires"), q.FixCommand("expires", ""), "is deleted, with its messages, when nobody uses it")
	return risks
}

// FixCommand returns the command that gives a setting a JSON value, or with none removes it.
//
// A queue has one policy, so the command is the same for every setting: a policy
// for this queue alone, which repeats the old one without the settings that discard messages.
func (q *Queue) FixCommand(name, value string) string {
	policyWins := name == "overflow" && q.Type == amqp.QueueTypeQuorum
	if _, isArgument := q.Arguments["x-"+name]; isArgument && !policyWins {
		if value == "" {
			return q.redeclare("without x-" + name)
		}
		return q.redeclare(fmt.Sprintf("with x-%s = %s", name, value))
	}
	definition := settings{}
	maps.Copy(definition, q.Policy)
	delete(definition, "expires")
	if _, deadLetters := q.Text("dead-letter-exchange"); !deadLetters {
		delete(definition, "message-ttl")
	}
	if q.Type == amqp.QueueTypeQuorum {
		definition["delivery-limit"] = json.RawMessage(strconv.Itoa(connection.NoDeliveryLimit))
	}
	_, hasOverflow := definition["overflow"]
	if q.dropsHead() || hasOverflow && !q.rejectsWhenFull() || len(definition) == 0 { // a policy cannot be empty
		definition["overflow"] = json.RawMessage(`"reject-publish"`)
	}
	text, _ := json.Marshal(definition) // its values came from JSON
	return fmt.Sprintf("rabbitmqctl set_policy -p %s --apply-to queues --priority 1000000 %s %s %s", broker.ShellWord(q.Vhost),
		broker.ShellWord("keep-"+q.Name), broker.ShellWord("^"+regexp.QuoteMeta(q.Name)+"$"), broker.ShellWord(string(text)))
}

func (q *Queue) redeclare(how string) string {
	return fmt.Sprintf("drain it, run rabbitmqctl delete_queue -p %s %s, and declare it again %s",
		broker.ShellWord(q.Vhost), broker.ShellWord(q.Name), how)
}
