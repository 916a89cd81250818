package rabbit

import (
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// maxStreamAddresses is how many addresses a publisher finds to lead to a stream before it assumes that all do.
const maxStreamAddresses = 64

// streamKnowledge is what a publisher knows about stream queues behind its output.
// A stream does not keep all of a message, so what is not known counts as a stream.
type streamKnowledge struct {
	// expected holds for every address that is not in found.
	expected amqpwire.Destination
	// noneSeen means that the management API showed the output's queues, and none was a stream.
	noneSeen bool
	// found has the addresses at which the broker closed the connection over a message that a stream rejects.
	found []string
}

// update takes in the output's queues, or nil if they cannot be seen.
func (k *streamKnowledge) update(conf config.Output, seen *reach) {
	someSeen := seen != nil && slices.ContainsFunc(seen.queues, func(q *queueInfo) bool { return q.Type == amqp.QueueTypeStream })
	k.noneSeen = seen != nil && !someSeen
	switch {
	case someSeen && conf.Address.Fixed(), len(k.found) == maxStreamAddresses:
		k.expected = amqpwire.Stream
	case k.noneSeen && conf.Exchange == "":
		k.expected = amqpwire.NoStream
	default:
		k.expected = amqpwire.MaybeStream // a stream can be bound to an exchange at any time
	}
}

func (k *streamKnowledge) destination(address string) amqpwire.Destination {
	if slices.Contains(k.found, address) {
		return amqpwire.Stream
	}
	return k.expected
}

func (k *streamKnowledge) encode(m *message.Message, address, publishID string, frameMax int) (amqp.Publishing, *message.Failure) {
	out, failure := k.destination(address).Encode(m, publishID, frameMax)
	if failure != nil && k.noneSeen {
		return amqpwire.Encode(m, publishID, frameMax)
	}
	return out, failure
}

// mayCloseConnection reports whether a job has something that a stream rejects, such as a decimal,
// and may reach one. It is sent unchanged at first, since other queues' consumers expect that.
func (k *streamKnowledge) mayCloseConnection(job *broker.Job) bool {
	return !k.noneSeen && k.destination(job.Address) == amqpwire.MaybeStream && amqpwire.StreamRejects(job.Message)
}

// noteInternalError is for a job that was alone on its connection when the broker closed that with an internal error.
func (k *streamKnowledge) noteInternalError(job *broker.Job) {
	if k.mayCloseConnection(job) && len(k.found) < maxStreamAddresses {
		k.found = append(k.found, job.Address)
	}
}
