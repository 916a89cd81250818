package parking

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"wasmrouter/engine/expr"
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
	// Where is a condition, as in `when`, that can also read the record. A message for which it fails is not selected.
	Where string `json:"where,omitempty"`
	// Span, if set, leaves out what was parked later.
	Span *store.Span `json:"span,omitempty"`
}

func (sel *Selection) isByKindAlone() bool {
	return sel.Since.IsZero() && sel.Until.IsZero() && len(sel.IDs) == 0 && sel.Where == ""
}

func (sel *Selection) matchesSummary(r *Summary) bool {
	return cmp.Or(sel.Route, r.Route) == r.Route && cmp.Or(sel.Reason, r.Reason) == r.Reason &&
		!r.ParkedAt.Before(sel.Since) && (sel.Until.IsZero() || r.ParkedAt.Before(sel.Until))
}

// Select yields records, oldest first. It goes on after an *UnreadableError and ends at any other error.
func (s *Store) Select(ctx context.Context, sel Selection, mode ReadMode) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		var where *expr.Condition
		if sel.Where != "" {
			var err error
			where, err = expr.CompileParkedCondition(sel.Where)
			if err != nil {
				yield(nil, err)
				return
			}
			mode = Whole
		}
		for entry, err := range s.entries(ctx, &sel) {
			if err != nil {
				yield(nil, err)
				return
			}
			if sel.Span != nil && entry.ID > sel.Span.Through {
				return
			}
			r, err := s.read(ctx, entry, mode)
			_, unreadable := errors.AsType[*store.UnreadableError](err)
			switch {
			case ctx.Err() != nil, err != nil && !unreadable:
				yield(nil, cmp.Or(ctx.Err(), err))
				return
			case unreadable:
			case !sel.matchesSummary(&r.Summary) || where != nil && !matchesCondition(where, r):
				continue
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

func matchesCondition(c *expr.Condition, r *Record) bool {
	parked := expr.Parked{Reason: r.Reason, Detail: r.Detail, Route: r.Route, Attempts: r.Attempts}
	ok, err := c.Matches(expr.NewParkedInput(r.Message, r.Death, parked))
	return ok && err == nil
}

func (s *Store) entries(ctx context.Context, sel *Selection) iter.Seq2[store.Entry, error] {
	if len(sel.IDs) == 0 {
		return s.Log.Scan(ctx, sel.Kind)
	}
	return func(yield func(store.Entry, error) bool) {
		for _, id := range sel.IDs {
			if entry, err := s.Log.Get(ctx, id); !errors.Is(err, store.ErrNotFound) && !yield(entry, err) {
				return
			}
		}
	}
}

// Groups counts the selected records by route and reason. With a limit it counts only that many of the
// oldest, and the Span ends at the last of those. A selection by kind alone, with no limit, does not scan the records.
func (s *Store) Groups(ctx context.Context, sel Selection, limit uint64) ([]store.Group, store.Span, error) {
	groups, span, err := s.Log.Count(ctx, sel.Kind)
	if err == nil && (!sel.isByKindAlone() || limit > 0) {
		sel.Span = &span
		groups, span.Through, err = s.countByReading(ctx, sel, limit)
	}
	groups = slices.DeleteFunc(groups, func(g store.Group) bool { return g.Count == 0 })
	slices.SortFunc(groups, func(a, b store.Group) int {
		return cmp.Or(cmp.Compare(a.Route, b.Route), cmp.Compare(a.Reason, b.Reason))
	})
	return groups, span, err
}

func (s *Store) countByReading(ctx context.Context, sel Selection, limit uint64) (groups []store.Group, last uint64, err error) {
	found, last := map[store.Kind]store.Group{}, sel.Span.Through
	var total uint64
	var skipped error
	for r, err := range s.Select(ctx, sel, SummaryOnly) {
		if _, unreadable := errors.AsType[*store.UnreadableError](err); unreadable && len(sel.IDs) == 0 {
			skipped = cmp.Or(skipped, err)
			continue
		}
		if err != nil {
			return nil, 0, err
		}
		kind := store.Kind{Route: r.Route, Reason: r.Reason}
		found[kind] = store.Group{Kind: kind, Count: found[kind].Count + 1, Oldest: cmp.Or(found[kind].Oldest, r.ParkedAt), Newest: r.ParkedAt}
		total++
		if total == limit {
			last = r.ID
			break
		}
	}
	if total == 0 {
		return nil, last, skipped // an unreadable record might have matched
	}
	return slices.Collect(maps.Values(found)), last, nil
}
