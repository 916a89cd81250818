package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"wasmrouter/adapters/nats"
	"wasmrouter/adapters/rabbit"
	"wasmrouter/engine"
	"wasmrouter/engine/config"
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
}

// inspector is a source, an output or the store.
type inspector interface {
	Inspect(ctx context.Context) (engine.Finding, error)
}

type source interface {
	engine.Source
	inspector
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
	d := &deployment{
		plan: plan, log: g.logger(), guests: map[*config.Guest]*sandbox.Guest{},
		nats: map[*config.Broker]*nats.Broker{}, rabbit: map[*config.Broker]*rabbit.Broker{},
	}
	for _, broker := range plan.Brokers {
		if broker.Kind == config.NATS {
			d.nats[broker] = nats.NewBroker(broker)
		} else {
			d.rabbit[broker] = rabbit.NewBroker(broker)
		}
	}
	d.store = d.nats[plan.Store.Broker].Store(plan.Store)
	d.lot = &parking.Lot{Shelf: d.store, Now: time.Now}
	return d, nil
}

func (d *deployment) close() {
	for _, broker := range d.rabbit {
		broker.Close()
	}
	for _, broker := range d.nats {
		broker.Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, guest := range d.guests {
		_ = guest.Close(ctx) // the process is about to end
	}
}

// loadGuests loads every guest, and reports all that fail.
func (d *deployment) loadGuests(ctx context.Context) error {
	var mistakes config.Mistakes
	for _, g := range d.plan.Guests {
		guest, err := sandbox.Load(ctx, sandbox.Spec{
			Name: g.Name, File: g.File, Config: g.Config, SHA256: g.SHA256, Timeout: g.Timeout, Memory: g.Memory,
			Classify:   slices.ContainsFunc(d.plan.Routes, func(r *config.Route) bool { return r.Classify == g }),
			DeadLetter: slices.ContainsFunc(d.plan.Routes, func(r *config.Route) bool { return r.DeadLetterPolicy == g }),
		}, d.log)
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

func (d *deployment) source(route *config.Route) source {
	if broker, ok := d.nats[route.From.Broker]; ok {
		return broker.Source(route, d.plan)
	}
	return d.rabbit[route.From.Broker].Source(route)
}

func (d *deployment) output(route *config.Route, to config.Output) output {
	if broker, ok := d.nats[to.Broker]; ok {
		return broker.Output(to, route.Rules.InFlight)
	}
	return d.rabbit[to.Broker].Output(to, route.Rules.InFlight)
}

// route assembles a route. Its guests must be loaded.
func (d *deployment) route(conf *config.Route) *engine.Route {
	route := &engine.Route{
		Rules: &conf.Rules, Source: d.source(conf), Parker: d.lot, Ledger: parking.Ledger{Notes: d.store},
		Log: d.log.With("route", conf.Rules.Name),
	}
	if queue, ok := route.Source.(*rabbit.Source); ok {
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
