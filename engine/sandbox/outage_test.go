package sandbox

import (
	"errors"
	"testing"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	"wasmrouter/test/guests/tiny"
)

func TestInstanceThatCannotStartIsAnOutage(t *testing.T) {
	// The guest starts only if its config is two bytes long: local.get 0, i32.const 2, i32.ne, if, unreachable, end.
	init := function{"router_init", tiny.Handler, append([]byte{0x20, 0, 0x41, 2, 0x47, 0x04, 0x40, 0x00, 0x0b}, tiny.Answer(0, 0)...)}
	spec := assemble(t, marker, buffer, init, classifier(answerDrop), function{handlerExports[deadLetterHandler], tiny.Handler, answerDrop})
	spec.DeadLetter = true
	g := mustLoad(t, spec, quiet)
	wantOutage := func(what string, err error) {
		t.Helper()
		_, isOutage := errors.AsType[*broker.OutageError](err)
		if _, isFailure := errors.AsType[*message.Failure](err); !isOutage || isFailure {
			t.Errorf("%s: got %T (%[2]v), want an outage", what, err)
		}
	}
	wantVerdict(t, g, &message.Message{}, pipeline.Verdict{Choice: pipeline.Drop})

	config := g.spec.Config
	g.spec.Config = []byte("null")
	_, err := g.Classify(t.Context(), &message.Message{Body: make([]byte, spec.Memory)})
	wantOutage("replacing an instance that had no room", err)
	_, err = g.Classify(t.Context(), &message.Message{})
	wantOutage("Classify", err)
	_, err = g.Decide(t.Context(), pipeline.FailedMessage{Message: &message.Message{}})
	wantOutage("Decide", err)

	g.spec.Config = config
	wantVerdict(t, g, &message.Message{}, pipeline.Verdict{Choice: pipeline.Drop})
}
