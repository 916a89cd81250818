package output

import (
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/management"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// maxStreamAddresses is how many addresses a publisher finds to lead to a stream before it assumes that all do.
const maxStreamAddresses = 64

// streamTracker is what a publisher knows about the stream queues that get its messages.
// A stream does not keep all of a message, so what is not known counts as a stream.
type streamTracker struct {
	// expected applies to every address that is not in found.
	expected amqpwire.Destination
	// noneSeen means that the management API showed the output's queues, and none was a stream.
	noneSeen bool
	// found has the addresses at which the broker closed the connection over a message that a stream rejects.
	found []address
}

// address is where a job goes. The exchange is empty unless it is templated.
type address struct{ exchange, key string }

func addressOf(job *broker.Job) address { return address{job.Exchange, job.Address} }

// update sets what is expected from the output's queues. seen is nil if they cannot be inspected.
func (t *streamTracker) update(conf config.Output, seen *management.Destinations) {
	someSeen := seen != nil && slices.ContainsFunc(seen.Queues, func(q *management.Queue) bool { return q.Type == amqp.QueueTypeStream })
	t.noneSeen = seen != nil && !someSeen
	switch {
	case someSeen && conf.Address.Fixed(), len(t.found) == maxStreamAddresses:
		t.expected = amqpwire.Stream
	case t.noneSeen && conf.Exchange == "":
		t.expected = amqpwire.NoStream
	default:
		t.expected = amqpwire.MaybeStream // a stream can be bound to an exchange at any time
	}
}

func (t *streamTracker) destination(job *broker.Job) amqpwire.Destination {
	if slices.Contains(t.found, addressOf(job)) {
		return amqpwire.Stream
	}
	return t.expected
}

func (t *streamTracker) encode(job *broker.Job, publishID string, frameMax int) (amqp.Publishing, *message.Failure) {
	out, failure := t.destination(job).Encode(job.Message, publishID, frameMax)
	if failure != nil && t.noneSeen {
		return amqpwire.Encode(job.Message, publishID, frameMax)
	}
	return out, failure
}

// mayCloseConnection reports whether a job has something that a stream rejects, such as a decimal,
// and may reach one. It is sent unchanged at first, since other queues' consumers expect that.
func (t *streamTracker) mayCloseConnection(job *broker.Job) bool {
	return !t.noneSeen && t.destination(job) == amqpwire.MaybeStream && amqpwire.StreamRejects(job.Message)
}

// noteInternalError is for a job that was alone on its connection when the broker closed that with an internal error.
func (t *streamTracker) noteInternalError(job *broker.Job) {
	if t.mayCloseConnection(job) && len(t.found) < maxStreamAddresses {
		t.found = append(t.found, addressOf(job))
	}
}
