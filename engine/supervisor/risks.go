package supervisor

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
)

const (
	// The wait between a route's inspections doubles up to maxInspectionInterval. It begins
	// short, because a broker is most often still being set up when a route starts.
	firstInspectionInterval = 5 * time.Second
	maxInspectionInterval   = time.Minute
	// inspectionSpacing makes the first wait longer in a file of many routes.
	inspectionSpacing = 120 * time.Millisecond
	inspectionTimeout = 20 * time.Second
)

// inspectedPart is a route's source or one of its outputs, and the risks that inspections have found there.
type inspectedPart struct {
	key      string
	endpoint broker.Endpoint
	// verified is from the last inspection that could see all the broker's settings.
	verified []broker.Risk
	current  []broker.Risk
}

// inspect updates the risks. One that can no longer be seen is assumed to be still there.
func (p *inspectedPart) inspect(ctx context.Context) (broker.Capabilities, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectionTimeout)
	defer cancel()
	found, err := p.endpoint.Inspect(ctx)
	configErr, isConfigErr := errors.AsType[*broker.ConfigError](err)
	_, isOutage := errors.AsType[*broker.OutageError](err)
	switch {
	case isConfigErr && !isOutage:
		// A route that is running may not notice the change before it next connects.
		risk := broker.Risk{What: "a new start would be refused: " + configErr.Error(), Fix: "make that change, and confirm it with router check --live"}
		found = broker.Capabilities{Level: config.Accepted, Unverified: true, Risks: []broker.Risk{risk}}
	case err != nil:
		return found, err
	case !found.Unverified:
		p.verified = found.Risks
	}
	p.current = nil
	for _, risk := range slices.Concat(p.verified, found.Risks) {
		if !slices.Contains(p.current, risk) {
			p.current = append(p.current, risk)
		}
	}
	return found, nil
}

// keepInspecting keeps the route's risks and its outputs' levels up to date, paused or not, until ctx ends.
func (r *runner) keepInspecting(ctx context.Context) {
	source := &inspectedPart{key: deployment.SourcePart, endpoint: r.route.Source}
	var outputs []*inspectedPart
	for i, out := range r.route.Outputs {
		outputs = append(outputs, &inspectedPart{key: deployment.OutputPart(r.route.Config.Rules.Outputs[i].Name), endpoint: out})
	}
	interval := max(firstInspectionInterval, inspectionSpacing*time.Duration(len(r.deployment.Plan.All())))
	for {
		interval = min(interval, maxInspectionInterval)
		select {
		case <-ctx.Done():
			return
		case <-r.inspectSoon:
		case <-time.After(interval/2 + rand.N(interval)): // so that routes that started together spread out
			interval *= 2
		}
		r.supervisor.withCallSlot(ctx, func() { r.inspectOnce(ctx, source, outputs) })
	}
}

// inspectOnce leaves a part that does not answer as it was last seen. The route's state reports the outage.
func (r *runner) inspectOnce(ctx context.Context, source *inspectedPart, outputs []*inspectedPart) {
	if r.monitor.isRefused() {
		return // the route's state has the refusal, and it is inspected when it starts
	}
	for i, out := range outputs {
		if found, err := out.inspect(ctx); err == nil {
			r.monitor.setLevel(i, found.Level, found.Unverified)
		}
	}
	_, _ = source.inspect(ctx) // a source has no level
	var risks []cluster.RiskReport
	for _, part := range append([]*inspectedPart{source}, outputs...) {
		for _, risk := range part.current {
			risks = append(risks, cluster.RiskReport{Risk: risk, Parts: []cluster.Part{{Route: r.name, Key: part.key}}})
		}
	}
	before := r.monitor.currentRisks()
	r.monitor.setRisks(risks)
	for _, risk := range risksNotIn(before, risks) {
		r.route.Log.Warn("risk found", "part", risk.Parts[0].Key, "detail", risk.What, "fix", risk.Fix)
	}
	for _, risk := range risksNotIn(risks, before) {
		r.route.Log.Info("risk gone", "part", risk.Parts[0].Key, "detail", risk.What)
	}
}

// risksNotIn returns those of risks that known lacks. Each has one part. A risk whose fix has changed is the same risk.
func risksNotIn(known, risks []cluster.RiskReport) []cluster.RiskReport {
	return slices.DeleteFunc(slices.Clone(risks), func(risk cluster.RiskReport) bool {
		return slices.ContainsFunc(known, func(k cluster.RiskReport) bool { return k.What == risk.What && k.Parts[0] == risk.Parts[0] })
	})
}

// warnOfUnseenPolicies logs once for each broker. Routes are started one after another, so it needs no lock.
func (s *Supervisor) warnOfUnseenPolicies(route *config.Route) {
	for _, name := range deployment.BrokersWithUnseenPolicies(route) {
		if !s.warnedBrokers[name] {
			s.warnedBrokers[name] = true
			s.log.Warn("RabbitMQ's policies cannot be seen, so a queue's limit or TTL may discard messages unnoticed",
				"broker", name, "fix", "set brokers."+name+".management_url")
		}
	}
}
