package broker

import (
	"context"
	"time"

	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// RequestBroker is the part of a broker that carries request/reply. The route is one of Plan.Requests.
//
// The engine owns deadlines, bounds, outcomes, counting and opening again what was lost. Unless a guest or an
// expression has to run, it calls Ask inside RequestHandler.Request and Caller.Answer inside AnswerHandler.Answer.
// An adapter must therefore hold no lock while it calls a handler.
type RequestBroker interface {
	// RequestSource returns where the route hears its callers.
	RequestSource(route *config.Route) RequestSource
	// RequestOutput returns where the route asks the servers of one entry of its `to`.
	RequestOutput(route *config.Route, to config.Output) RequestOutput
}

// RequestSource is a subject or a queue that callers send to. Prepare refuses a subject that a stream captures, and needs no JetStream.
type RequestSource interface {
	Endpoint
	// Listen prepares the source and returns once the broker sends it requests, which replicas share. ctx bounds only
	// this call. On RabbitMQ the prefetch is Rules.InFlight.
	Listen(ctx context.Context, to RequestHandler) (Listener, error)
}

// Maintainer is a Source, or a RequestSource that the broker may delete for being unused.
type Maintainer interface {
	// Maintain prevents that until ctx ends.
	Maintain(ctx context.Context)
}

// RequestHandler receives what one Listener hears.
type RequestHandler interface {
	// Request is called for one request at a time, perhaps before Listen returns. For a queue it blocks while
	// the route is full, and other requests must be able to end meanwhile. For a subject it never waits for room.
	Request(r Request)
	// Lost says that no more requests will come, and that the pending ones may not be answerable. It does not block. The
	// engine then fails those, calls Close and listens again. Calls after the first, or after Close, are ignored.
	Lost(err error)
}

// Listener is one subscription or consumer.
type Listener interface {
	// Stop asks the broker for no more requests, and returns once those that it had already sent have
	// been passed to the handler, or ctx ends, or the connection is lost. Callers can still be answered.
	Stop(ctx context.Context)
	// Close sends the answers and acks that it still has, and releases everything. It may be called without Stop.
	Close(ctx context.Context)
}

// Request is one call.
type Request struct {
	// Message is never nil. Its Properties have the caller's correlation id and expiration, if it gave them.
	Message *message.Message
	Caller  Caller
	// Failure is set if the request must not be sent on: NoReplyTo, BadReplyAddress, or StepFailed if it could not be read.
	Failure *RequestFailure
}

// Caller is the way back to whoever made one request. The engine ends each request once: by an Answer that returns nil,
// or by Fail. Only a request from a queue whose Listener is about to be closed may be left, for the broker to take back.
// The methods are called from any goroutine, even after Lost or Close. They wait for no confirm, and any other wait has a deadline.
type Caller interface {
	// Answer sends m to the caller, and acks a RabbitMQ request. m has the caller's correlation id and no reply_to.
	// If it returns a failure, such as AnswerTooLarge or ConnectionLost, it has sent and settled nothing, and Fail follows.
	Answer(m *message.Message) *RequestFailure
	// Fail rejects a RabbitMQ request without requeue. If reply is not nil, it first sends that as it would an answer, with the
	// headers ServiceError and ServiceErrorCode under exactly those names. If reply is nil, a NATS caller gets the no-responders
	// status, if the router can produce it. A request with no usable reply address is sent nothing.
	Fail(reply *message.Message)
}

// The headers of an error reply, on both brokers.
const (
	ServiceError     = "Nats-Service-Error"
	ServiceErrorCode = "Nats-Service-Error-Code"
)

// RequestOutput is a subject, an exchange or a queue that servers listen on. Prepare refuses a subject that a stream captures, and needs no JetStream.
type RequestOutput interface {
	Endpoint
	// Open prepares the output and returns once answers can be heard, at a reply address that no other Asker has. ctx bounds only this call.
	Open(ctx context.Context, to AnswerHandler) (Asker, error)
}

// Asker sends requests to servers.
type Asker interface {
	// Ask sends a request at most once, without waiting for a confirm or an answer. It is called from any goroutine, even after
	// Lost or Close, and returns by the deadline. A failure that it returns is not also reported to the handler.
	Ask(q Question) *RequestFailure
	// Close releases everything.
	Close()
}

// Question is a request on its way to a server.
type Question struct {
	// ID is the route's own number for the request, which comes back with the answer. It is never 0.
	ID uint64
	// Job has the address, the exchange and the message, which is not to be changed. The message has the caller's correlation id. The
	// adapter sends a reply address of its own in place of reply_to, and on RabbitMQ the time left until Deadline as the expiration.
	Job      *Job
	Deadline time.Time
}

// AnswerHandler receives what one Asker hears. Its methods may be called from any goroutine, and before Ask has returned.
// The engine drops and counts what comes for an id that is not pending, so an adapter keeps nothing for each request.
type AnswerHandler interface {
	// Answer hands over m, which the engine may change, without the router's own correlation id. The id is 0 if the answer has none that the Asker made.
	Answer(id uint64, m *message.Message)
	// Failed says that no answer will come, as after a return, a nack or the no-responders status, or that it could not be read.
	Failed(id uint64, f *RequestFailure)
	// Lost says that no more answers will come. The engine then fails what was pending, calls
	// Close and opens the output again. Calls after the first, or after Close, are ignored.
	Lost(err error)
}

// RequestOutcome is how a request ended.
type RequestOutcome string

// The outcomes, as the metrics and the log name them.
const (
	Answered        RequestOutcome = "answered"
	NoAnswerInTime  RequestOutcome = "timeout"
	NoResponder     RequestOutcome = "no_responder"
	NotRoutable     RequestOutcome = "unroutable" // returned by RabbitMQ, or the exchange is missing
	RequestTooLarge RequestOutcome = "request_too_large"
	AnswerTooLarge  RequestOutcome = "answer_too_large"
	Overloaded      RequestOutcome = "overloaded"  // the route or the servers' queue is full
	ConnectionLost  RequestOutcome = "unavailable" // also a broker that blocks or denies the publish
	StepFailed      RequestOutcome = "failed"      // a step failed, or the message or its address is not valid
	NoReplyTo       RequestOutcome = "no_reply_to"
	BadReplyAddress RequestOutcome = "bad_reply_address"
)

// RequestOutcomes lists every outcome.
func RequestOutcomes() []RequestOutcome {
	return []RequestOutcome{
		Answered, NoAnswerInTime, NoResponder, NotRoutable, RequestTooLarge, AnswerTooLarge, Overloaded, ConnectionLost, StepFailed, NoReplyTo, BadReplyAddress,
	}
}

// RequestFailure says why a request got no answer.
type RequestFailure struct {
	Outcome RequestOutcome
	// Summary is logged, so it holds no value from a body or a header. It may be empty.
	Summary string
}
