package request

import (
	"context"
	"testing"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// refuse answers a request with a server's own error.
func (s *server) refuse(request, body string) {
	s.Helper()
	s.answers.Answer(s.idOf(request), &message.Message{Body: []byte(body), Headers: message.Sorted([]message.Header{
		{Name: broker.ServiceError, Value: message.Text("no such item")},
		{Name: broker.ServiceErrorCode, Value: message.Text("404")},
		{Name: "Secret", Value: message.Text("s")},
	})})
}

func (c *caller) expectHeaders(want map[string]string) {
	c.Helper()
	got := map[string]string{}
	for _, h := range c.reply.Headers {
		got[h.Name] = h.Value.String()
	}
	equal(c.fixture, "the reply's headers", got, want)
}

func TestServersErrorWithNoBodyOutlastsAStepThatNeedsOne(t *testing.T) {
	withRoute(t, fromQueue+toServer+"reply = { headers.Total = '{body.total}', remove = ['headers.Secret'] }", func(f *fixture) {
		empty, unreadable := f.call("a"), f.call("b")
		f.servers[0].refuse("a", "")
		empty.expect("")
		empty.expectHeaders(map[string]string{broker.ServiceError: "no such item", broker.ServiceErrorCode: "404"})
		equal(f, "the correlation id", empty.reply.Properties.CorrelationID, "1")
		f.servers[0].refuse("b", "the cost is 3")
		unreadable.expect("failed")
	})
}

// headerRemover is a pipeline.Transformer that removes all headers.
type headerRemover struct{ guest }

func (headerRemover) Transform(_ context.Context, m *message.Message) ([]pipeline.Transformed, error) {
	out := pipeline.Transformed{KeepBody: true}
	for _, h := range m.Headers {
		out.RemoveHeaders = append(out.RemoveHeaders, h.Name)
	}
	return []pipeline.Transformed{out}, nil
}

func TestGuestCannotMakeAnErrorLookLikeAResult(t *testing.T) {
	withRoute(t, fromQueue+toServer, func(f *fixture) {
		c := f.call("a")
		f.servers[0].refuse("a", "{}")
		c.expect("{}")
		c.expectHeaders(map[string]string{broker.ServiceError: "the server answered with an error", broker.ServiceErrorCode: "404"})
	}, func(f *fixture) { f.route.ReplyTransform = headerRemover{} })
}
