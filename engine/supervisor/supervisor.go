// Package supervisor runs the routes of one replica. It starts them (boot.go, runner.go), applies pauses and
// reports to the cluster (sync.go), shares their rates with other replicas (rates.go), replaces them on a reload
// (reload.go), and keeps the incidents and risks that it finds. It reaches metrics only through [Metrics].
//
// It may import message, config, broker, store, pipeline, delivery, route, parking, cluster, tail and deployment.
package supervisor

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"

	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
	"wasmrouter/engine/route"
	"wasmrouter/engine/store"
	"wasmrouter/engine/tail"
)

// Supervisor runs the routes of a plan, through pauses and reloads.
type Supervisor struct {
	log     *slog.Logger
	cluster cluster.Cluster
	self    cluster.Member
	metrics Metrics
	tail    *tail.Server
	counts  countCache
	budget  *route.Budget
	freezes route.FreezeDetector
	// callSlots is a semaphore that bounds how many routes prepare or inspect at once.
	callSlots      chan struct{}
	reloadRequests chan struct{}
	group          *errgroup.Group
	// warnedBrokers names the brokers of which the log has said that their policies cannot be seen.
	warnedBrokers map[string]bool

	mu         sync.Mutex
	deployment *deployment.Deployment
	// runners are the current plan's, in its order. draining are those that a reload has stopped and still waits for.
	runners, draining []*runner
	// bootErrors has each route's latest failure to start. It is nil once a route has been prepared or paused, or the file reloaded.
	bootErrors map[*runner]error
	// reloadErr is why the last reload was refused as a whole, and declined has the routes that it left out otherwise.
	declined  declinedRoutes
	reloadErr error
	// reloadAsked and reloadAnswered are numbers of cluster.ReloadRequests.
	reloadAsked, reloadAnswered uint64
	incidents                   map[incidentKey]cluster.IncidentSummary
	// controls is nil until the store has been read. controlsChanged is closed and replaced when it changes.
	controls        *cluster.Controls
	controlsChanged chan struct{}
	// storeErr is from the latest read of the controls.
	storeErr error
}

// New returns a supervisor that has not started anything. The caller must call Close.
// The routes share the budget for memoryLimit.
func New(plan *config.Plan, options deployment.Options, metrics Metrics, memoryLimit int64) *Supervisor {
	s := &Supervisor{
		log: options.Log, self: cluster.Member{ID: rand.Text(), Replica: options.Identity}, metrics: metrics, budget: route.NewBudget(memoryLimit),
		callSlots: make(chan struct{}, deployment.MaxParallelCalls), reloadRequests: make(chan struct{}, 1),
		bootErrors:    map[*runner]error{},
		warnedBrokers: map[string]bool{}, incidents: map[incidentKey]cluster.IncidentSummary{}, controlsChanged: make(chan struct{}),
	}
	s.tail = tail.NewServer(s.self.ID, s.self.Replica, s.log)
	s.deployment = deployment.New(plan, options, s.recordIncident)
	s.cluster = s.deployment.Cluster // a reload cannot change the store
	if !plan.HasStore() {
		s.controls = new(cluster.Controls) // nothing can be paused
	}
	return s
}

// Deployment returns the current deployment. A reload replaces it.
func (s *Supervisor) Deployment() *deployment.Deployment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deployment
}

// Close closes the connections and guests. Run must have returned.
func (s *Supervisor) Close() { s.Deployment().Close() }

// Run routes until ctx ends, and then drains. A route whose broker is down or refuses it waits, and the others
// run meanwhile. Run fails only if, at the start, the brokers refuse the store or every route.
func (s *Supervisor) Run(ctx context.Context) error {
	d := s.Deployment()
	if err := d.LoadGuests(ctx); err != nil {
		return err
	}
	d.LogGuests()
	var runners []*runner
	for _, conf := range d.Plan.All() {
		runners = append(runners, s.newRunner(d, conf))
	}
	s.mu.Lock()
	s.runners = runners
	s.mu.Unlock()
	if err := s.prepareAll(ctx, d, runners); err != nil {
		return err
	}

	// The replica goes on reporting, and can be watched, while it drains.
	syncCtx, stopSync := context.WithCancel(context.WithoutCancel(ctx))
	var syncing sync.WaitGroup
	syncing.Go(func() { s.freezes.Run(syncCtx) })
	if d.Plan.HasStore() {
		syncing.Go(func() { s.syncWithCluster(syncCtx) })
	}
	if topics, ok := d.Store.(store.Topics); ok && d.Plan.HasStore() {
		syncing.Go(func() { s.tail.Run(syncCtx, topics) })
	}
	defer syncing.Wait()
	defer stopSync()

	defer context.AfterFunc(ctx, func() { s.log.Info("draining; a second signal stops at once") })()
	s.group, ctx = errgroup.WithContext(ctx)
	for _, r := range runners {
		r.start(ctx, nil)
	}
	if d.Plan.HasStore() {
		s.group.Go(func() error {
			d.Store.Maintain(ctx, s.sources)
			return nil
		})
	}
	s.group.Go(func() error {
		s.serveReloads(ctx)
		return nil
	})
	return s.group.Wait()
}

// sources returns the source of each current route.
func (s *Supervisor) sources() (all []broker.Source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runners {
		if r.source != nil {
			all = append(all, r.source)
		}
	}
	return all
}
