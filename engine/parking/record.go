// Package parking stores the messages that a route could not deliver, and selects among them for
// listings, redrives and purges. docs/reference/formats.md specifies the record's format.
//
// It may import message, expr, broker, store and delivery.
package parking

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
)

// maxSummaryText bounds the subject, the id and the error in a summary. The details have them whole.
const maxSummaryText = 1024

// FitsSummary reports whether a summary's subject or id can equal text only if the message's own does.
func FitsSummary(text string) bool {
	return len(text) < maxSummaryText && !strings.ContainsRune(text, utf8.RuneError)
}

// Summary is the part of a record that a listing needs.
type Summary struct {
	Version int `json:"version"`
	// ID is the record's sequence in the store. It is not stored.
	ID     uint64         `json:"id,omitempty"`
	Route  string         `json:"route"`
	Reason message.Reason `json:"reason"`
	Detail string         `json:"detail"`
	// Error is the first line of the Error of the record's Death, so that a cause needs only the summary.
	Error     string    `json:"error,omitempty"`
	Output    string    `json:"output,omitempty"`
	Subject   string    `json:"subject"`
	MessageID string    `json:"message_id"`
	Attempts  int       `json:"attempts"`
	ParkedAt  time.Time `json:"parked_at"`
	BodySize  int       `json:"body_size"`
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

func clip(s string) string { return strings.ToValidUTF8(s[:min(len(s), maxSummaryText)], "\ufffd") }

// updateDeath reads again the death of a record from an earlier release, and makes the summary agree with it.
func (r *Record) updateDeath() {
	if r.Death.IsOutdated() {
		r.Message, r.Death = message.UpdateDeadLetter(r.Message, r.Death)
		r.Subject = clip(r.Message.Subject)
	}
	r.Error = ""
	if r.Death != nil {
		r.Error = clip(firstLine(r.Death.Error))
	}
}

// encode returns a line of summary, a line of details and the body, and the length of the first line.
func (r *Record) encode() (data []byte, head int, err error) {
	r.updateDeath()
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

// decodeSummary returns a record without its Details, and the data after the summary.
// Its error is an *UnreadableError, as are those of the functions below.
func decodeSummary(entry store.Entry, data []byte) (r *Record, rest []byte, err error) {
	line, rest, _ := bytes.Cut(data, []byte{'\n'})
	r = &Record{Entry: entry}
	if !r.parseOwnSummary(string(line)) {
		r.Summary, err = store.DecodeVersioned[Summary](fmt.Sprintf("parked record %d", entry.ID), line)
	}
	if err != nil {
		return nil, nil, &store.UnreadableError{Err: err}
	}
	r.ID, r.Entry.Data = entry.ID, nil
	return r, rest, nil
}

// decodeDetails takes the data after the summary.
func (r *Record) decodeDetails(rest []byte) error {
	line, body, err := cutDetails(&r.Summary, rest)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(line, &r.Details); err != nil {
		return damaged(r.ID, err)
	}
	if r.Message == nil {
		return damaged(r.ID, errNoMessage)
	}
	r.Message.Body = body
	r.updateDeath()
	return nil
}

func cutDetails(s *Summary, rest []byte) (line, body []byte, err error) {
	line, body, _ = bytes.Cut(rest, []byte{'\n'})
	if len(body) != s.BodySize {
		return nil, nil, damaged(s.ID, fmt.Errorf("it has %d of its body's %d bytes", len(body), s.BodySize))
	}
	return line, body, nil
}

var errNoMessage = errors.New("it has no message")

func damaged(id uint64, err error) error {
	return &store.UnreadableError{Err: fmt.Errorf("parked record %d is damaged: %w", id, err)}
}
