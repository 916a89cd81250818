package pipeline

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

const (
	// MaxParts bounds the messages that split and transform make of one: for the route, and then for each output.
	MaxParts = 10_000
	// maxAddedBytes bounds by how much those messages, together, may be larger than the original.
	maxAddedBytes = 64 << 20
)

// Part tells one part of a message from the others. Key and Place are zero for a message that stays whole.
type Part struct {
	Key broker.PartKey
	// Place counts from 1, as in "3". The second message that a guest makes of that part is "3#2".
	Place string
	// OrderKey is set for a whole message too, under order_by.
	OrderKey OrderKey
}

// Blame returns the failure with the part's place in its detail.
func (p Part) Blame(failure *message.Failure) *message.Failure {
	if p.Place == "" {
		return failure
	}
	blamed := *failure
	blamed.Detail = message.ClipDetail("part " + p.Place + ": " + failure.Detail)
	return &blamed
}

func (p Part) blame(err error) error {
	if failure, ok := errors.AsType[*message.Failure](err); ok {
		return p.Blame(failure)
	}
	return err
}

// part is a whole message, or a part of one, on its way through the steps.
type part struct {
	Part
	message *message.Message
	// plainSize is about what the message takes with its body decompressed.
	plainSize int
	// input is set if order_by has read the message already.
	input *expr.Input
}

// child returns the n-th of several messages that were made of p, and gives m its id. plainBody is its body before compression.
//
// The key covers the content as well as the place. A guest or a changed routes file can put
// something else in that place in a later attempt, and it must not pass for what was confirmed.
func (p part) child(n int, m *message.Message, plainBody []byte) part {
	number := strconv.Itoa(n)
	m.ID += "#" + number
	place := number
	if p.Place != "" {
		place = p.Place + "#" + number
	}
	var hash xxhash.Digest
	hash.Reset()
	var numbers [16]byte
	binary.BigEndian.PutUint64(numbers[:], uint64(p.Key))
	binary.BigEndian.PutUint64(numbers[8:], uint64(n))
	_, _ = hash.Write(numbers[:]) // a hash never fails
	_, _ = hash.Write(plainBody)
	return part{Part: Part{Key: partKey(hash.Sum64()), Place: place, OrderKey: p.OrderKey}, message: m, plainSize: m.Size() - len(m.Body) + len(plainBody)}
}

// partKey never returns zero, which stands for a whole message.
func partKey(hash uint64) broker.PartKey { return broker.PartKey(max(hash, 1)) }

// budget counts what the steps make of one message, against the limits.
type budget struct{ parts, bytes int }

func (b *budget) add(p part, original *message.Message) error {
	b.parts++
	b.bytes += max(p.plainSize, p.message.Size())
	switch {
	case b.parts > MaxParts:
		return stepFailure(fmt.Sprintf("the message would have more than %d parts", MaxParts))
	case b.bytes > maxAddedBytes && b.bytes-original.Size() > maxAddedBytes:
		return stepFailure(fmt.Sprintf("what is made of the message would be more than %d MiB larger than it", maxAddedBytes>>20))
	}
	return nil
}

// stepFailure takes a detail that holds no value from the message.
func stepFailure(detail string) *message.Failure {
	failure := message.NewFailure(message.TransformFailed, detail)
	failure.Summary = failure.Detail
	return failure
}

// expressionFailure is for an error of the expression under a key of the routes file. The error may quote the message.
func expressionFailure(key string, err error) *message.Failure {
	failure := message.NewFailure(message.TransformFailed, key+": "+err.Error())
	failure.Summary = "the expression of " + key + " failed"
	return failure
}

// makeParts runs `split` and the route's `transform`. It appends to parts, which is empty.
func (p *Pipeline) makeParts(ctx context.Context, parts []part, m *message.Message, death *message.Death) ([]part, error) {
	parts = append(parts, part{message: m})
	if p.rules.Split != nil {
		var err error
		parts, err = split(p.rules.Split, m, death)
		if err != nil {
			return nil, err
		}
	}
	if p.guests.Transform == nil {
		return parts, nil
	}
	var transformed []part
	var made budget
	for _, before := range parts {
		err := transform(ctx, p.guests.Transform, before, func(after part) error {
			transformed = append(transformed, after)
			return made.add(after, m)
		})
		if err != nil {
			return nil, before.blame(err)
		}
	}
	return transformed, nil
}

// split makes a part of each element of a list.
func split(list *expr.Expression, m *message.Message, death *message.Death) ([]part, error) {
	value, err := list.Eval(expr.NewInput(m, death))
	if err != nil {
		return nil, expressionFailure("split", err)
	}
	elements, err := value.Elements()
	if err != nil {
		return nil, expressionFailure("split", err)
	}
	var parts []part
	var made budget
	for element := range elements {
		plain, err := elementBody(element, list.ReadsText())
		if err != nil {
			return nil, expressionFailure("split", err)
		}
		next := new(*m)
		next.Body, err = expr.Compress(expr.ContentEncoding(m), plain)
		if err != nil {
			return nil, expressionFailure("split", err)
		}
		parts = append(parts, part{}.child(len(parts)+1, next, plain))
		if err := made.add(parts[len(parts)-1], m); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

// elementBody returns an element as JSON. If the list was made from the body's text, a text stays as it is.
func elementBody(element expr.Result, fromText bool) ([]byte, error) {
	if fromText {
		if text, ok := element.AsText(); ok {
			return []byte(text), nil
		}
	}
	return element.AppendJSON(nil)
}

// addedBytes is about how much memory the parts take beside the original.
func addedBytes(parts []part, original *message.Message) (bytes int) {
	for _, p := range parts {
		bytes += addedBy(p.message, original)
	}
	return bytes
}

// addedBy is 0 for a message that has the original's id and body.
func addedBy(m, original *message.Message) int {
	if samePayload(m, original) {
		return 0
	}
	return m.Size()
}

// samePayload reports whether m has the id of original, and its body in the same memory.
func samePayload(m, original *message.Message) bool {
	return m.ID == original.ID && len(m.Body) == len(original.Body) && (len(m.Body) == 0 || &m.Body[0] == &original.Body[0])
}
