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
	"wasmrouter/engine/message"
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
	// Where is a condition, as in `when`. A message for which it fails is not selected.
	Where string `json:"where,omitempty"`
	// Span, if set, leaves out what was parked later.
	Span *store.Span `json:"span,omitempty"`
}

func (s *Selection) byKindAlone() bool {
	return s.Since.IsZero() && s.Until.IsZero() && len(s.IDs) == 0 && s.Where == ""
}

func (s *Selection) takes(r *Summary) bool {
	return cmp.Or(s.Route, r.Route) == r.Route && cmp.Or(s.Reason, r.Reason) == r.Reason &&
		!r.ParkedAt.Before(s.Since) && (s.Until.IsZero() || r.ParkedAt.Before(s.Until))
}

// Select yields records, oldest first. It goes on after an *UnreadableError and ends at any other.
func (l *Store) Select(ctx context.Context, s Selection, depth ReadMode) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		var where *expr.Condition
		if s.Where != "" {
			var err error
			if where, err = expr.CompileCondition(s.Where); err != nil {
				yield(nil, err)
				return
			}
			depth = Whole
		}
		for entry, err := range l.entries(ctx, &s) {
			if err != nil {
				yield(nil, err)
				return
			}
			if s.Span != nil && entry.ID > s.Span.Through {
				return
			}
			r, err := l.read(ctx, entry, depth)
			_, unreadable := errors.AsType[*store.UnreadableError](err)
			switch {
			case ctx.Err() != nil, err != nil && !unreadable:
				yield(nil, cmp.Or(ctx.Err(), err))
				return
			case unreadable:
			case !s.takes(&r.Summary) || where != nil && !holds(where, r.Message):
				continue
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

func holds(c *expr.Condition, m *message.Message) bool {
	ok, err := c.Matches(expr.NewInput(m))
	return ok && err == nil
}

func (l *Store) entries(ctx context.Context, s *Selection) iter.Seq2[store.Entry, error] {
	if len(s.IDs) == 0 {
		return l.Log.Scan(ctx, s.Kind)
	}
	return func(yield func(store.Entry, error) bool) {
		for _, id := range s.IDs {
			if entry, err := l.Log.Get(ctx, id); !errors.Is(err, store.ErrNotFound) && !yield(entry, err) {
				return
			}
		}
	}
}

// Groups counts a selection by route and reason, or with a limit its oldest so
// many. A limit that is reached ends the Span. A selection by kind alone
// takes no longer for a million records than for a thousand.
func (l *Store) Groups(ctx context.Context, s Selection, limit uint64) ([]store.Group, store.Span, error) {
	groups, span, err := l.Log.Count(ctx, s.Kind)
	if err == nil && (!s.byKindAlone() || limit > 0) {
		s.Span = &span
		groups, span.Through, err = l.countByReading(ctx, s, limit)
	}
	groups = slices.DeleteFunc(groups, func(g store.Group) bool { return g.Count == 0 })
	slices.SortFunc(groups, func(a, b store.Group) int {
		return cmp.Or(cmp.Compare(a.Route, b.Route), cmp.Compare(a.Reason, b.Reason))
	})
	return groups, span, err
}

func (l *Store) countByReading(ctx context.Context, s Selection, limit uint64) (groups []store.Group, last uint64, err error) {
	found, last := map[store.Kind]store.Group{}, s.Span.Through
	var total uint64
	var skipped error
	for r, err := range l.Select(ctx, s, SummaryOnly) {
		if _, unreadable := errors.AsType[*store.UnreadableError](err); unreadable && len(s.IDs) == 0 {
			skipped = cmp.Or(skipped, err)
			continue
		}
		if err != nil {
			return nil, 0, err
		}
		kind := store.Kind{Route: r.Route, Reason: r.Reason}
		found[kind] = store.Group{Kind: kind, Count: found[kind].Count + 1, Oldest: cmp.Or(found[kind].Oldest, r.ParkedAt), Newest: r.ParkedAt}
		if total++; total == limit {
			last = r.ID
			break
		}
	}
	if total == 0 {
		return nil, last, skipped // "nothing matches" would not be known to be true
	}
	return slices.Collect(maps.Values(found)), last, nil
}
