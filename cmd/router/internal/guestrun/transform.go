package guestrun

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"unicode/utf8"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// part is one message that a transform made, as a route would send it, but before it is compressed.
type part struct {
	ID         string            `json:"id,omitempty"`
	Headers    map[string]string `json:"headers,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	// Body is set if the body is UTF-8, and BinaryBody if it is not.
	Body       *string `json:"body,omitempty"`
	BinaryBody []byte  `json:"body_base64,omitempty"`
}

// transform calls the guest as a route does, with the body decompressed.
func (r *result) transform(ctx context.Context, guest pipeline.Transformer, m message.Message) (err error) {
	m.Body, err = expr.Decompress(m.Properties.ContentEncoding, m.Body)
	if err != nil {
		return message.NewFailure(message.TransformFailed, err.Error())
	}
	answer, err := guest.Transform(ctx, &m)
	if failure, ok := errors.AsType[*message.Failure](err); ok && failure.Reason == message.Refused {
		r.Verdict, r.Reason = "refuse", failure.Detail
		return nil
	}
	if err != nil {
		return err
	}
	var parts []part
	for i, made := range answer {
		changed := m
		if len(answer) > 1 && m.ID != "" {
			changed.ID = fmt.Sprintf("%s#%d", m.ID, i+1)
		}
		if !made.KeepBody {
			changed.Body = made.Body
		}
		if err := made.Apply(&changed); err != nil {
			return message.NewFailure(message.GuestFailed, fmt.Sprintf("message %d: %v", i+1, err))
		}
		parts = append(parts, newPart(&changed))
	}
	r.Verdict, r.Messages = "send", parts
	if len(parts) == 0 {
		r.Verdict = "drop"
	}
	return nil
}

func newPart(m *message.Message) part {
	p := part{ID: m.ID, Headers: map[string]string{}, Properties: map[string]string{}}
	for _, h := range m.Headers {
		p.Headers[h.Name] = h.Value.String()
	}
	for i, name := range message.PropertyNames() {
		if value, ok := m.Properties.Get(message.Property(i)); ok {
			p.Properties[name] = value.String()
		}
	}
	if utf8.Valid(m.Body) {
		p.Body = new(string(m.Body))
	} else {
		p.BinaryBody = m.Body
	}
	return p
}

func (p part) print(number int) {
	line("message", strconv.Itoa(number))
	line("id", p.ID)
	for _, name := range slices.Sorted(maps.Keys(p.Headers)) {
		line("header", name+": "+p.Headers[name])
	}
	for _, name := range slices.Sorted(maps.Keys(p.Properties)) {
		line("property", name+": "+p.Properties[name])
	}
	if p.Body != nil {
		line("body", *p.Body)
	}
	line("base64", base64.StdEncoding.EncodeToString(p.BinaryBody))
}
