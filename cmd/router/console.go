package main

import (
	"context"
	"os"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
)

type consoleCommand struct {
	Listen        string   `default:"127.0.0.1:8480" placeholder:"HOST:PORT" help:"The address to serve on (default: 127.0.0.1:8480)."`
	ReadOnly      bool     `help:"Offer no action: no pause, redrive, edit or discard."`
	TokenFile     string   `placeholder:"FILE" help:"Read the token from a file, and do not print it. By default each start makes a new one."`
	TLSCert       string   `name:"tls-cert" and:"tls" placeholder:"FILE" help:"Serve HTTPS with this PEM certificate."`
	TLSKey        string   `name:"tls-key" and:"tls" placeholder:"FILE" help:"The certificate's PEM key."`
	AllowInsecure bool     `help:"Serve plain HTTP on an address that is not loopback."`
	Host          []string `placeholder:"NAME" help:"Also answer to this host name, such as that of a proxy. You can repeat it."`
}

func (consoleCommand) Help() string {
	return "It works through the store, so it sees all replicas. Ctrl-C interrupts the operations that it runs, and they can be resumed."
}

func (c *consoleCommand) Run(ctx context.Context, g *globals) error {
	tuneCollector()
	return g.withPlan(ctx, useData, func(plan *config.Plan, options deployment.Options) error {
		server, err := listenConsole(c)
		if err != nil {
			return err
		}
		service := admin.NewService(plan, options)
		defer service.Close()
		printLine(os.Stdout, "The console is at %s", server.Link())
		return server.Serve(ctx, service, options.Log)
	})
}
