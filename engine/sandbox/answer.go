package sandbox

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

const (
	maxAnswer = 1 << 20
	// maxItems bounds the outputs, and the headers, in one verdict.
	maxItems = 256
)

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
	errTooMany   = fmt.Errorf("the answer has more than %d outputs or headers", maxItems)
)

// reader walks an answer. After an error it is empty and yields zeros.
type reader struct {
	rest string
	err  error
}

func (r *reader) fail(err error) { r.rest, r.err = "", cmp.Or(r.err, err) }

func (r *reader) take(n uint32) string {
	if uint64(n) > uint64(len(r.rest)) {
		r.fail(errTruncated)
		return ""
	}
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

func (r *reader) u32() uint32 {
	var b [4]byte
	copy(b[:], r.take(4))
	return binary.LittleEndian.Uint32(b[:])
}

func (r *reader) text() string { return r.take(r.u32()) }

// list narrows r to one list, and calls item until that is used up.
func (r *reader) list(item func()) {
	items := r.text()
	after := r.rest
	r.rest = items
	for n := 0; r.rest != ""; n++ {
		if n == maxItems {
			r.fail(errTooMany)
			break
		}
		item()
	}
	if r.err == nil {
		r.rest = after
	}
}

func decodeVerdict(answer string) (v pipeline.Verdict, err error) {
	if answer == "" {
		return v, errEmpty
	}
	r := reader{rest: answer}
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
	r := reader{rest: answer}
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
