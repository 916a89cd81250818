package supervisor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
	"wasmrouter/internal/wait"
)

// reloadInspectTimeout bounds a reload's inspection of the brokers. Routes then wait for one that is down, as at start.
const reloadInspectTimeout = 10 * time.Second

// RequestReload asks Run to read the routes file and its guests again. It does not block. The log and Report have the result.
func (s *Supervisor) RequestReload() { wait.Signal(s.reloadRequests) }

func (s *Supervisor) serveReloads(ctx context.Context) {
	for {
		select {
		case <-s.reloadRequests:
			s.mu.Lock()
			asked := s.reloadAsked // the file is read after this request, so the reload answers it
			s.mu.Unlock()
			s.reload(ctx, asked)
		case <-ctx.Done():
			return
		}
	}
}

// reload validates the file, its guests and what the brokers show, and only then replaces the routes that have changed.
// A route that its brokers refuse does not replace one that works. It returns once the old ones have drained.
func (s *Supervisor) reload(ctx context.Context, request uint64) {
	old := s.Deployment()
	next, refused, err := s.loadNext(ctx, old)
	if err != nil {
		s.answerReload(request, err, nil)
		s.log.Error("reload refused; the routes run on as they were", "detail", deployment.Describe(err))
		return
	}
	s.endBoot()
	next.LogGuests()
	kept := s.predecessorsToKeep(next, refused)
	for _, r := range kept {
		next.Keep(r.route, old)
	}
	stopped, started := s.replaceRunners(ctx, next, kept)
	for _, r := range stopped {
		<-r.done
		if !slices.ContainsFunc(next.Plan.All(), func(conf *config.Route) bool { return conf.Rules.Name == r.name }) {
			s.forgetRoute(r.name)
		}
	}
	old.CloseExcept(next)
	declined := refused.inFileOrder(next.Plan, kept)
	s.answerReload(request, nil, declined)
	if len(declined) > 0 {
		s.log.Error("reload refused in part", "detail", deployment.Describe(declined.err()))
	}
	s.log.Info("reloaded", "stopped", len(stopped), "started", started, "unchanged", len(next.Plan.All())-started)
}

// answerReload puts the end of a reload in the report.
func (s *Supervisor) answerReload(request uint64, err error, declined declinedRoutes) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining, s.reloadErr, s.declined, s.reloadAnswered = nil, err, declined, request
}

// loadNext returns the deployment that the file now describes, if it is valid. It changes nothing on the brokers.
func (s *Supervisor) loadNext(ctx context.Context, old *deployment.Deployment) (*deployment.Deployment, refusals, error) {
	plan, err := config.Load(old.Plan.Path)
	if err != nil {
		return nil, nil, err
	}
	if key := needsRestart(old.Plan, plan); key != "" {
		return nil, nil, config.FileErrors{plan.ErrorAt(key, "has changed, which a reload cannot apply: restart the router, or change it back")}
	}
	next := old.Next(plan)
	refused, err := s.validate(ctx, next)
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		next.CloseExcept(old)
		return nil, nil, err
	}
	return next, refused, nil
}

// validate loads the guests, and inspects the routes that have changed or are still refused.
func (s *Supervisor) validate(ctx context.Context, next *deployment.Deployment) (refusals, error) {
	if err := next.LoadGuests(ctx); err != nil {
		return nil, err
	}
	return findRefusals(ctx, next, slices.DeleteFunc(next.Plan.All(), func(conf *config.Route) bool {
		r := s.unchangedRunner(next, conf)
		return r != nil && !r.monitor.isRefused()
	}))
}

// needsRestart returns the key of a setting that has changed and that a reload cannot apply, or "".
func needsRestart(old, next *config.Plan) (key string) {
	embedded := cmp.Or(embeddedOnlyIn(next, old), embeddedOnlyIn(old, next))
	switch {
	case old.Listen != next.Listen:
		return "http.listen"
	case embedded != nil:
		return "brokers." + embedded.Name
	case old.Store.Fingerprint() == next.Store.Fingerprint():
		return ""
	case old.HasStore() && next.HasStore() && old.Store.Broker.Name == next.Store.Broker.Name && old.Store.Broker.Fingerprint() != next.Store.Broker.Fingerprint():
		return "brokers." + next.Store.Broker.Name
	default:
		return "store"
	}
}

// embeddedOnlyIn returns an embedded broker that plan has and other does not, or nil.
func embeddedOnlyIn(plan, other *config.Plan) *config.Broker {
	for _, broker := range plan.Brokers {
		if broker.Embedded != nil && !slices.ContainsFunc(other.Brokers, func(b *config.Broker) bool { return b.Fingerprint() == broker.Fingerprint() }) {
			return broker
		}
	}
	return nil
}

// unchangedRunner returns the runner that already does what conf says, or nil.
// Only the goroutine that reloads changes s.runners, so it reads them without the lock.
func (s *Supervisor) unchangedRunner(next *deployment.Deployment, conf *config.Route) *runner {
	for _, r := range s.runners {
		if next.Unchanged(r.route, conf) {
			return r
		}
	}
	return nil
}

// replaceRunners stops the runners that next has changed or removed, and starts their successors. Those in kept run on.
func (s *Supervisor) replaceRunners(ctx context.Context, next *deployment.Deployment, kept map[string]*runner) (stopped []*runner, started int) {
	var runners, added []*runner
	for _, conf := range next.Plan.All() {
		r := cmp.Or(kept[conf.Rules.Name], s.unchangedRunner(next, conf))
		if r == nil {
			r = s.newRunner(next, conf)
			added = append(added, r)
		}
		runners = append(runners, r)
	}
	stopped = slices.DeleteFunc(slices.Clone(s.runners), func(r *runner) bool { return slices.Contains(runners, r) })
	s.mu.Lock()
	s.deployment, s.runners, s.draining = next, runners, stopped
	s.mu.Unlock()
	for _, r := range added {
		r.start(ctx, slices.DeleteFunc(slices.Clone(stopped), func(old *runner) bool { return !r.mustWaitFor(old) }))
	}
	stopAfterHandover(ctx, stopped, added)
	return stopped, len(added)
}

// mustWaitFor reports whether r must wait for old to drain. A route that was renamed is known by its source.
// Two versions of a request overlap, as stopAfterHandover says.
func (r *runner) mustWaitFor(old *runner) bool {
	return !r.takesOverRequests(old) && (r.name == old.name || sameSource(r.route.Config, old.route.Config))
}

// forgetRoute deletes the metrics and incidents of a route that a reload has removed.
func (s *Supervisor) forgetRoute(name string) {
	s.metrics.Forget(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.incidents, func(key incidentKey, _ cluster.IncidentSummary) bool { return key.route == name })
}
