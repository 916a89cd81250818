package main

import (
	"context"
	"fmt"
	"log/slog"

	"wasmrouter/adapters/httpapi"
	"wasmrouter/adapters/httpapi/console"
	"wasmrouter/adapters/nats"
	"wasmrouter/adapters/rabbit"
	"wasmrouter/adapters/telemetry"
	"wasmrouter/engine/admin"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
	"wasmrouter/engine/store"
	"wasmrouter/engine/supervisor"
)

// This is the only file that names an adapter. A new kind of broker needs a case in connect;
// docs/architecture.md lists the other changes.

// The engine finds these by type assertion.
var (
	_, _ broker.RequestBroker = (*nats.Broker)(nil), (*rabbit.Broker)(nil)
	_, _ broker.BacklogBroker = (*nats.Broker)(nil), (*rabbit.Broker)(nil)
)

// connect is the deployment.Connect for real brokers.
func connect(plan *config.Plan, previous deployment.Brokers, report broker.IncidentReporter, log *slog.Logger) (deployment.Brokers, store.Store) {
	brokers := deployment.Brokers{}
	for _, conf := range plan.Brokers {
		switch conf.Kind {
		case config.NATS:
			brokers[conf] = connectNATS(conf, previous, report, log)
		case config.Rabbit:
			adapter := connectRabbit(conf, previous, report, log)
			adapter.UsePlan(plan)
			brokers[conf] = adapter
		}
	}
	if !plan.HasStore() {
		usePlan(brokers, plan, nil)
		return brokers, nil
	}
	// The store is on a NATS broker, and the sources of every NATS broker keep their positions in it.
	natsStore := brokers[plan.Store.Broker].(*nats.Broker).Store(plan.Store)
	usePlan(brokers, plan, natsStore)
	return brokers, natsStore
}

func usePlan(brokers deployment.Brokers, plan *config.Plan, natsStore *nats.Store) {
	for _, adapter := range brokers {
		if adapter, ok := adapter.(*nats.Broker); ok {
			adapter.UsePlan(plan, natsStore)
		}
	}
}

func connectNATS(conf *config.Broker, previous deployment.Brokers, report broker.IncidentReporter, log *slog.Logger) *nats.Broker {
	if running, ok := previous.Matching(conf).(*nats.Broker); ok {
		return running.With(conf)
	}
	return nats.NewBroker(conf, report, log)
}

func connectRabbit(conf *config.Broker, previous deployment.Brokers, report broker.IncidentReporter, log *slog.Logger) *rabbit.Broker {
	if running, ok := previous.Matching(conf).(*rabbit.Broker); ok {
		return running.With(conf)
	}
	adapter := rabbit.NewBroker(conf, report, log)
	for oldConf, old := range previous {
		if old, ok := old.(*rabbit.Broker); ok && oldConf.Name == conf.Name {
			adapter.Replaces(old)
		}
	}
	return adapter
}

// openEmbedded makes the plan's embedded brokers reachable for a command, whether or not a router runs.
func openEmbedded(ctx context.Context, plan *config.Plan, use brokerUse, log *slog.Logger) (closeAll func(), err error) {
	var stops []func()
	closeAll = func() {
		for _, stop := range stops {
			stop()
		}
	}
	embeddedUse := nats.UseData
	if use == useForCheck {
		embeddedUse = nats.UseForCheck
	}
	for _, conf := range plan.Brokers {
		if conf.Embedded == nil || use == useNone {
			continue
		}
		stop, err := nats.OpenEmbedded(ctx, conf, embeddedUse, log)
		if err != nil {
			closeAll()
			return nil, fmt.Errorf("brokers.%s.embedded: %w", conf.Name, err)
		}
		stops = append(stops, stop)
	}
	return closeAll, nil
}

// startTracing sets g.tracing if the OTEL_* variables ask for traces.
func (g *globals) startTracing(ctx context.Context, command string) (flush func(), err error) {
	wanted, err := telemetry.TracesWanted()
	if err != nil {
		return nil, admin.Usagef("%w", err)
	}
	if !wanted {
		return func() {}, nil
	}
	traces, err := telemetry.StartTraces(ctx, command, release(), g.logger())
	if err != nil {
		return nil, err
	}
	g.tracing = traces
	return traces.Close, nil
}

func listenConsole(c *consoleCommand) (*console.Server, error) {
	return console.Listen(console.Options{
		Listen: c.Listen, TokenFile: c.TokenFile, TLSCert: c.TLSCert, TLSKey: c.TLSKey, AllowInsecure: c.AllowInsecure, Hosts: c.Host, ReadOnly: c.ReadOnly,
	})
}

// replica is the supervisor of `router run`, with the servers that run in its process.
type replica struct {
	*supervisor.Supervisor
	metrics      *telemetry.Metrics
	stopHTTP     func()
	stopEmbedded []func()
}

func newReplica(plan *config.Plan, options deployment.Options) *replica {
	metrics := telemetry.New()
	return &replica{Supervisor: supervisor.New(plan, options, metrics, adoptMemoryLimit()), metrics: metrics}
}

// startServers starts the embedded brokers and the HTTP server that the plan asks for.
func (r *replica) startServers(plan *config.Plan, log *slog.Logger) (err error) {
	for _, conf := range plan.Brokers {
		if conf.Embedded == nil {
			continue
		}
		stop, err := nats.StartEmbedded(conf, log)
		if err != nil {
			return fmt.Errorf("brokers.%s.embedded: %w", conf.Name, err)
		}
		r.stopEmbedded = append(r.stopEmbedded, stop)
		log.Info("embedded NATS started", "broker", conf.Name, "url", conf.URLs[0], "dir", conf.Embedded.Dir)
	}
	if plan.Listen == "" {
		return nil
	}
	r.stopHTTP, err = httpapi.Serve(plan.Listen, r.Supervisor, r.metrics.Handler(r.Supervisor), log)
	if err != nil {
		return fmt.Errorf("http.listen: %w", err)
	}
	return nil
}

// close stops HTTP before the connections that it uses, and the embedded brokers after them.
func (r *replica) close() {
	if r.stopHTTP != nil {
		r.stopHTTP()
	}
	r.Close()
	for _, stop := range r.stopEmbedded {
		stop()
	}
}
