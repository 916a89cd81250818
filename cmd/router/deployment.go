package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"wasmrouter/adapters/nats"
	"wasmrouter/adapters/rabbit"
	"wasmrouter/engine"
	"wasmrouter/engine/config"
	"wasmrouter/engine/fleet"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/sandbox"
)

// deployment joins a plan to adapters and guests. Nothing connects before it is used.
type deployment struct {
	plan   *config.Plan
	log    *slog.Logger
	nats   map[*config.Broker]*nats.Broker
	rabbit map[*config.Broker]*rabbit.Broker
	guests map[*config.Guest]*sandbox.Guest
	store  *nats.Store
	lot    *parking.Lot
	// incidents outlasts a reload, as the brokers that report to it do.
	incidents *incidents
	// warnedOfPolicies names the brokers of which the log has said that their policies cannot be seen. It outlasts a reload.
	warnedOfPolicies map[string]bool
	// loaded are the guests that were running before a reload, by their settings.
	loaded map[config.Fingerprint]*sandbox.Guest
}

// inspector is a source, an output or the store.
type inspector interface {
	Inspect(ctx context.Context) (engine.Finding, error)
}

type source interface {
	engine.Source
	inspector
	Backlog(ctx context.Context) (uint64, error)
	Retrying(ctx context.Context) (uint64, error)
	Maintain(ctx context.Context)
}

type output interface {
	engine.Output
	inspector
}

func (g *globals) open() (*deployment, error) {
	plan, err := config.Load(g.Config)
	if err != nil {
		return nil, err
	}
	return newDeployment(plan, g.logger(), &deployment{}), nil
}

// newDeployment shares with the deployment before it every connection and guest that has not changed.
func newDeployment(plan *config.Plan, log *slog.Logger, before *deployment) *deployment {
	d := &deployment{
		plan: plan, log: log, guests: map[*config.Guest]*sandbox.Guest{}, loaded: map[config.Fingerprint]*sandbox.Guest{},
		nats: map[*config.Broker]*nats.Broker{}, rabbit: map[*config.Broker]*rabbit.Broker{},
	}
	d.incidents = cmp.Or(before.incidents, newIncidents(log))
	d.warnedOfPolicies = map[string]bool{}
	maps.Copy(d.warnedOfPolicies, before.warnedOfPolicies)
	for conf, guest := range before.guests {
		d.loaded[conf.Fingerprint()] = guest
	}
	for _, broker := range plan.Brokers {
		switch n, r := sameBroker(before.nats, broker), sameBroker(before.rabbit, broker); {
		case n != nil:
			d.nats[broker] = n.With(broker)
		case r != nil:
			d.rabbit[broker] = r.With(broker)
		case broker.Kind == config.NATS:
			d.nats[broker] = nats.NewBroker(broker, d.incidents.report)
		default:
			d.rabbit[broker] = rabbit.NewBroker(broker, d.incidents.report)
			for conf, old := range before.rabbit {
				if conf.Name == broker.Name {
					d.rabbit[broker].Replaces(old)
				}
			}
		}
	}
	d.store = d.nats[plan.Store.Broker].Store(plan.Store)
	d.lot = &parking.Lot{Shelf: d.store, Now: time.Now}
	return d
}

func sameBroker[B any](brokers map[*config.Broker]*B, conf *config.Broker) *B {
	for other, broker := range brokers {
		if other.Fingerprint() == conf.Fingerprint() {
			return broker
		}
	}
	return nil
}

func (d *deployment) close() { d.closeExcept(&deployment{}) }

// closeExcept closes what d does not share with other.
func (d *deployment) closeExcept(other *deployment) {
	for conf, broker := range d.rabbit {
		if sameBroker(other.rabbit, conf) == nil {
			broker.Close()
		}
	}
	for conf, broker := range d.nats {
		if sameBroker(other.nats, conf) == nil {
			broker.Close()
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	kept := slices.Collect(maps.Values(other.guests))
	for _, guest := range d.guests {
		if !slices.Contains(kept, guest) {
			_ = guest.Close(ctx) // no route uses it any more
		}
	}
}

// loadGuests loads every guest, and reports all that fail.
func (d *deployment) loadGuests(ctx context.Context) error {
	var mistakes config.Mistakes
	for _, g := range d.plan.Guests {
		spec := specOf(g)
		spec.Classify = slices.ContainsFunc(d.plan.Routes, func(r *config.Route) bool { return r.Classify == g })
		spec.DeadLetter = slices.ContainsFunc(d.plan.Routes, func(r *config.Route) bool { return r.DeadLetterPolicy == g })
		guest, err := d.loadGuest(ctx, g, spec)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			key := "guests." + g.Name
			mistakes = append(mistakes, config.Mistake{Path: d.plan.Path, Key: key, Text: strings.TrimPrefix(err.Error(), key+": ")})
			continue
		}
		d.guests[g] = guest
	}
	if len(mistakes) > 0 {
		return mistakes
	}
	return nil
}

// specOf asks for no handler.
func specOf(g *config.Guest) sandbox.Spec {
	return sandbox.Spec{Name: g.Name, File: g.File, Config: g.Config, SHA256: g.SHA256, Timeout: g.Timeout, Memory: g.Memory}
}

// loadGuest keeps a guest that a reload has not changed.
func (d *deployment) loadGuest(ctx context.Context, g *config.Guest, spec sandbox.Spec) (*sandbox.Guest, error) {
	if guest := d.loaded[g.Fingerprint()]; guest != nil && guest.Serves(spec) {
		return guest, nil
	}
	return sandbox.Load(ctx, spec, d.log)
}

func (d *deployment) fleet() fleet.Fleet {
	return fleet.Fleet{Register: d.store.Register("control"), Board: d.store.Board("status", fleet.ReportLife)}
}

func (d *deployment) source(route *config.Route) source {
	switch from := route.From; {
	case from.DeadLettersOf != "":
		return d.nats[from.Broker].DeadLetters(route, d.plan, d.store)
	case from.Broker.Kind == config.NATS:
		return d.nats[from.Broker].Source(route, d.plan, d.store)
	case from.DeadLetters:
		return rabbit.DeadLetters{Source: d.rabbit[from.Broker].Source(route)}
	default:
		return d.rabbit[from.Broker].Source(route)
	}
}

func (d *deployment) output(route *config.Route, to config.Output) output {
	if broker, ok := d.nats[to.Broker]; ok {
		return broker.Output(to, route.Rules.InFlight)
	}
	return d.rabbit[to.Broker].Output(route, to, route.Rules.InFlight)
}

// route assembles a route. Its guests must be loaded.
func (d *deployment) route(conf *config.Route) *engine.Route {
	route := &engine.Route{
		Rules: &conf.Rules, Source: d.source(conf), Parker: d.lot, Ledger: parking.Ledger{Notes: d.store},
		Log: d.log.With("route", conf.Rules.Name),
	}
	if queue, ok := route.Source.(interface{ Delayer() *rabbit.Delayer }); ok {
		route.Delayer = queue.Delayer()
	}
	for _, to := range conf.To {
		route.Outputs = append(route.Outputs, d.output(conf, to))
	}
	if conf.Classify != nil {
		route.Classifier = d.guests[conf.Classify]
	}
	if conf.DeadLetterPolicy != nil {
		route.Policy = d.guests[conf.DeadLetterPolicy]
	}
	return route
}

// refusals returns the mistakes among errs, each once, or nil if there are none.
func (d *deployment) refusals(errs ...error) error {
	var mistakes config.Mistakes
	for queue := slices.Clone(errs); len(queue) > 0; queue = queue[1:] {
		if joined, ok := queue[0].(interface{ Unwrap() []error }); ok {
			queue = append(queue, joined.Unwrap()...)
		} else if refusal, ok := errors.AsType[*engine.Refusal](queue[0]); ok {
			if mistake := (config.Mistake{Path: d.plan.Path, Key: refusal.Key, Text: refusal.Text}); !slices.Contains(mistakes, mistake) {
				mistakes = append(mistakes, mistake)
			}
		}
	}
	if len(mistakes) == 0 {
		return nil
	}
	return mistakes
}
