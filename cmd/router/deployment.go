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
	"wasmrouter/engine/attempts"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/route"
	"wasmrouter/engine/sandbox"
	"wasmrouter/engine/store"
)

// deployment joins a plan to adapters and guests. Nothing connects before it is used.
type deployment struct {
	plan   *config.Plan
	log    *slog.Logger
	nats   map[*config.Broker]*nats.Broker
	rabbit map[*config.Broker]*rabbit.Broker
	guests map[*config.Guest]*sandbox.Guest
	store  *nats.Store
	lot    *parking.Store
	// incidents outlasts a reload, as the brokers that report to it do.
	incidents *incidents
	// warnedOfPolicies names the brokers of which the log has said that their policies cannot be seen. It outlasts a reload.
	warnedOfPolicies map[string]bool
	// loaded are the guests that were running before a reload, by their settings.
	loaded map[config.Fingerprint]*sandbox.Guest
}

// inspector is a source, an output or the store.
type inspector = broker.Endpoint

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
	for _, adapter := range d.nats {
		adapter.UsePlan(plan, d.store)
	}
	d.lot = &parking.Store{Log: d.store, Now: time.Now}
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
	var mistakes config.FileErrors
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
			mistakes = append(mistakes, config.FileError{Path: d.plan.Path, Key: key, Text: strings.TrimPrefix(err.Error(), key+": ")})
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

func (d *deployment) fleet() cluster.Cluster {
	return cluster.Cluster{ControlBucket: d.store.Bucket(store.ControlBucket), StatusBucket: d.store.Bucket(store.StatusBucket)}
}

func (d *deployment) broker(conf *config.Broker) broker.Broker {
	if adapter, ok := d.nats[conf]; ok {
		return adapter
	}
	return d.rabbit[conf]
}

func (d *deployment) source(route *config.Route) broker.Source {
	return d.broker(route.From.Broker).Source(route)
}

func (d *deployment) output(route *config.Route, to config.Output) broker.Output {
	return d.broker(to.Broker).Output(route, to)
}

// route assembles a route. Its guests must be loaded.
func (d *deployment) route(conf *config.Route) *route.Route {
	route := &route.Route{
		Rules: &conf.Rules, Source: d.source(conf), Parker: d.lot, Attempts: attempts.Store{Bucket: d.store.Attempts(), Route: conf.Rules.Name},
		Log: d.log.With("route", conf.Rules.Name),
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
	var mistakes config.FileErrors
	for queue := slices.Clone(errs); len(queue) > 0; queue = queue[1:] {
		if joined, ok := queue[0].(interface{ Unwrap() []error }); ok {
			queue = append(queue, joined.Unwrap()...)
		} else if refusal, ok := errors.AsType[*broker.ConfigError](queue[0]); ok {
			if mistake := (config.FileError{Path: d.plan.Path, Key: refusal.Key, Text: refusal.Text}); !slices.Contains(mistakes, mistake) {
				mistakes = append(mistakes, mistake)
			}
		}
	}
	if len(mistakes) == 0 {
		return nil
	}
	return mistakes
}
