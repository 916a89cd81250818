package cluster

import (
	"cmp"
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// These bound an IncidentSummary.
const (
	maxFixes         = 16
	maxDetailsPerFix = 3
	maxDetailBytes   = 600
)

// IncidentSummary sums the incidents of one route and kind.
type IncidentSummary struct {
	// Route is empty for the store.
	Route string              `json:"route,omitempty"`
	Kind  broker.IncidentKind `json:"kind"`
	IncidentCounts
	// Exclusive is the part of the counts that no other replica reports. It is zero after a merge.
	Exclusive IncidentCounts `json:"exclusive,omitzero"`
	Last      time.Time      `json:"last"`
	// Details has the latest few for each different fix, oldest first.
	Details []IncidentDetail `json:"details,omitempty"`
	// Omitted counts the details for which there was no room. The log has them.
	Omitted int `json:"omitted,omitempty"`
}

// IncidentCounts counts incidents, and the messages that they are known to concern.
type IncidentCounts struct {
	Count    uint64 `json:"count"`
	Messages uint64 `json:"messages"`
}

// Add counts one incident.
func (c *IncidentCounts) Add(incident broker.Incident) {
	c.Count++
	c.Messages += incident.Messages
}

// IncidentDetail is the text of one incident.
type IncidentDetail struct {
	At     time.Time `json:"at"`
	Detail string    `json:"detail"`
	// Fix may be a command, so it is never cut.
	Fix string `json:"fix,omitempty"`
}

// Record adds an incident. A fix never replaces a different one, because each may
// be the only command that fetches its messages. Copies of s are not affected.
func (s *IncidentSummary) Record(incident broker.Incident, at time.Time) {
	s.Add(incident)
	s.Last = at
	fixes := map[string]bool{incident.Fix: true}
	for _, d := range s.Details {
		fixes[d.Fix] = true
	}
	if len(fixes) > maxFixes {
		s.Omitted++
		return
	}
	s.Details = latestDetails(s.Details, []IncidentDetail{{At: at, Detail: message.Clip(incident.Detail, maxDetailBytes), Fix: incident.Fix}})
}

// latestDetails returns the latest few different details of each fix in a new slice, oldest first.
func latestDetails(a, b []IncidentDetail) []IncidentDetail {
	all := slices.Concat(a, b)
	slices.SortStableFunc(all, func(a, b IncidentDetail) int { return a.At.Compare(b.At) })
	var kept []IncidentDetail
	byFix := map[string][]string{}
	for _, d := range slices.Backward(all) {
		if texts := byFix[d.Fix]; len(texts) < maxDetailsPerFix && !slices.Contains(texts, d.Detail) {
			byFix[d.Fix] = append(texts, d.Detail)
			kept = append(kept, d)
		}
	}
	slices.Reverse(kept)
	return kept
}

// CompareIncidents orders summaries by route and then kind.
func CompareIncidents(a, b IncidentSummary) int {
	return cmp.Or(cmp.Compare(a.Route, b.Route), cmp.Compare(a.Kind, b.Kind))
}

// MergeIncidents returns one summary for each route and kind.
func MergeIncidents(reports []Report) []IncidentSummary {
	var all, merged []IncidentSummary
	for _, report := range reports {
		all = append(all, report.Incidents...)
	}
	slices.SortFunc(all, CompareIncidents)
	for len(all) > 0 {
		n := 1
		for n < len(all) && CompareIncidents(all[0], all[n]) == 0 {
			n++
		}
		merged, all = append(merged, mergeReplicas(all[:n])), all[n:]
	}
	return merged
}

// mergeReplicas sums what each replica alone reports. They may all have seen
// the same other incidents, so of those it takes the greatest counts.
func mergeReplicas(summaries []IncidentSummary) IncidentSummary {
	m := IncidentSummary{Route: summaries[0].Route, Kind: summaries[0].Kind}
	var shared IncidentCounts
	for _, s := range summaries {
		m.Count += s.Exclusive.Count
		m.Messages += s.Exclusive.Messages
		shared.Count = max(shared.Count, s.Count-s.Exclusive.Count)
		shared.Messages = max(shared.Messages, s.Messages-s.Exclusive.Messages)
		m.Details, m.Omitted = latestDetails(m.Details, s.Details), max(m.Omitted, s.Omitted)
		if s.Last.After(m.Last) {
			m.Last = s.Last
		}
	}
	m.Count += shared.Count
	m.Messages += shared.Messages
	return m
}

// fitIncidents returns a copy whose details take at most room bytes as JSON. All
// counts stay. Skipped messages can still be fetched, so their details go first.
func fitIncidents(all []IncidentSummary, room int) []IncidentSummary {
	fitted := slices.Clone(all)
	for i := range fitted {
		fitted[i].Details = nil
	}
	for _, skipped := range []bool{true, false} {
		// Each summary gets one detail before any gets a second.
		for position := range maxFixes * maxDetailsPerFix {
			for i, s := range all {
				switch {
				case skipped != (s.Kind == broker.SourceSkipped), position >= len(s.Details):
				case takeRoom(&room, s.Details[position]):
					fitted[i].Details = append(fitted[i].Details, s.Details[position])
				default:
					fitted[i].Omitted++
				}
			}
		}
	}
	return fitted
}
