package rabbit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// defaultDeliveryLimit is RabbitMQ 4's, and is assumed wherever the real one cannot be seen.
const defaultDeliveryLimit = 20

// queueInfo is a queue as the management API shows it.
type queueInfo struct {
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

// text returns a setting for which an argument beats a policy.
func (q *queueInfo) text(name string) (string, bool) {
	if value, ok := setting[string](q.Arguments, "x-"+name); ok {
		return value, true
	}
	return setting[string](q.Policy, name)
}

// limit returns a setting for which the lower of argument and policy holds. A negative one is no limit.
func (q *queueInfo) limit(name string) (int64, bool) {
	argument, hasArgument := setting[int64](q.Arguments, "x-"+name)
	policy, hasPolicy := setting[int64](q.Policy, name)
	if hasPolicy && (!hasArgument || argument < 0 || policy >= 0 && policy < argument) {
		return policy, true
	}
	return argument, hasArgument
}

func (q *queueInfo) has(name string) bool {
	_, ok := q.limit(name)
	return ok
}

func (q *queueInfo) volatile() bool { return !q.Durable || q.Exclusive || q.AutoDelete }

// rejectsWhenFull reports whether the queue refuses a publish in place of dropping its head.
func (q *queueInfo) rejectsWhenFull() bool {
	overflow, _ := q.text("overflow")
	if q.Type != amqp.QueueTypeQuorum {
		return overflow == amqp.QueueOverflowRejectPublish || overflow == amqp.QueueOverflowRejectPublishDLX
	}
	// On a quorum queue the policy beats the argument, and reject-publish-dlx is taken as drop-head.
	if policy, ok := setting[string](q.Policy, "overflow"); ok {
		overflow = policy
	}
	return overflow == amqp.QueueOverflowRejectPublish
}

func (q *queueInfo) dropsHead() bool {
	return (q.has("max-length") || q.has("max-length-bytes")) && !q.rejectsWhenFull()
}

func (q *queueInfo) deadLettersAtLeastOnce() bool {
	strategy, _ := q.text("dead-letter-strategy")
	return q.Type == amqp.QueueTypeQuorum && strategy == "at-least-once" && q.rejectsWhenFull()
}

// level rates a confirm from the queue.
func (q *queueInfo) level() config.Level {
	switch {
	case q.volatile(), q.dropsHead():
		return config.Accepted
	case len(q.Members) > 1:
		return config.Replicated
	default:
		return config.Stored
	}
}

// deliveryLimit returns how often the queue redelivers a message, if it ever stops.
func (q *queueInfo) deliveryLimit(majorVersion int) (limit int, limited bool) {
	set, ok := q.limit("delivery-limit")
	switch {
	case q.Type != amqp.QueueTypeQuorum, set >= noDeliveryLimit:
		return 0, false
	case !ok:
		return defaultDeliveryLimit, majorVersion >= 4
	case set < 0:
		return 0, majorVersion < 4
	default:
		return int(set), true
	}
}

func (q *queueInfo) consumerTimeout() (time.Duration, bool) {
	millis, ok := q.limit("consumer-timeout")
	return time.Duration(millis) * time.Millisecond, ok && millis > 0
}

// risks lists the settings by which the queue discards messages that nobody has read.
func (q *queueInfo) risks() []broker.Risk {
	var risks []broker.Risk
	add := func(applies bool, mend, what string) {
		if applies {
			risks = append(risks, broker.Risk{What: fmt.Sprintf("queue %q %s", q.Name, what), Fix: mend})
		}
	}
	_, deadLetters := q.text("dead-letter-exchange")
	add(q.volatile(), q.redeclare("as a durable quorum queue"), "is deleted at a restart or when its consumer leaves")
	add(q.dropsHead(), q.mend("overflow", `"reject-publish"`), "drops its oldest messages when it is full")
	add(q.has("message-ttl") && !deadLetters, q.mend("message-ttl", ""), "drops messages that wait too long")
	add(q.has("expires"), q.mend("expires", ""), "is deleted, with its messages, when nobody uses it")
	return risks
}

// mend returns the command that gives a setting a JSON value, or with none removes it.
//
// A queue has one policy, so the command is the same for every setting: a policy
// for this queue alone, which repeats the old one with all that discards mended.
func (q *queueInfo) mend(name, value string) string {
	policyWins := name == "overflow" && q.Type == amqp.QueueTypeQuorum
	if _, fixed := q.Arguments["x-"+name]; fixed && !policyWins {
		if value == "" {
			return q.redeclare("without x-" + name)
		}
		return q.redeclare(fmt.Sprintf("with x-%s = %s", name, value))
	}
	definition := settings{}
	maps.Copy(definition, q.Policy)
	delete(definition, "expires")
	if _, deadLetters := q.text("dead-letter-exchange"); !deadLetters {
		delete(definition, "message-ttl")
	}
	if q.Type == amqp.QueueTypeQuorum {
		definition["delivery-limit"] = json.RawMessage(strconv.Itoa(noDeliveryLimit))
	}
	_, hasOverflow := definition["overflow"]
	if q.dropsHead() || hasOverflow && !q.rejectsWhenFull() || len(definition) == 0 { // a policy cannot be empty
		definition["overflow"] = json.RawMessage(`"reject-publish"`)
	}
	text, _ := json.Marshal(definition) // its values came from JSON
	return fmt.Sprintf("rabbitmqctl set_policy -p %s --apply-to queues --priority 1000000 %s %s %s", broker.ShellWord(q.Vhost),
		broker.ShellWord("keep-"+q.Name), broker.ShellWord("^"+regexp.QuoteMeta(q.Name)+"$"), broker.ShellWord(string(text)))
}

func (q *queueInfo) redeclare(how string) string {
	return fmt.Sprintf("drain it, run rabbitmqctl delete_queue -p %s %s, and declare it again %s",
		broker.ShellWord(q.Vhost), broker.ShellWord(q.Name), how)
}
