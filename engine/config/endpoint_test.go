package config

import (
	"strings"
	"testing"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

func TestValuesCannotReachTheFilesOwnPrefixes(t *testing.T) {
	file := func(subject string) string {
		return withTop(fromQueue + "to.o = { broker = 'n', subject = '" + subject + "' }; [store]; broker = 'n'; " +
			"[brokers.same]; url = 'nats://127.0.0.1:4222'; inbox_prefix = 'replies'; api_prefix = 'hub.api.'; " +
			"[brokers.other]; url = 'nats://127.0.0.1:4223'; inbox_prefix = 'elsewhere'")
	}
	for _, c := range []struct{ template, subject, want string }{
		{"{subject}", "replies.x", `the inbox_prefix of broker "same"`},
		{"hub.{subject}", "api.STREAM.DELETE.A", `the api_prefix of broker "same"`},
		{"{subject}", "elsewhere.x", "elsewhere.x"},
		{"{subject}", "repliesTo.x", "repliesTo.x"},
		{"{subject|escape}", "replies.x", "%72eplies.x"},
		{"replies.mine.{subject}", "x", "replies.mine.x"},
	} {
		address := mustLoad(t, file(c.template)).Routes[0].Rules.Outputs[0].Address
		got, err := address.Render(expr.NewInput(&message.Message{Subject: c.subject}, nil))
		if err == nil && got != c.want || err != nil && !strings.HasSuffix(err.Error(), c.want) {
			t.Errorf("%s for %s gives %q, %v; want %s", c.template, c.subject, got, err, c.want)
		}
	}
	if errs := loadErrors(t, file("hub.api.{subject}")); len(errs) != 1 || !strings.Contains(errs[0].Text, "lets a message choose") {
		t.Errorf("got %v", errs)
	}
}
