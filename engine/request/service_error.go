package request

import (
	"slices"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// A server's own error is an answer with the header broker.ServiceError. It is still an error after the steps of `reply`.

func isServiceError(answer *message.Message) bool {
	_, found := answer.Headers.Get(broker.ServiceError)
	return found
}

// bareServiceError is for an error that a step could not handle. It has the error's two headers, and nothing that the step might have hidden.
func bareServiceError(request, answer *message.Message) *message.Message {
	isOther := func(h message.Header) bool { return h.Name != broker.ServiceError && h.Name != broker.ServiceErrorCode }
	reply := &message.Message{Subject: request.Subject, Headers: slices.DeleteFunc(slices.Clone(answer.Headers), isOther)}
	addressTo(request, reply)
	return reply
}

// keepServiceError marks reply as an error again if a step has removed that. It does not bring back the server's text, which the step may mean to hide.
func keepServiceError(answer, reply *message.Message) {
	if !isServiceError(answer) {
		return
	}
	if !isServiceError(reply) {
		reply.Headers = reply.Headers.With(message.Header{Name: broker.ServiceError, Value: message.Text("the server answered with an error")})
	}
	if code, found := answer.Headers.Get(broker.ServiceErrorCode); found {
		reply.Headers = reply.Headers.With(message.Header{Name: broker.ServiceErrorCode, Value: code})
	}
}
