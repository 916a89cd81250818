package supervisor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
)

// reloadInspectTimeout bounds a reload's inspection of the brokers. Routes then wait for one that is down, as at start.
const reloadInspectTimeout = 10 * time.Second

// RequestReload asks Run to read the routes file and its guests again. It does not block. The log and Report have the result.
func (s *Supervisor) RequestReload() { signal(s.reloadRequests) }

func (s *Supervisor) serveReloads(ctx context.Context) {
	for {
		select {
		case <-s.reloadRequests:
			s.reload(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// reload validates the file, its guests and what the brokers show, and only then
// replaces the routes that have changed. It returns once the old ones have drained.
func (s *Supervisor) reload(ctx context.Context) {
	old := s.Deployment()
	next, err := s.loadNext(ctx, old)
	if err != nil {
		s.mu.Lock()
		s.reloadErr = err
		s.mu.Unlock()
		s.log.Error("reload refused; the routes run on as they were", "detail", err.Error())
		return
	}
	stopped, started := s.replaceRunners(ctx, next)
	for _, r := range stopped {
		<-r.done
		if !slices.ContainsFunc(next.Plan.Routes, func(conf *config.Route) bool { return conf.Rules.Name == r.name }) {
			s.forgetRoute(r.name)
		}
	}
	s.mu.Lock()
	s.draining = nil
	s.mu.Unlock()
	old.CloseExcept(next)
	s.log.Info("reloaded", "stopped", len(stopped), "started", started, "unchanged", len(next.Plan.Routes)-started)
}

// loadNext returns the deployment that the file now describes, if it is valid. It changes nothing on the brokers.
func (s *Supervisor) loadNext(ctx context.Context, old *deployment.Deployment) (*deployment.Deployment, error) {
	plan, err := config.Load(old.Plan.Path)
	if err != nil {
		return nil, err
	}
	if key := needsRestart(old.Plan, plan); key != "" {
		return nil, config.FileErrors{{Path: plan.Path, Key: key, Text: "has changed, which a reload cannot apply: restart the router, or change it back"}}
	}
	next := old.Next(plan)
	err = s.validate(ctx, next)
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		next.CloseExcept(old)
		return nil, err
	}
	return next, nil
}

// validate loads the guests, and inspects the routes that have changed.
func (s *Supervisor) validate(ctx context.Context, next *deployment.Deployment) error {
	if err := next.LoadGuests(ctx); err != nil {
		return err
	}
	changed := slices.DeleteFunc(slices.Clone(next.Plan.Routes), func(conf *config.Route) bool { return s.unchangedRunner(next, conf) != nil })
	ctx, cancel := context.WithTimeout(ctx, reloadInspectTimeout)
	defer cancel()
	_, errs := next.Inspect(ctx, changed)
	return next.FileErrors(errs...)
}

// needsRestart names a setting that has changed and that a reload cannot apply, or returns "".
func needsRestart(old, next *config.Plan) (key string) {
	embedded := func(plan *config.Plan) (all []config.Fingerprint) {
		for _, broker := range plan.Brokers {
			if broker.Embedded != nil {
				all = append(all, broker.Fingerprint())
			}
		}
		return all
	}
	switch {
	case old.Listen != next.Listen:
		return "http.listen"
	case !slices.Equal(embedded(old), embedded(next)):
		return "an embedded broker"
	case old.Store.Fingerprint() != next.Store.Fingerprint():
		return fmt.Sprintf("store, or brokers.%s,", old.Store.Broker.Name)
	}
	return ""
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

// replaceRunners stops the runners that next has changed or removed, and starts their successors.
func (s *Supervisor) replaceRunners(ctx context.Context, next *deployment.Deployment) (stopped []*runner, started int) {
	var runners, added []*runner
	for _, conf := range next.Plan.Routes {
		r := s.unchangedRunner(next, conf)
		if r == nil {
			r = s.newRunner(next, conf)
			added = append(added, r)
		}
		runners = append(runners, r)
	}
	stopped = slices.DeleteFunc(slices.Clone(s.runners), func(r *runner) bool { return slices.Contains(runners, r) })
	s.mu.Lock()
	s.deployment, s.runners, s.draining, s.reloadErr = next, runners, stopped, nil
	s.mu.Unlock()
	for _, r := range stopped {
		r.stop()
	}
	for _, r := range added {
		r.start(ctx, slices.DeleteFunc(slices.Clone(stopped), func(old *runner) bool { return !r.mustWaitFor(old) }))
	}
	return stopped, len(added)
}

// mustWaitFor reports whether r must wait for old to drain. A route that was renamed is known by its source.
func (r *runner) mustWaitFor(old *runner) bool {
	from, oldFrom := &r.route.Config.From, &old.route.Config.From
	return r.name == old.name || from.Stream == oldFrom.Stream && from.Queue == oldFrom.Queue
}

// forgetRoute deletes the metrics and incidents of a route that a reload has removed.
func (s *Supervisor) forgetRoute(name string) {
	s.metrics.Forget(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.incidents, func(key incidentKey, _ cluster.IncidentSummary) bool { return key.route == name })
}
