package sandbox

import (
	"errors"
	"fmt"
	"time"

	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

const (
	maxAnswer = 1 << 20
	// maxTransformAnswer is larger, because it holds bodies.
	maxTransformAnswer = 32 << 20
	// maxItems bounds each list of outputs, headers or properties.
	maxItems = 256
)

// answerLimit is the most bytes that the handler may answer.
func (h handler) answerLimit() uint32 {
	if h == transformHandler {
		return maxTransformAnswer
	}
	return maxAnswer
}

// Tags start at 1, so that untouched memory is never a valid answer.
const (
	tagSend = iota + 1
	tagDrop
	tagRefuse
)

const (
	tagPark = iota + 1
	tagRetry
	tagDivert
	tagDiscard
)

var (
	errEmpty     = errors.New("the answer is empty")
	errTruncated = errors.New("the answer ends inside a field")
	errTooMany   = fmt.Errorf("the answer has more than %d outputs, headers or properties in one list", maxItems)
)

func decodeVerdict(answer string) (v pipeline.Verdict, err error) {
	if answer == "" {
		return v, errEmpty
	}
	r := reader[string]{rest: answer}
	switch tag := r.u32(); {
	case r.err != nil:
	case tag == tagSend:
		v.Choice = pipeline.Send
		r.list(func() { v.Outputs = append(v.Outputs, r.text()) })
		r.list(func() { v.Headers = append(v.Headers, message.Header{Name: r.text(), Value: message.Text(r.text())}) })
	case tag == tagDrop:
		v.Choice = pipeline.Drop
	case tag == tagRefuse:
		v.Choice, v.Reason = pipeline.Refuse, r.text()
	default:
		return v, fmt.Errorf("the answer's tag is %d, not send (1), drop (2) or refuse (3)", tag)
	}
	return v, r.err
}

func decodeDecision(answer string) (decision pipeline.PolicyDecision, err error) {
	if answer == "" {
		return decision, errEmpty
	}
	r := reader[string]{rest: answer}
	switch tag := r.u32(); {
	case r.err != nil:
	case tag == tagPark:
		decision.Action = pipeline.Park
	case tag == tagRetry:
		decision.Action, decision.Delay = pipeline.Retry, time.Duration(r.u32())*time.Millisecond
	case tag == tagDivert:
		decision.Action, decision.Output = pipeline.Divert, r.text()
	case tag == tagDiscard:
		decision.Action = pipeline.Discard
	default:
		return decision, fmt.Errorf("the answer's tag is %d, not park (1), retry (2), divert (3) or discard (4)", tag)
	}
	return decision, r.err
}
