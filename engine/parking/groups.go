package parking

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"wasmrouter/engine/store"
)

// Groups counts the selected records by route and reason. With a limit it counts only that many of the
// oldest, and the Span ends at the last of those. A selection by kind alone, with no limit, does not scan the records.
func (s *Store) Groups(ctx context.Context, sel Selection, limit uint64) ([]store.Group, store.Span, error) {
	groups, span, err := s.Log.Count(ctx, sel.Kind)
	if err == nil && (!sel.isByKindAlone(span.Through) || limit > 0) {
		span.Through = min(span.Through, cmp.Or(sel.UpTo, span.Through))
		sel.Span = new(span)
		kinds := kindTally{}
		var read uint64
		err = s.count(ctx, query{Selection: sel}, func(m match) bool {
			kinds.add(&m.record.Summary)
			read++
			if read == limit {
				span.Through = m.record.ID
			}
			return read != limit
		})
		groups = kinds.groups()
	}
	return sortGroups(groups), span, err
}

// sortGroups also leaves out the empty ones.
func sortGroups(groups []store.Group) []store.Group {
	groups = slices.DeleteFunc(groups, func(g store.Group) bool { return g.Count == 0 })
	slices.SortFunc(groups, func(a, b store.Group) int {
		return cmp.Or(cmp.Compare(a.Route, b.Route), cmp.Compare(a.Reason, b.Reason))
	})
	return groups
}

// count calls add for each match until that returns false. It passes over records that
// cannot be read, unless they were asked for by id or nothing else matched.
func (s *Store) count(ctx context.Context, q query, add func(match) bool) error {
	var skipped error
	matched := false
	for m, err := range s.scan(ctx, q) {
		if isUnreadable(err) && len(q.IDs) == 0 {
			skipped = cmp.Or(skipped, err)
			continue
		}
		if err != nil {
			return err
		}
		matched = true
		if !add(m) {
			break
		}
	}
	if !matched {
		return skipped
	}
	return nil
}

// Period is from when the oldest of some records was parked to when the newest was.
type Period struct {
	Oldest time.Time `json:"oldest"`
	Newest time.Time `json:"newest"`
}

func (p Period) with(at time.Time) Period {
	if p.Oldest.IsZero() || at.Before(p.Oldest) {
		p.Oldest = at
	}
	if at.After(p.Newest) {
		p.Newest = at
	}
	return p
}

// kindTally counts records by route and reason. Their times may be in any order, since an imported record keeps its own.
type kindTally map[store.Kind]store.Group

func (t kindTally) add(r *Summary) {
	g := t[r.kind()]
	times := Period{g.Oldest, g.Newest}.with(r.ParkedAt)
	t[r.kind()] = store.Group{Kind: r.kind(), Count: g.Count + 1, Oldest: times.Oldest, Newest: times.Newest}
}

func (t kindTally) groups() []store.Group { return slices.Collect(maps.Values(t)) }

// MaxGroups is how many different causes or values a count tells apart. Those that first appear later are among the others.
const MaxGroups = 20_000

// tally counts by key, for at most MaxGroups keys. The counts that it has are exact.
type tally[K comparable] struct {
	counts     map[K]uint64
	overflowed bool
}

func newTally[K comparable]() *tally[K] { return &tally[K]{counts: map[K]uint64{}} }

func (t *tally[K]) add(key K) {
	count, known := t.counts[key]
	if !known && len(t.counts) == MaxGroups {
		t.overflowed = true
		return
	}
	t.counts[key] = count + 1
}
