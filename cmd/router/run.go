package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"wasmrouter/engine/config"
)

type runCommand struct{}

func (runCommand) Help() string {
	return "SIGHUP or router reload reloads the routes file and its guests. Routes that have not changed are not interrupted."
}

func (runCommand) Run(ctx context.Context, g *globals) error {
	tuneCollector()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer close(hangups)
	defer signal.Stop(hangups)

	plan, err := config.Load(g.Config)
	if err != nil {
		return err
	}
	options := g.deploymentOptions()
	r := newReplica(plan, options)
	defer r.close()
	go func() {
		for range hangups {
			r.RequestReload()
		}
	}()
	// A guest that cannot be loaded ends the process before any server starts.
	if err := r.Deployment().LoadGuests(ctx); err != nil {
		return err
	}
	if err := r.startServers(plan, options.Log); err != nil {
		return err
	}
	if err := r.Run(ctx); err != nil {
		return err
	}
	options.Log.Info("router stopped")
	return nil
}
