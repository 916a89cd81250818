package pipeline

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// Transform calls a guest as a route does, and returns the messages that the route would go on with.
// Unless ctx ended, an error is a *message.Failure or a *broker.OutageError.
func Transform(ctx context.Context, guest Transformer, m *message.Message) ([]*message.Message, error) {
	var messages []*message.Message
	var made budget
	err := transform(ctx, guest, part{message: m}, func(after part) error {
		messages = append(messages, after.message)
		return made.add(after, m)
	})
	return messages, err
}

// transform shows a guest the part with its body decompressed, and calls each for every message of the answer.
// A single message is still the same part. Several are parts of it.
func transform(ctx context.Context, guest Transformer, before part, each func(after part) error) error {
	plain, err := decompressed(before.message)
	if err != nil {
		return err
	}
	answer, err := guest.Transform(ctx, plain)
	if err = guestError(ctx, err); err != nil {
		return err
	}
	for i := range answer {
		if answer[i].KeepBody {
			answer[i].Body = plain.Body
		}
		m, err := applyAnswer(&answer[i], before.message, plain)
		if err != nil {
			return err
		}
		after := part{Part: before.Part, message: m, plainSize: len(answer[i].Body)}
		if len(answer) > 1 {
			after = before.child(i+1, m, answer[i].Body)
			after.Key = partKey(uint64(after.Key) ^ hashChange(&answer[i].Change))
		}
		if err := each(after); err != nil {
			return err
		}
	}
	return nil
}

func decompressed(m *message.Message) (*message.Message, error) {
	encoding := expr.ContentEncoding(m)
	if !expr.IsCompressed(encoding) {
		return m, nil
	}
	body, err := expr.Decompress(encoding, m.Body)
	if err != nil {
		failure := message.NewFailure(message.TransformFailed, "transform: "+err.Error())
		failure.Summary = "the body cannot be decompressed for the guest"
		return nil, failure
	}
	plain := *m
	plain.Body, plain.Properties.ContentEncoding = body, ""
	plain.Headers = slices.DeleteFunc(slices.Clone(m.Headers), isEncodingHeader)
	return &plain, nil
}

func isEncodingHeader(h message.Header) bool { return message.ContentEncoding.IsHeader(h.Name) }

// applyAnswer makes one message of an answer. Its body is compressed as the original's was, unless the guest says how it is encoded.
func applyAnswer(answer *Transformed, original, plain *message.Message) (*message.Message, error) {
	declaresEncoding := answer.SetsContentEncoding()
	m := new(*original)
	if declaresEncoding {
		*m = *plain
	}
	err := answer.Apply(m)
	if err != nil {
		return nil, message.NewFailure(message.GuestFailed, "the guest's answer cannot be used: "+err.Error())
	}
	encoding := expr.ContentEncoding(m)
	switch {
	case declaresEncoding:
		m.Body = answer.Body
	case !answer.KeepBody || encoding != expr.ContentEncoding(original):
		m.Body, err = expr.Compress(encoding, answer.Body)
	}
	if err != nil {
		return nil, message.NewFailure(message.TransformFailed, "transform: "+err.Error())
	}
	return m, nil
}

// hashChange tells apart the messages of a guest that differ only in headers or properties. The order of the changes does not count.
func hashChange(c *message.Change) (sum uint64) {
	add := func(kind byte, name, value string) {
		sum += xxhash.Sum64(append(append(binary.AppendUvarint([]byte{kind}, uint64(len(name))), name...), value...))
	}
	for _, name := range c.RemoveHeaders {
		add('r', name, "")
	}
	for _, h := range c.SetHeaders {
		add('h', h.Name, h.Value.String())
	}
	for _, p := range c.SetProperties {
		add('p', p.Property.String(), p.Text)
	}
	return sum
}
