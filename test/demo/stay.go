package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sync/errgroup"

	"wasmrouter/test/brokers"
)

//go:embed failures.toml
var failingRoutes string

var consoleLink = regexp.MustCompile(`http://\S+/login\S+`)

// stayUp adds the failing routes, the console and live traffic, and keeps them up until ctx ends.
func stayUp(ctx context.Context, e *environment) error {
	c, err := connect(e)
	if err != nil {
		return err
	}
	defer c.close()
	if err := c.prepareFailures(); err != nil {
		return err
	}
	if err := e.writeRoutes(failingRoutes); err != nil {
		return err
	}
	if output, err := e.command(ctx, "reload").CombinedOutput(); err != nil {
		return fmt.Errorf("router reload: %w\n%s", err, output)
	}
	link, err := e.startConsole()
	if err != nil {
		return err
	}
	if err := e.awaitFlowing("billing-dead"); err != nil {
		return err
	}
	if err := e.printCommands(link); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.keepBusy(ctx) })
	group.Go(func() error {
		select {
		case <-ctx.Done():
			fmt.Println("\nStopping.")
			return nil
		case <-e.router.Done():
			return errors.New("the router ended")
		}
	})
	return group.Wait()
}

func (e *environment) startConsole() (link string, err error) {
	e.console, err = brokers.Spawn(e.command(context.Background(), "console", "--listen", "127.0.0.1:0"), filepath.Join(e.dir, "console.log"))
	if err != nil {
		return "", err
	}
	err = e.console.Await(patience, func() error {
		link = consoleLink.FindString(e.console.Log())
		if link == "" {
			return errors.New("the console has printed no link")
		}
		return nil
	})
	return link, err
}

func (e *environment) printCommands(link string) error {
	var exports strings.Builder
	for _, setting := range e.settings() {
		name, value, _ := strings.Cut(setting, "=")
		fmt.Fprintf(&exports, "export %s=%q\n", name, value)
	}
	fmt.Fprintf(&exports, "export PATH=%q:$PATH\ncd %q\n", filepath.Join(e.root, "bin"), e.dir)
	envPath := filepath.Join(e.dir, "env")
	if err := os.WriteFile(envPath, []byte(exports.String()), 0o600); err != nil {
		return err
	}
	fmt.Printf(`
Everything stays up until Ctrl-C, with live traffic and several kinds of failure to explore.

  Console     %s
  NATS        nats://%s (its token is in %s)
  RabbitMQ    %s
  Management  %s (guest, guest)

In another terminal:

  . %s
  router status
  router parked
  router tail orders
  tail -f %s

With the NATS command-line client and amqp-tools:

  export NATS_URL="nats://$(cat "$ROUTER_DATA/router.token")@$ROUTER_NATS_LISTEN"
  nats pub orders.new '{"amount": 5000}'
  amqp-get -u "$ROUTER_AMQP_URL" -q invoices
  amqp-publish -u "$ROUTER_AMQP_URL" -r payments -b '{"amount": 20000}'
  nats stream view AUDIT
`, link, e.natsAddr, e.tokenPath(), e.vhost.URL(), e.vhost.ManagementURL(), envPath, e.logPath())
	return nil
}
