package operation

import (
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// Outcome is what became of one message of an operation.
type Outcome string

// The outcomes. Parked means that the message failed, and Skipped that its record cannot be read or sent.
const (
	Delivered Outcome = "delivered"
	Parked    Outcome = "parked"
	Dropped   Outcome = "dropped"
	Purged    Outcome = "purged"
	Skipped   Outcome = "skipped"
)

// Result is what an operation did with one message.
type Result struct {
	// ID is a parked record's id, or a replayed message's sequence. A Skipped record has its id in Detail.
	ID        uint64  `json:"id,omitempty"`
	Route     string  `json:"route,omitempty"`
	MessageID string  `json:"message_id,omitempty"`
	Subject   string  `json:"subject,omitempty"`
	Outcome   Outcome `json:"outcome"`
	// Edited means that it was to be sent with edits.
	Edited bool `json:"edited,omitempty"`
	// Reason and Detail say why it failed, or why a purged message had been parked.
	Reason message.Reason `json:"reason,omitempty"`
	Detail string         `json:"detail,omitempty"`
	// ParkedAs is the id of the record that has the message afterwards, if one does.
	ParkedAs uint64 `json:"parked_as,omitempty"`
	// AlreadyAt names the outputs that were left out because they had the message, and Lacking those that it stays parked for.
	AlreadyAt []string `json:"already_at,omitempty"`
	Lacking   []string `json:"lacking,omitempty"`
}

func (s *source) result(slot *windowSlot) Result {
	r := Result{ID: slot.Entry.ID, Route: s.name, ParkedAs: slot.parkedAs}
	d := slot.Delivery
	if d == nil {
		record := slot.Record
		r.Outcome, r.MessageID, r.Subject, r.Reason, r.Detail = Purged, record.MessageID, record.Subject, record.Reason, record.Detail
		return r
	}
	r.MessageID, r.Subject, r.AlreadyAt = d.Message.ID, d.Message.Subject, d.Progress.Confirmed
	r.Edited = d.Repair != nil && d.Repair.Edit != nil
	switch slot.disposition {
	case broker.Delivered:
		r.Outcome, r.Lacking = Delivered, slot.lacking()
	case broker.Parked:
		r.Outcome, r.Reason, r.Detail = Parked, slot.failure.Reason, slot.failure.Detail
	default:
		r.Outcome = Dropped
	}
	return r
}
