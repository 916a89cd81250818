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

// part is one message that a transform made, as a route would send it, but with its body decompressed.
type part struct {
	ID         string            `json:"id,omitempty"`
	Headers    map[string]string `json:"headers,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	// Body is set if the body is UTF-8, and BinaryBody if it is not.
	Body       *string `json:"body,omitempty"`
	BinaryBody []byte  `json:"body_base64,omitempty"`
}

// transform calls the guest as a route does.
func (r *result) transform(ctx context.Context, guest pipeline.Transformer, m *message.Message) error {
	made, err := pipeline.Transform(ctx, guest, m)
	if failure, ok := errors.AsType[*message.Failure](err); ok && failure.Reason == message.Refused {
		r.Verdict, r.Reason = "refuse", failure.Detail
		return nil
	}
	if err != nil {
		return err
	}
	r.Verdict = "send"
	if len(made) == 0 {
		r.Verdict = "drop"
	}
	for i, sent := range made {
		shown := *sent
		if m.ID == "" {
			shown.ID = "" // A route gives every message an id, so a bare #1 would mislead.
		}
		if plain, err := expr.Decompress(expr.ContentEncoding(sent), sent.Body); err == nil {
			shown.Body = plain
		} else {
			r.Warnings = append(r.Warnings, fmt.Sprintf("message %d: %v", i+1, err))
		}
		r.Messages = append(r.Messages, newPart(&shown))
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
