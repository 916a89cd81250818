package request

import (
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// failure is why a request got no answer.
type failure struct {
	outcome broker.RequestOutcome
	// summary holds no value from a message. If it is empty, the log has the outcome's general sentence.
	summary string
	// reason and detail are those of a step. Only `router test` and `router tail` show the detail, which may quote the message.
	reason message.Reason
	detail string
	output string
}

func adapterFailure(f *broker.RequestFailure) failure {
	return failure{outcome: f.Outcome, summary: f.Summary}
}

// descriptions has what a caller is told of each failure. It says nothing of the router's setup.
var descriptions = map[broker.RequestOutcome]struct{ code, text string }{
	broker.NoAnswerInTime:  {"504", "no answer came in time"},
	broker.NoResponder:     {"503", "no server is listening"},
	broker.NotRoutable:     {"404", "no queue takes the request"},
	broker.RequestTooLarge: {"413", "the request is too large"},
	broker.AnswerTooLarge:  {"502", "the answer is too large"},
	broker.Overloaded:      {"429", "too many requests are pending"},
	broker.ConnectionLost:  {"503", "a broker is out of reach"},
	broker.StepFailed:      {"500", "the request or its answer could not be passed on"},
	broker.NoReplyTo:       {"400", "the request has no reply address"},
	broker.BadReplyAddress: {"400", "the router may not send to the reply address"},
}

// errorReply returns nil unless the route has on_error = "reply".
func errorReply(conf *config.Route, request *message.Message, outcome broker.RequestOutcome) *message.Message {
	if !conf.Request.RepliesOnError {
		return nil
	}
	description := descriptions[outcome]
	reply := &message.Message{Subject: request.Subject, Headers: message.Sorted([]message.Header{
		{Name: broker.ServiceError, Value: message.Text(string(outcome) + ": " + description.text)},
		{Name: broker.ServiceErrorCode, Value: message.Text(description.code)},
	})}
	addressTo(request, reply)
	return reply
}
