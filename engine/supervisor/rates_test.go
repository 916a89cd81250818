package supervisor

import (
	"testing"
	"time"

	"wasmrouter/engine/cluster"
)

func claiming(id string, number uint64, shares int) cluster.Report {
	return cluster.Report{ID: id, Number: number, Routes: []cluster.RouteReport{{Route: "r", RateShares: shares}}}
}

func TestReplicasAreCountedFromTheirReports(t *testing.T) {
	type step struct {
		second   int
		reports  []cluster.Report // nil if the store fails
		replicas int
		mayStart bool
	}
	reports := func(all ...cluster.Report) []cluster.Report { return all }
	self := claiming("self", 1, 1)
	for name, steps := range map[string][]step{
		"a claim must be stored first": {
			{0, reports(claiming("self", 1, 0)), 1, false},
			{1, reports(self), 1, true},
		},
		"a joiner waits until all have made room": {
			{0, reports(self, claiming("a", 1, 2), claiming("b", 1, 2)), 3, false},
			{1, reports(self, claiming("a", 2, 3), claiming("b", 2, 2)), 3, false},
			{2, reports(self, claiming("a", 3, 3), claiming("b", 3, 3)), 3, true},
		},
		"one that has no claim or has stopped does not count": {
			{0, reports(self, claiming("a", 1, 0), claiming("b", 1, 2)), 2, true},
			{1, reports(self, claiming("a", 2, 0), cluster.Report{ID: "b", Stopped: true}), 1, true},
		},
		"a silent one loses its share until it reports again": {
			{0, reports(self, claiming("a", 1, 1)), 2, false},
			{3, reports(self, claiming("a", 1, 1)), 2, false},
			{4, reports(self, claiming("a", 1, 1)), 1, true},
			{5, reports(self, claiming("a", 1, 1)), 1, true},
			{6, reports(self, claiming("a", 2, 2)), 2, true},
		},
		"the count outlasts an outage in which the reports expire": {
			{0, reports(self, claiming("a", 1, 2)), 2, true},
			{1, nil, 2, true},
			{60, nil, 2, true},
			{61, reports(self), 2, true},
			{64, reports(self), 2, true},
			{65, reports(self), 1, true},
		},
		"a route starts without the store only once that stays down": {
			{0, nil, 1, false},
			{4, nil, 1, true},
		},
	} {
		table := peerTable{self: "self", byID: map[string]peer{}}
		for _, s := range steps {
			now := time.Unix(int64(s.second), 0)
			if s.reports == nil {
				table.fail(now)
			} else {
				table.observe(s.reports, now)
			}
			if replicas, mayStart := table.count("r", now); replicas != s.replicas || mayStart != s.mayStart {
				t.Errorf("%s: at %d s the count is %d, %t, want %d, %t", name, s.second, replicas, mayStart, s.replicas, s.mayStart)
			}
		}
	}
}
