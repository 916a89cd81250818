package management

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
)

// noByteLimit is a max-length-bytes that no queue reaches, and that every JSON reader keeps exact.
const noByteLimit = 1<<53 - 1

var (
	noDeliveryLimit = json.RawMessage(strconv.Itoa(connection.NoDeliveryLimit))
	rejectPublish   = json.RawMessage(`"reject-publish"`)
)

// DeliveryLimitFix returns the command that lifts the queue's delivery limit.
func (q *Queue) DeliveryLimitFix() string {
	return q.FixCommand("delivery-limit", string(noDeliveryLimit))
}

// FixCommand returns the command that gives a setting a JSON value, or with none removes it.
func (q *Queue) FixCommand(name, value string) string {
	policyWins := name == "overflow" && q.Type == amqp.QueueTypeQuorum
	if _, isArgument := q.Arguments["x-"+name]; !isArgument || policyWins {
		return q.policyFix()
	}
	fix := q.redeclare("without x-" + name)
	if value != "" {
		fix = q.redeclare(fmt.Sprintf("with x-%s = %s", name, value))
	}
	if name != "overflow" && q.discards(name, q.Policy) {
		fix += "; then run " + q.policyFix()
	}
	return fix
}

// discards reports whether a policy has the named setting with a value by which the queue loses messages.
func (q *Queue) discards(name string, policy settings) bool {
	if _, set := policy[name]; !set {
		return false
	}
	number, _ := setting[int64](policy, name)
	switch name {
	case "expires":
		return true
	case "message-ttl":
		_, deadLetters := q.Text("dead-letter-exchange")
		return !deadLetters
	case "delivery-limit":
		return number < connection.NoDeliveryLimit
	case "overflow":
		return !q.rejectsWhenFull()
	case "max-age", "max-length-bytes":
		return q.Type == amqp.QueueTypeStream && number < noByteLimit
	default:
		return false
	}
}

// withoutDiscarding returns a copy of a policy without the settings by which the queue loses messages.
func (q *Queue) withoutDiscarding(policy settings) settings {
	kept := settings{}
	for name, value := range policy {
		if !q.discards(name, policy) {
			kept[name] = value
		}
	}
	return kept
}

func (q *Queue) hasDiscardingPolicy() bool {
	return q.DropsHead() || len(q.withoutDiscarding(q.Policy)) < len(q.Policy)
}

// policyFix is the same for every setting, because a queue has one policy: it sets a policy for this queue alone, which
// repeats the old one without the settings that discard messages. An operator policy would beat that, and gets the same.
//
// A policy cannot be empty, and RabbitMQ ignores one that has a setting which the queue's type lacks.
func (q *Queue) policyFix() string {
	own := q.withoutDiscarding(q.Policy)
	maps.DeleteFunc(own, func(name string, value json.RawMessage) bool { return bytes.Equal(value, q.operator[name]) })
	if q.Type == amqp.QueueTypeQuorum {
		own["delivery-limit"] = noDeliveryLimit
	}
	switch {
	case q.Type == amqp.QueueTypeStream && len(own) == 0:
		own["queue-leader-locator"] = json.RawMessage(`"client-local"`) // the default
	case q.Type != amqp.QueueTypeStream && (q.DropsHead() || q.discards("overflow", q.Policy) || len(own) == 0):
		own["overflow"] = rejectPublish
	}
	fix := q.setPolicy("set_policy", own)

	operator := q.withoutDiscarding(q.operator)
	if len(operator) == len(q.operator) {
		return fix
	}
	if len(operator) == 0 {
		operator["max-length-bytes"] = json.RawMessage(strconv.FormatInt(noByteLimit, 10))
	}
	return fix + " && " + q.setPolicy("set_operator_policy", operator)
}

func (q *Queue) setPolicy(command string, definition settings) string {
	text, _ := json.Marshal(definition) // its values came from JSON
	return fmt.Sprintf("rabbitmqctl %s -p %s --apply-to queues --priority 1000000 %s %s %s", command, broker.ShellWord(q.Vhost),
		broker.ShellWord("keep-"+q.Name), broker.ShellWord("^"+regexp.QuoteMeta(q.Name)+"$"), broker.ShellWord(string(text)))
}

func (q *Queue) redeclare(how string) string {
	first := "drain it"
	if q.Type == amqp.QueueTypeStream {
		first = "let its consumers read to its end"
	}
	return fmt.Sprintf("%s, run rabbitmqctl delete_queue -p %s %s, and declare it again %s",
		first, broker.ShellWord(q.Vhost), broker.ShellWord(q.Name), how)
}
