package parking

import (
	"cmp"
	"context"
	"slices"

	"wasmrouter/engine/store"
)

// CauseGroup is the parked messages of one route and reason, with their commonest causes. Its own Count is always exact.
type CauseGroup struct {
	store.Group
	// Causes has the commonest first, and Others counts the records that have none of them or cannot be read.
	Causes []CauseCount `json:"causes"`
	Others uint64       `json:"others"`
	// EstimatedFrom is 0 if Causes and Others are exact. Otherwise it is how many records were read to estimate them.
	EstimatedFrom uint64 `json:"estimated_from,omitempty"`
	// Overflowed means that there were more than MaxGroups causes, so that a common one may be among the Others.
	Overflowed bool `json:"overflowed,omitempty"`
}

// CauseCount is how many records have one cause.
type CauseCount struct {
	// ID selects exactly those records, as Selection.Cause.
	ID string `json:"id"`
	// Error is the first line of their errors, masked.
	Error string `json:"error"`
	Count uint64 `json:"count"`
	// Period is, in an estimate, that of the records that were read.
	Period
}

// Accuracy says whether a count may be an estimate.
type Accuracy bool

// The accuracies.
const (
	MayEstimate Accuracy = false
	Exact       Accuracy = true
)

// Causes is Groups with at most limit causes for each group. Only a selection by kind alone is ever estimated, since any
// other has to be read whole. If the groups were counted and their causes could not be read, it returns both the groups and an error.
func (s *Store) Causes(ctx context.Context, sel Selection, accuracy Accuracy, limit int) ([]CauseGroup, error) {
	counted, span, err := s.Log.Count(ctx, sel.Kind)
	if err != nil {
		return nil, err
	}
	sel.Span = &span
	if sel.isByKindAlone(span.Through) && accuracy == MayEstimate {
		return s.sampleCauses(ctx, sortGroups(counted), span.Through, limit)
	}
	kinds, causes, periods := kindTally{}, newTally[cause](), map[cause]Period{}
	err = s.count(ctx, query{Selection: sel, wantsCause: true}, func(m match) bool {
		kinds.add(&m.record.Summary)
		causes.add(m.cause)
		if causes.counts[m.cause] > 0 {
			periods[m.cause] = periods[m.cause].with(m.record.ParkedAt)
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	if !sel.isByKindAlone(span.Through) {
		counted = kinds.groups()
	}
	var groups []CauseGroup
	for _, g := range sortGroups(counted) {
		group := newCauseGroup(g, causes.counts, periods, limit)
		group.Overflowed = causes.overflowed && group.Others > 0
		groups = append(groups, group)
	}
	return groups, nil
}

// newCauseGroup takes the commonest of those counts that are of g's kind.
func newCauseGroup(g store.Group, counts map[cause]uint64, periods map[cause]Period, limit int) CauseGroup {
	causes := []CauseCount{}
	for c, count := range counts {
		if c.Kind == g.Kind {
			causes = append(causes, CauseCount{ID: c.id(), Error: c.maskedLine, Count: count, Period: periods[c]})
		}
	}
	slices.SortFunc(causes, func(a, b CauseCount) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Error, b.Error)) })
	group := CauseGroup{Group: g, Causes: causes[:min(limit, len(causes))], Others: g.Count}
	for _, c := range group.Causes {
		group.Others -= min(c.Count, group.Others)
	}
	return group
}
