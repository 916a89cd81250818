package parking

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"wasmrouter/engine"
)

// Selection picks parked messages. Each part that is set narrows it.
type Selection struct {
	Kind
	// Since is inclusive and Until is not.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// IDs are in ascending order.
	IDs []uint64 `json:"ids,omitempty"`
	// Where is a condition, as in `when`. A message for which it fails is not selected.
	Where string `json:"where,omitempty"`
	// Span, if set, leaves out what was parked later.
	Span *Span `json:"span,omitempty"`
}

func (s *Selection) byKindAlone() bool {
	return s.Since.IsZero() && s.Until.IsZero() && len(s.IDs) == 0 && s.Where == ""
}

func (s *Selection) takes(r *Summary) bool {
	return cmp.Or(s.Route, r.Route) == r.Route && cmp.Or(s.Reason, r.Reason) == r.Reason &&
		!r.ParkedAt.Before(s.Since) && (s.Until.IsZero() || r.ParkedAt.Before(s.Until))
}

// Select yields records, oldest first. It goes on after an *UnreadableError and ends at any other.
func (l *Lot) Select(ctx context.Context, s Selection, depth Depth) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		var where *engine.Condition
		if s.Where != "" {
			var err error
			if where, err = engine.CompileCondition(s.Where); err != nil {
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
			_, unreadable := errors.AsType[*UnreadableError](err)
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

func holds(c *engine.Condition, m *engine.Envelope) bool {
	ok, err := c.Holds(engine.NewFacts(m))
	return ok && err == nil
}

func (l *Lot) entries(ctx context.Context, s *Selection) iter.Seq2[Entry, error] {
	if len(s.IDs) == 0 {
		return l.Shelf.Scan(ctx, s.Kind)
	}
	return func(yield func(Entry, error) bool) {
		for _, id := range s.IDs {
			if entry, err := l.Shelf.Get(ctx, id); !errors.Is(err, ErrNotFound) && !yield(entry, err) {
				return
			}
		}
	}
}

// Groups counts a selection by route and reason, or with a limit its oldest so
// many. A limit that is reached ends the Span. A selection by kind alone
// takes no longer for a million records than for a thousand.
func (l *Lot) Groups(ctx context.Context, s Selection, limit uint64) ([]Group, Span, error) {
	groups, span, err := l.Shelf.Census(ctx, s.Kind)
	if err == nil && (!s.byKindAlone() || limit > 0) {
		s.Span = &span
		groups, span.Through, err = l.countByReading(ctx, s, limit)
	}
	groups = slices.DeleteFunc(groups, func(g Group) bool { return g.Count == 0 })
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Or(cmp.Compare(a.Route, b.Route), cmp.Compare(a.Reason, b.Reason)) })
	return groups, span, err
}

func (l *Lot) countByReading(ctx context.Context, s Selection, limit uint64) (groups []Group, last uint64, err error) {
	found, last := map[Kind]Group{}, s.Span.Through
	var total uint64
	var skipped error
	for r, err := range l.Select(ctx, s, SummaryOnly) {
		if _, unreadable := errors.AsType[*UnreadableError](err); unreadable && len(s.IDs) == 0 {
			skipped = cmp.Or(skipped, err)
			continue
		}
		if err != nil {
			return nil, 0, err
		}
		kind := Kind{r.Route, r.Reason}
		found[kind] = Group{Kind: kind, Count: found[kind].Count + 1, Oldest: cmp.Or(found[kind].Oldest, r.ParkedAt), Newest: r.ParkedAt}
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
