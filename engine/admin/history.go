package admin

import (
	"slices"
	"sync"
	"time"
)

const (
	// historyInterval is the time between two samples of a route.
	historyInterval = 2 * time.Second
	// historySamples is ten minutes of them.
	historySamples = 300
)

// Sample is a route at one moment, across replicas.
type Sample struct {
	At   time.Time `json:"at"`
	Rate float64   `json:"rate"`
	// Latency is the time for a confirm, or for the answer to a request. It is 0 if there was none.
	Latency time.Duration `json:"latency_ns"`
}

// history has the recent samples of each route that still exists.
type history struct {
	mu      sync.Mutex
	byRoute map[string][]Sample
}

func (h *history) add(at time.Time, routes []*RouteStatus) {
	h.mu.Lock()
	defer h.mu.Unlock()
	next := make(map[string][]Sample, len(routes))
	for _, r := range routes {
		sample := Sample{At: at, Rate: r.Rate, Latency: r.ConfirmLatency}
		if r.Requests != nil && r.Rate > 0 {
			sample.Latency = r.Requests.Latency
		}
		samples := h.byRoute[r.Route]
		next[r.Route] = append(samples[max(0, len(samples)+1-historySamples):], sample)
	}
	h.byRoute = next
}

func (h *history) of(route string) []Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.byRoute[route])
}
