package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"wasmrouter/adapters/nats"
)

type runCommand struct{}

func (runCommand) Help() string {
	return "SIGHUP reloads the routes file and its guests. Routes that have not changed are not interrupted."
}

func (runCommand) Run(ctx context.Context, g *globals) error {
	defer holdBallast()()
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	defer signal.Stop(reloads)

	d, err := g.open()
	if err != nil {
		return err
	}
	s := newSupervisor(d)
	var servers []func()
	defer func() {
		s.current().close()
		for _, stop := range servers {
			stop()
		}
	}()
	if err := d.loadGuests(ctx); err != nil {
		return err
	}
	for _, broker := range d.plan.Brokers {
		if broker.Embedded != nil {
			stop, err := nats.StartEmbedded(broker, d.log)
			if err != nil {
				return fmt.Errorf("brokers.%s.embedded: %w", broker.Name, err)
			}
			servers = append(servers, stop)
			d.log.Info("embedded NATS started", "broker", broker.Name, "url", broker.URLs[0], "dir", broker.Embedded.Dir)
		}
	}
	if d.plan.Listen != "" {
		stop, err := s.serveHTTP(d.plan.Listen)
		if err != nil {
			return fmt.Errorf("http.listen: %w", err)
		}
		defer stop()
	}
	if err := s.run(ctx, reloads); err != nil {
		return err
	}
	d.log.Info("router stopped")
	return nil
}
