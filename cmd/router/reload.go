package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"wasmrouter/engine/config"
)

// reloadLook bounds the look at the brokers that a reload takes. One that is down is then waited for as at start.
const reloadLook = 10 * time.Second

// reload validates the file, its guests and what the brokers show, and only then
// replaces the routes that have changed. It returns once the old ones have drained.
func (s *supervisor) reload(ctx context.Context) {
	old := s.current()
	next, err := s.validate(ctx, old)
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		if next != nil {
			next.closeExcept(old)
		}
		s.mu.Lock()
		s.reloadErr = err
		s.mu.Unlock()
		s.log.Error("reload refused; the routes run on as they were", "detail", err.Error())
		return
	}
	leaving, started := s.replace(ctx, next)
	for _, r := range leaving {
		<-r.done
		if _, gone := next.findRoute(r.name); gone != nil {
			s.metrics.forget(r.name)
			next.incidents.forget(r.name)
		}
	}
	s.mu.Lock()
	s.leaving = nil
	s.mu.Unlock()
	old.closeExcept(next)
	s.log.Info("reloaded", "stopped", len(leaving), "started", started, "unchanged", len(next.plan.Routes)-started)
}

// validate changes nothing on the brokers. With an error it may still return a deployment, to be closed.
func (s *supervisor) validate(ctx context.Context, old *deployment) (*deployment, error) {
	plan, err := config.Load(old.plan.Path)
	if err != nil {
		return nil, err
	}
	if key := needsRestart(old.plan, plan); key != "" {
		return nil, config.FileErrors{{Path: plan.Path, Key: key, Text: "has changed, which a reload cannot apply: restart the router, or change it back"}}
	}
	next := newDeployment(plan, s.log, old)
	if err := next.loadGuests(ctx); err != nil {
		return next, err
	}
	changed := slices.DeleteFunc(slices.Clone(plan.Routes), func(conf *config.Route) bool { return s.unchanged(next, conf) != nil })
	ctx, cancel := context.WithTimeout(ctx, reloadLook)
	defer cancel()
	var errs []error
	for _, one := range next.inspect(ctx, changed) {
		errs = append(errs, one.err)
	}
	return next, next.refusals(errs...)
}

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

// unchanged returns the runner that already does what conf says, if there is one.
// Only the goroutine that reloads changes s.runners, so it reads them freely.
func (s *supervisor) unchanged(next *deployment, conf *config.Route) *runner {
	for _, r := range s.runners {
		if r.name == conf.Rules.Name && r.conf.Fingerprint() == conf.Fingerprint() &&
			r.deployment.guests[r.conf.Classify] == next.guests[conf.Classify] &&
			r.deployment.guests[r.conf.DeadLetterPolicy] == next.guests[conf.DeadLetterPolicy] {
			return r
		}
	}
	return nil
}

// replace stops the runners that next has no use for, and starts their successors.
func (s *supervisor) replace(ctx context.Context, next *deployment) (leaving []*runner, started int) {
	var runners, fresh []*runner
	for _, conf := range next.plan.Routes {
		r := s.unchanged(next, conf)
		if r == nil {
			r = s.newRunner(next, conf)
			fresh = append(fresh, r)
		}
		runners = append(runners, r)
	}
	leaving = slices.DeleteFunc(slices.Clone(s.runners), func(r *runner) bool { return slices.Contains(runners, r) })
	s.mu.Lock()
	s.deployment, s.runners, s.leaving, s.reloadErr = next, runners, leaving, nil
	s.mu.Unlock()
	for _, r := range leaving {
		r.stop()
	}
	for _, r := range fresh {
		// A route that was renamed has its predecessor's source.
		r.start(ctx, slices.DeleteFunc(slices.Clone(leaving), func(old *runner) bool {
			return old.name != r.name && (old.conf.From.Stream != r.conf.From.Stream || old.conf.From.Queue != r.conf.From.Queue)
		}))
	}
	return leaving, len(fresh)
}
