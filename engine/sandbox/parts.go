package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// maxChanges bounds the headers and properties that all the parts of one answer set or
// remove. Each takes several times more room in the host than in the answer.
const maxChanges = 1 << 18

const (
	tagNewBody = iota + 1
	tagKeepBody
)

var (
	errNoParts         = errors.New("the answer's list of messages is empty: to send none, answer drop (2)")
	errUnknownProperty = fmt.Errorf("it sets a property that is not one of %s", strings.Join(message.PropertyNames(), ", "))
	errTooManyParts    = fmt.Errorf("the answer has more than %d messages", pipeline.MaxParts)
	errTooManyChanges  = fmt.Errorf("the answer's messages set or remove more than %d headers and properties in all", maxChanges)
)

// refusalError is a transform's valid answer that it will not take the message.
type refusalError struct{ reason string }

func (*refusalError) Error() string { return "the guest refused the message" }

// decodeParts reads a transform's answer. Its result shares no memory with the answer,
// and the text of an error quotes none of it.
func decodeParts(answer []byte) ([]pipeline.Transformed, error) {
	if len(answer) == 0 {
		return nil, errEmpty
	}
	r := reader[[]byte]{rest: answer}
	tag := r.u32()
	switch {
	case r.err != nil:
		return nil, r.err
	case tag == tagDrop:
		return nil, nil
	case tag != tagSend && tag != tagRefuse:
		return nil, fmt.Errorf("the answer's tag is %d, not send (1), drop (2) or refuse (3)", tag)
	}
	content := r.field()
	switch {
	case r.err != nil:
		return nil, r.err
	case tag == tagRefuse:
		return nil, &refusalError{reason: string(content)}
	default:
		return decodePartList(content)
	}
}

func decodePartList(list []byte) ([]pipeline.Transformed, error) {
	if len(list) == 0 {
		return nil, errNoParts
	}
	count := countFields(list, pipeline.MaxParts+1)
	if count > pipeline.MaxParts {
		return nil, errTooManyParts
	}
	parts, changes := make([]pipeline.Transformed, 0, count), 0
	for r := (reader[[]byte]{rest: list}); len(r.rest) > 0; {
		encoded := r.field()
		if r.err != nil {
			return nil, r.err
		}
		part, err := decodePart(encoded)
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", len(parts)+1, err)
		}
		changes += len(part.SetHeaders) + len(part.RemoveHeaders) + len(part.SetProperties)
		if changes > maxChanges {
			return nil, errTooManyChanges
		}
		parts = append(parts, part)
	}
	return parts, nil
}

func decodePart(encoded []byte) (part pipeline.Transformed, err error) {
	r := reader[[]byte]{rest: encoded}
	switch tag := r.u32(); {
	case r.err != nil:
	case tag == tagNewBody:
		part.Body = bytes.Clone(r.field())
	case tag == tagKeepBody:
		part.KeepBody = true
	default:
		return part, fmt.Errorf("the body's tag is %d, not new (1) or keep (2)", tag)
	}
	part.SetHeaders = roomForList[message.Header](r, 2)
	r.list(func() {
		part.SetHeaders = append(part.SetHeaders, message.Header{Name: r.text(), Value: message.Text(r.text())})
	})
	part.RemoveHeaders = roomForList[string](r, 1)
	r.list(func() { part.RemoveHeaders = append(part.RemoveHeaders, r.text()) })
	part.SetProperties = roomForList[message.PropertyText](r, 2)
	r.list(func() {
		property, err := message.ParseProperty(r.text())
		if err != nil {
			r.fail(errUnknownProperty)
		}
		part.SetProperties = append(part.SetProperties, message.PropertyText{Property: property, Text: r.text()})
	})
	return part, r.err
}

// roomForList returns an empty slice with room for the list that r reads next.
// A slice that grew item by item would leave several times its size as garbage.
func roomForList[T any](r reader[[]byte], fieldsPerItem int) []T {
	return slices.Grow([]T(nil), countFields(r.field(), maxItems*fieldsPerItem)/fieldsPerItem)
}

// countFields counts the fields of a list, up to a limit.
func countFields(list []byte, limit int) (count int) {
	for r := (reader[[]byte]{rest: list}); len(r.rest) > 0 && count < limit; count++ {
		r.field()
	}
	return count
}
