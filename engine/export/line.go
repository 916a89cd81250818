// Package export is the form of a message in a JSON Lines file, which `parked export`, `parked import` and
// `move` share. It is made to pass through jq without loss. docs/reference/export.md specifies it.
//
// It may import message.
package export

import (
	"errors"

	"wasmrouter/engine/message"
)

// Line is a message without the record of why it was parked. The line of a parked record has these fields and more,
// so it can be read as a Line. Write lines with display.JSONLines.
type Line struct {
	Message *message.Message `json:"message"`
	// Death is set for a dead letter of another application.
	Death *message.Death `json:"death,omitempty"`
	Body
}

// NewLine returns the line for a message.
func NewLine(m *message.Message) Line { return Line{Message: m, Body: NewBody(m.Body)} }

// Whole returns the line's message with its body.
func (l *Line) Whole() (*message.Message, error) {
	if l.Message == nil {
		return nil, errors.New(`it has no "message", which holds the subject, the id and the headers`)
	}
	body, err := l.Bytes()
	if err != nil {
		return nil, err
	}
	whole := *l.Message
	whole.Body = body
	return &whole, nil
}
