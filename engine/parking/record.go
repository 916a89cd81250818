// Package parking stores the messages that a route could not deliver, and selects among them for
// listings, redrives and purges. docs/reference/formats.md specifies the record's format.
//
// It may import message, expr, broker, store and delivery.
package parking

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
)

// maxSummaryText bounds the subject and id in a summary. The message has them whole.
const maxSummaryText = 1024

// Summary is the part of a record that a listing needs.
type Summary struct {
	Version int `json:"version"`
	// ID is the record's sequence in the store. It is not stored.
	ID        uint64         `json:"id,omitempty"`
	Route     string         `json:"route"`
	Reason    message.Reason `json:"reason"`
	Detail    string         `json:"detail"`
	Output    string         `json:"output,omitempty"`
	Subject   string         `json:"subject"`
	MessageID string         `json:"message_id"`
	Attempts  int            `json:"attempts"`
	ParkedAt  time.Time      `json:"parked_at"`
	BodySize  int            `json:"body_size"`
}

// Details are the rest of a record, without the body.
type Details struct {
	// Sequence is the message's place in its source stream, if it had one.
	Sequence uint64 `json:"sequence,omitempty"`
	Identity string `json:"identity"`
	// Confirmed names the outputs that have the whole message already, and ConfirmedParts has the parts that outputs have.
	Confirmed      []string                   `json:"confirmed,omitempty"`
	ConfirmedParts broker.PartKeys            `json:"confirmed_parts,omitempty"`
	Evidence       map[string]broker.Evidence `json:"evidence,omitempty"`
	Guests         map[string]string          `json:"guests,omitempty"`
	Death          *message.Death             `json:"death,omitempty"`
	Message        *message.Message           `json:"message"`
}

// Record is one parked message.
type Record struct {
	Summary
	Details
	// Entry locates the record in the store. Its Data is nil.
	Entry store.Entry
}

func newRecord(u *delivery.Undelivered, now time.Time) *Record {
	m := u.Delivery.Message
	clip := func(s string) string { return strings.ToValidUTF8(s[:min(len(s), maxSummaryText)], "\ufffd") }
	return &Record{
		Summary: Summary{
			Version: store.FormatVersion, Route: u.Route, Reason: u.Failure.Reason, Detail: u.Failure.Detail, Output: u.Failure.Output,
			Subject: clip(m.Subject), MessageID: clip(m.ID), Attempts: u.Progress.Attempts, ParkedAt: now.UTC(), BodySize: len(m.Body),
		},
		Details: Details{
			Sequence: u.Delivery.Sequence, Identity: hex.EncodeToString(u.Delivery.Identity[:]),
			Confirmed: u.Progress.Confirmed, ConfirmedParts: u.Progress.ConfirmedParts,
			Evidence: u.Evidence, Guests: u.Guests, Death: u.Delivery.Death, Message: m,
		},
	}
}

// encode returns a line of summary, a line of details and the body, and the length of the first line.
func (r *Record) encode() (data []byte, head int, err error) {
	buf := bytes.NewBuffer(make([]byte, 0, 1024+len(r.Message.Body)))
	lines := json.NewEncoder(buf)
	lines.SetEscapeHTML(false)
	if err := lines.Encode(r.Summary); err != nil {
		return nil, 0, err
	}
	head = buf.Len()
	if err := lines.Encode(r.Details); err != nil {
		return nil, 0, err
	}
	buf.Write(r.Message.Body)
	return buf.Bytes(), head, nil
}

// decodeRecord leaves the Details empty with SummaryOnly.
func decodeRecord(id uint64, data []byte, mode ReadMode) (*Record, error) {
	line, rest, _ := bytes.Cut(data, []byte{'\n'})
	summary, err := store.DecodeVersioned[Summary](fmt.Sprintf("parked record %d", id), line)
	summary.ID = id
	r := &Record{Summary: summary}
	if err != nil || mode == SummaryOnly {
		return r, err
	}
	line, body, _ := bytes.Cut(rest, []byte{'\n'})
	if err := json.Unmarshal(line, &r.Details); err != nil {
		return nil, fmt.Errorf("parked record %d is damaged: %w", id, err)
	}
	if r.Message == nil || len(body) != r.BodySize {
		return nil, fmt.Errorf("parked record %d is damaged: it has %d of its body's %d bytes", id, len(body), r.BodySize)
	}
	r.Message.Body = body
	return r, nil
}
