package main

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/message"
	"wasmrouter/internal/wait"
)

const (
	// preparing bounds how many routes talk to their brokers at once.
	preparing = 16
	// firstLook is how long routes that are ready wait for a look at the others.
	firstLook = 5 * time.Second
	// pollInterval is how often the store is asked for orders, and reportInterval how often it is told of no change.
	pollInterval   = 250 * time.Millisecond
	reportInterval = time.Second
)

// supervisor runs the routes of `router run`, through pauses and reloads.
type supervisor struct {
	log     *slog.Logger
	fleet   cluster.Cluster
	id      string
	name    string
	metrics *metrics
	gauges  gauges
	// turns is a semaphore for preparing.
	turns chan struct{}
	group *errgroup.Group

	mu         sync.Mutex
	deployment *deployment
	// runners are the current plan's, in its order, and leaving those that a reload is still draining.
	runners, leaving []*runner
	reloadErr        error
	// controls is nil until the store has been read. changed is closed and replaced when it changes.
	controls *cluster.Controls
	changed  chan struct{}
	storeErr error
}

func newSupervisor(d *deployment) *supervisor {
	s := &supervisor{
		log: d.log, fleet: d.fleet(), id: rand.Text(), name: whoAmI(), deployment: d,
		turns: make(chan struct{}, preparing), changed: make(chan struct{}),
	}
	s.metrics = newMetrics(s)
	d.incidents.storeAnswers = s.storeAnswers
	return s
}

func (s *supervisor) current() *deployment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deployment
}

// run consumes nothing until it has had one look at every route, so that the
// mistakes that brokers reveal are reported together. A route whose broker is
// down waits for it, and the others run meanwhile.
func (s *supervisor) run(ctx context.Context, reloads <-chan os.Signal) error {
	d := s.current()
	var runners []*runner
	for _, conf := range d.plan.Routes {
		r := s.newRunner(d, conf)
		r.refusable = true
		runners = append(runners, r)
	}
	s.mu.Lock()
	s.runners = runners
	s.mu.Unlock()
	if err := d.refusals(lookAtAll(ctx, d, runners)...); err != nil {
		return err
	}

	// Reports go on through the drain.
	reporting, stopReporting := context.WithCancel(context.WithoutCancel(ctx))
	var reporter sync.WaitGroup
	reporter.Go(func() { s.liaise(reporting) })
	defer reporter.Wait()
	defer stopReporting()

	defer context.AfterFunc(ctx, func() { s.log.Info("draining; a second signal stops at once") })()
	s.group, ctx = errgroup.WithContext(ctx)
	for _, r := range runners {
		r.start(ctx, nil)
	}
	s.group.Go(func() error {
		d.store.Maintain(ctx, s.sources) // a reload cannot change the store
		return nil
	})
	s.group.Go(func() error {
		for {
			select {
			case <-reloads:
				s.reload(ctx)
			case <-ctx.Done():
				return nil
			}
		}
	})
	return s.group.Wait()
}

// sources returns the source of each current route.
func (s *supervisor) sources() (all []broker.Source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runners {
		all = append(all, r.route.Source.(broker.Source))
	}
	return all
}

// lookAtAll prepares the store and each route once.
func lookAtAll(ctx context.Context, d *deployment, runners []*runner) []error {
	ctx, cancel := context.WithTimeout(ctx, firstLook)
	defer cancel()
	errs := make([]error, len(runners)+1)
	var group errgroup.Group
	group.SetLimit(preparing)
	group.Go(func() error {
		errs[len(runners)] = d.store.Prepare(ctx)
		return nil
	})
	for i, r := range runners {
		group.Go(func() error {
			errs[i] = r.route.Prepare(ctx)
			r.prepared = errs[i] == nil
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return errs
}

// liaise reports to the store and takes orders from it. It reports first: a
// pause either sees this replica, or was written before the replica reads.
// While the store is down, the last orders stand.
func (s *supervisor) liaise(ctx context.Context) {
	h := herald{fleet: s.fleet, self: cluster.Member{ID: s.id, Replica: s.name}}
	// unseen counts the rounds in a row in which the store answered, yet took no report.
	for unseen := 0; ctx.Err() == nil; {
		announceErr := h.announce(ctx, s.report())
		controls, err := s.fleet.Controls(ctx)
		if announceErr == nil || err != nil {
			unseen = 0
		} else if unseen++; unseen == 2 {
			// To wait longer would let a full store stop the routes that could empty it.
			s.log.Warn("the store takes no report, so status and pause may not see this replica", "detail", announceErr.Error())
		}
		// After one such round the store has most likely just come back, and the report must go first.
		if ctx.Err() == nil && unseen != 1 {
			s.obey(&controls, err)
		}
		wait.Sleep(ctx, pollInterval)
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = s.fleet.PutReport(last, cluster.Report{ID: s.id, Replica: s.name, Stopped: true}) // else the report expires
	_ = s.fleet.RemoveMembers(last, h.self)                                               // else the next order does it
}

// herald keeps a replica on the roster, and its report fresh.
type herald struct {
	fleet                cluster.Cluster
	self                 cluster.Member
	posted               cluster.Report
	postedAt, enrolledAt time.Time
}

func (h *herald) announce(ctx context.Context, report cluster.Report) error {
	if time.Since(h.postedAt) >= reportInterval || isNews(&h.posted, &report) {
		if err := h.fleet.PutReport(ctx, report); err != nil {
			return err
		}
		h.posted, h.postedAt = report, time.Now()
	}
	// A replica that was silent for this long may have been struck off.
	if time.Since(h.enrolledAt) >= cluster.ReportLife {
		if err := h.fleet.AddMember(ctx, h.self); err != nil {
			return err
		}
		h.enrolledAt = time.Now()
	}
	return nil
}

func isNews(old, now *cluster.Report) bool {
	return old.ControlsRevision != now.ControlsRevision || old.ReloadError != now.ReloadError ||
		!slices.EqualFunc(old.Routes, now.Routes, func(a, b cluster.RouteReport) bool { return a.State == b.State && a.Resumes == b.Resumes })
}

func (s *supervisor) obey(controls *cluster.Controls, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	hadErr := s.storeErr != nil
	s.storeErr = err
	switch {
	case err != nil && (hadErr || s.controls != nil), err == nil && s.controls != nil && s.controls.Same(controls):
		return
	case err == nil:
		s.controls = controls
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

// standing is a route's orders.
type standing struct {
	cluster.RouteControl
	// known is false until the store has been read, and err is why it could not be.
	known   bool
	err     error
	changed <-chan struct{}
}

func (s *supervisor) orders(route string) standing {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.controls == nil {
		return standing{err: s.storeErr, changed: s.changed}
	}
	return standing{RouteControl: s.controls.Routes[route], known: true, changed: s.changed}
}

// report says what this replica is doing. A route that a reload replaces is the old one until that has drained.
func (s *supervisor) report() cluster.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	report := cluster.Report{ID: s.id, Replica: s.name, Routes: []cluster.RouteReport{}}
	if s.controls != nil {
		report.ControlsRevision = s.controls.Revision
	}
	if s.reloadErr != nil {
		report.ReloadError = message.Clip(s.reloadErr.Error(), maxReportedReload)
	}
	seen := map[string]bool{}
	for _, r := range slices.Concat(s.leaving, s.runners) {
		if !seen[r.name] && !r.ended() {
			seen[r.name] = true
			report.Routes = append(report.Routes, r.report(time.Now()))
		}
	}
	report.Incidents, report.Risks = s.deployment.incidents.summaries(), risksOf(s.runners)
	return report
}
