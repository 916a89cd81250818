package cluster

import (
	"time"

	"wasmrouter/engine/broker"
)

// RequestReport counts a route's requests since a replica started or a reload changed the route.
type RequestReport struct {
	Outcomes map[broker.RequestOutcome]uint64 `json:"outcomes"`
	// DroppedAnswers counts those that were late, or were not the first.
	DroppedAnswers uint64 `json:"dropped_answers"`
	// Latency is the mean time from request to answer, over the last second or more that had answers.
	Latency time.Duration `json:"latency_ns"`
}

// Add adds another replica's counts, and keeps the greater latency.
func (r *RequestReport) Add(other *RequestReport) {
	for outcome, n := range other.Outcomes {
		r.Outcomes[outcome] += n
	}
	r.DroppedAnswers += other.DroppedAnswers
	r.Latency = max(r.Latency, other.Latency)
}
