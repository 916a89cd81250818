package supervisor

import (
	"context"
	"slices"
	"sync"
	"time"

	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
)

// The replicas that run a route divide its rates by their number. Each says in its report what it divides by, which is also
// its claim to a share. One that starts the route stores its claim, then reads the other reports, and waits until each
// of those divides by as much as it does. Of two that start together, at least one therefore sees the other.

const (
	// countInterval is how often the other replicas' reports are read.
	countInterval = 500 * time.Millisecond
	// maxSilence is how long a replica keeps its shares while its report does not change.
	maxSilence = 4 * reportInterval
)

// sharesRate is false for an ordered route, which has its whole rate on the one replica that is not on standby.
func sharesRate(rules *config.Rules) bool { return rules.HasRate() && !rules.Ordered }

// rateShare is one route's share of its rates on this replica.
type rateShare struct {
	mu sync.Mutex
	// replicas is what the rates are divided by, or 0 while there is no claim.
	replicas int
	// granted is closed once the other replicas have made room. It is nil unless a claim waits.
	granted chan struct{}
}

// claim returns when the route may start, or ctx ends. The caller must call release.
func (s *rateShare) claim(ctx context.Context) {
	granted := make(chan struct{})
	s.mu.Lock()
	s.replicas, s.granted = 1, granted
	s.mu.Unlock()
	select {
	case <-granted:
	case <-ctx.Done():
	}
}

func (s *rateShare) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replicas, s.granted = 0, nil
}

func (s *rateShare) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.replicas
}

func (s *rateShare) update(replicas int, mayStart bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.replicas > 0 {
		s.replicas = replicas
	}
	if s.granted != nil && mayStart {
		close(s.granted)
		s.granted = nil
	}
}

// peer is what another replica last reported.
type peer struct {
	reportNumber uint64
	// heardAt is when this replica first saw that report, by its own clock.
	heardAt time.Time
	// shares has what the peer divides by, for each route of which it claims a share.
	shares map[string]int
}

// peerTable follows the other replicas through their reports.
type peerTable struct {
	self string
	byID map[string]peer
	// claimed has the routes of which this replica's claim was in the store before the latest read.
	claimed map[string]int
	// failingSince is zero while the store works.
	failingSince time.Time
}

func sharesIn(report *cluster.Report) map[string]int {
	shares := map[string]int{}
	for _, route := range report.Routes {
		if route.RateShares > 0 {
			shares[route.Route] = route.RateShares
		}
	}
	return shares
}

// observe takes the reports of one read. A peer whose report is missing is only silent, since all reports expire in an outage of the store.
func (t *peerTable) observe(reports []cluster.Report, now time.Time) {
	if !t.failingSince.IsZero() {
		t.failingSince = time.Time{}
		for id, p := range t.byID {
			p.heardAt = now // it had no way to report
			t.byID[id] = p
		}
	}
	t.claimed = nil
	listed := map[string]bool{}
	for _, report := range reports {
		listed[report.ID] = true
		known, isKnown := t.byID[report.ID]
		switch {
		case report.ID == t.self:
			t.claimed = sharesIn(&report)
		case !isKnown || known.reportNumber != report.Number:
			t.byID[report.ID] = peer{reportNumber: report.Number, heardAt: now, shares: sharesIn(&report)}
		}
	}
	for id, p := range t.byID {
		switch {
		case now.Sub(p.heardAt) < maxSilence:
		case listed[id]:
			p.shares = nil // the entry stays, or its report would look new
			t.byID[id] = p
		default:
			delete(t.byID, id)
		}
	}
}

// fail notes that the store took no report or gave none. The counts stay as they are.
func (t *peerTable) fail(now time.Time) {
	if t.failingSince.IsZero() {
		t.failingSince = now
	}
}

// count returns how many replicas share a route's rates if this one does, and whether this one may start.
// While the store is down it goes by what it last read, so that a reload does not stop a route.
func (t *peerTable) count(route string, now time.Time) (replicas int, mayStart bool) {
	var others []int
	for _, p := range t.byID {
		if p.shares[route] > 0 {
			others = append(others, p.shares[route])
		}
	}
	replicas = len(others) + 1
	hasRoom := len(others) == 0 || slices.Min(others) >= replicas
	storeIsDown := !t.failingSince.IsZero() && now.Sub(t.failingSince) >= maxSilence
	return replicas, hasRoom && (t.claimed[route] > 0 || storeIsDown)
}

// rateSharer keeps the rateShare of each route up to date.
type rateSharer struct {
	cluster cluster.Cluster
	peers   peerTable
	readAt  time.Time
}

func newRateSharer(c cluster.Cluster, self cluster.Member) *rateSharer {
	return &rateSharer{cluster: c, peers: peerTable{self: self.ID, byID: map[string]peer{}}}
}

// sync follows each round of syncWithCluster, with that round's error. It reads nothing unless a route has a rate to share.
func (s *rateSharer) sync(ctx context.Context, runners []*runner, storeErr error) {
	if len(runners) == 0 || time.Since(s.readAt) < countInterval {
		return
	}
	s.readAt = time.Now() // before the read, so that a slow one makes no peer look silent
	var reports []cluster.Report
	if storeErr == nil {
		reports, storeErr = s.cluster.Reports(ctx)
	}
	if storeErr == nil {
		s.peers.observe(reports, s.readAt)
	} else {
		s.peers.fail(s.readAt)
	}
	for _, r := range runners {
		r.monitor.share.update(s.peers.count(r.name, s.readAt))
	}
}

// runnersWithRates returns the runners that have a rate to share, those that drain included.
func (s *Supervisor) runnersWithRates() []*runner {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Concat(s.draining, s.runners), func(r *runner) bool { return !sharesRate(&r.route.Config.Rules) })
}
