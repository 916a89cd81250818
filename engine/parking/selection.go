package parking

import (
	"cmp"
	"context"
	"iter"
	"time"

	"wasmrouter/engine/store"
)

// Selection picks parked messages. Each part that is set narrows it.
type Selection struct {
	store.Kind
	// Since is inclusive and Until is not.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// IDs are in ascending order.
	IDs []uint64 `json:"ids,omitempty"`
	// After leaves out the records up to that id, without reading them.
	After uint64 `json:"after,omitempty"`
	// UpTo leaves out the records with a higher id. It is not stored, since an operation's Span ends there.
	UpTo uint64 `json:"-"`
	// MessageID is compared with the message's id as the Summary has it.
	MessageID string `json:"message_id,omitempty"`
	// Cause is the ID of a CauseCount.
	Cause string `json:"cause,omitempty"`
	// Where is a condition, as in `when`, that can also read the record. A message for which it fails is not selected.
	Where string `json:"where,omitempty"`
	// Now, if set, is what now() gives in Where, so that an operation selects later what it counted at its start.
	Now time.Time `json:"now,omitzero"`
	// Span, if set, leaves out what was parked later.
	Span *store.Span `json:"span,omitempty"`
	// Observer may be nil. Every method that takes a Selection reports to it, except Select.
	Observer Observer `json:"-"`
}

// Observer is told about a scan, on the goroutine that asked for it.
type Observer interface {
	// RecordsRead is called every hundred or so records. The total can change as messages are parked
	// and removed. However the scan ends, the last call has a total that equals read.
	RecordsRead(read, total uint64)
	// RecordsNotJudged is called at the end if an expression failed on some records, which were left out. The error may quote a message.
	RecordsNotJudged(count uint64, first error)
}

// endsBefore reports whether that id and all later ones are left out.
func (sel *Selection) endsBefore(id uint64) bool {
	return sel.UpTo > 0 && id > sel.UpTo || sel.Span != nil && id > sel.Span.Through
}

// isByKindAlone is true if the store's own counts, up to its last id, are those of the selection.
func (sel *Selection) isByKindAlone(last uint64) bool {
	return !sel.endsBefore(last) && sel.Since.IsZero() && sel.Until.IsZero() && len(sel.IDs) == 0 && sel.After == 0 && sel.MessageID == "" && sel.Cause == "" && sel.Where == ""
}

func (sel *Selection) matchesSummary(r *Summary) bool {
	return cmp.Or(sel.Route, r.Route) == r.Route && cmp.Or(sel.Reason, r.Reason) == r.Reason &&
		!r.ParkedAt.Before(sel.Since) && (sel.Until.IsZero() || r.ParkedAt.Before(sel.Until)) &&
		cmp.Or(sel.MessageID, r.MessageID) == r.MessageID && (sel.Cause == "" || sel.Cause == r.cause().id())
}

// List yields records, oldest first. It goes on after an *UnreadableError and ends at any other error.
func (s *Store) List(ctx context.Context, sel Selection, mode ReadMode) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		for m, err := range s.scan(ctx, query{Selection: sel, mode: mode}) {
			if !yield(m.record, err) {
				return
			}
		}
	}
}

// Select is List for a selection whose Observer has been told about it already, as when an operation follows its plan.
func (s *Store) Select(ctx context.Context, sel Selection, mode ReadMode) iter.Seq2[*Record, error] {
	sel.Observer = nil
	return s.List(ctx, sel, mode)
}
