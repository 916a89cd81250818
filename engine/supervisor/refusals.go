package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
	"wasmrouter/engine/message"
)

// refusals has the reason for each changed route that its brokers would not let flow, by its name.
type refusals map[string]error

// findRefusals inspects the routes that have changed. It fails if the brokers refuse the store, which all routes need.
func findRefusals(ctx context.Context, next *deployment.Deployment, changed []*config.Route) (refusals, error) {
	ctx, cancel := context.WithTimeout(ctx, reloadInspectTimeout)
	defer cancel()
	parts, _ := next.Inspect(ctx, changed) // each part has its own error
	refused := refusals{}
	for _, part := range parts {
		if part.Part == deployment.StorePart {
			return refused, next.FileErrors(part.Err)
		}
		if deployment.BrokerDeclined(part.Err) {
			refused[part.Route] = errors.Join(refused[part.Route], part.Err)
		}
	}
	return refused, nil
}

// declinedRoute is a route that the last reload could not put to work.
type declinedRoute struct {
	name   string
	reason string
	// predecessor names the route that runs on in its place. If it is empty, the route waits.
	predecessor string
}

type declinedRoutes []declinedRoute

// inFileOrder lists the refusals. kept has the runner that runs on in place of a refused route.
func (refused refusals) inFileOrder(plan *config.Plan, kept map[string]*runner) (all declinedRoutes) {
	for _, conf := range plan.All() {
		name := conf.Rules.Name
		if refused[name] == nil {
			continue
		}
		route := declinedRoute{name: name, reason: deployment.Describe(refused[name])}
		if kept[name] != nil {
			route.predecessor = kept[name].name
		}
		all = append(all, route)
	}
	return all
}

func (all declinedRoutes) err() error {
	if len(all) == 0 {
		return nil
	}
	var lines []error
	for _, r := range all {
		if r.predecessor == "" {
			lines = append(lines, fmt.Errorf("route %s waits, and starts by itself once this is fixed: %s", r.name, r.reason))
		} else {
			lines = append(lines, fmt.Errorf("route %s was not applied, and %s runs on as it was until you fix this and reload again: %s", r.name, r.predecessor, r.reason))
		}
	}
	return errors.Join(append(lines, errors.New("the rest of the file was applied"))...)
}

// noteRecovery takes a route that has waited and now starts out of the last reload's error.
func (s *Supervisor) noteRecovery(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.declined = slices.DeleteFunc(slices.Clone(s.declined), func(r declinedRoute) bool { return r.name == name && r.predecessor == "" })
}

// predecessorsToKeep returns the runner that must run on in place of a refused route, by that route's name.
// It has the same name, or it reads the same source and its name has left the file.
func (s *Supervisor) predecessorsToKeep(next *deployment.Deployment, refused refusals) map[string]*runner {
	routes := next.Plan.All()
	kept := map[string]*runner{}
	for _, old := range s.runners {
		i := slices.IndexFunc(routes, func(conf *config.Route) bool { return conf.Rules.Name == old.name })
		if i < 0 {
			i = slices.IndexFunc(routes, func(conf *config.Route) bool {
				name := conf.Rules.Name
				isNew := !slices.ContainsFunc(s.runners, func(r *runner) bool { return r.name == name })
				return isNew && refused[name] != nil && kept[name] == nil && sameSource(conf, old.route.Config)
			})
		}
		if i < 0 || refused[routes[i].Rules.Name] == nil || old.monitor.state() == cluster.Waiting {
			continue
		}
		// The old route must not take messages that the file now gives to another.
		superseded := slices.ContainsFunc(routes, func(conf *config.Route) bool {
			return refused[conf.Rules.Name] == nil && competes(conf, old.route.Config) && !competes(routes[i], conf)
		})
		if !superseded {
			kept[routes[i].Rules.Name] = old
		}
	}
	return kept
}

func sameSource(a, b *config.Route) bool {
	if hearsSubject(a) && hearsSubject(b) {
		return message.SubjectsOverlap(a.From.Subjects[0], b.From.Subjects[0])
	}
	return a.From.Stream == b.From.Stream && a.From.Queue == b.From.Queue
}

func hearsSubject(r *config.Route) bool { return r.Request != nil && r.From.Queue == "" }

// competes reports whether two routes must not both read a source: each message would go to only one, or each request to both.
func competes(a, b *config.Route) bool {
	return a.From.Broker.Name == b.From.Broker.Name && sameSource(a, b) &&
		(a.From.Queue != "" || hearsSubject(a) || a.From.Consumer != "" && a.From.Consumer == b.From.Consumer)
}
