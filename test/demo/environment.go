package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

const patience = time.Minute

// environment is all that the demo starts.
type environment struct {
	root     string
	dir      string
	natsAddr string
	rabbit   *brokers.Rabbit
	vhost    *brokers.Vhost
	router   *brokers.Process
}

func (e *environment) open() (err error) {
	e.root, err = brokers.Root()
	if err != nil {
		return err
	}
	e.dir, err = os.MkdirTemp("", "router-demo-")
	if err != nil {
		return err
	}
	port, err := brokers.FreePort()
	if err != nil {
		return err
	}
	e.natsAddr = brokers.Addr(port)

	fmt.Println("Starting a private RabbitMQ.")
	e.rabbit, err = brokers.StartRabbit("")
	if err != nil {
		return err
	}
	e.vhost, err = e.rabbit.AddVhost("demo")
	if err != nil {
		return err
	}

	fmt.Println("Starting the router on routes.toml, with its embedded NATS.")
	e.router, err = brokers.Spawn(e.command(context.Background(), "run", "--log-format", "json"), e.logPath())
	if err != nil {
		return err
	}
	return e.router.Await(patience, func() error {
		for _, route := range []string{"orders", "payments", "shipments", "price"} {
			if rig.CountLog(e.router.Log(), "route flowing", "route="+route) == 0 {
				return fmt.Errorf("route %s is not flowing", route)
			}
		}
		return nil
	})
}

func (e *environment) logPath() string { return filepath.Join(e.dir, "router.log") }

// tokenPath is where the embedded server keeps the token that it demands.
func (e *environment) tokenPath() string { return filepath.Join(e.dir, "nats", "router.token") }

// settings are the variables that routes.toml reads.
func (e *environment) settings() []string {
	return []string{
		"ROUTER_NATS_LISTEN=" + e.natsAddr,
		"ROUTER_DATA=" + filepath.Join(e.dir, "nats"),
		"ROUTER_AMQP_URL=" + e.vhost.URL(),
		"ROUTER_MANAGEMENT_URL=" + e.vhost.ManagementURL(),
	}
}

func (e *environment) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(e.root, "bin", "router"), args...)
	cmd.Dir, cmd.Env = e.root, append(os.Environ(), e.settings()...)
	return cmd
}

func (e *environment) printCommands() error {
	var exports strings.Builder
	for _, setting := range e.settings() {
		name, value, _ := strings.Cut(setting, "=")
		fmt.Fprintf(&exports, "export %s=%q\n", name, value)
	}
	envPath := filepath.Join(e.dir, "env")
	if err := os.WriteFile(envPath, []byte(exports.String()), 0o600); err != nil {
		return err
	}
	fmt.Printf(`
Everything stays up until Ctrl-C.

  NATS        nats://%s (its token is in %s)
  RabbitMQ    %s
  Management  %s (guest, guest)

In another terminal, from this directory:

  . %s
  bin/router parked list
  bin/router parked show 1
  tail -f %s

With the NATS command-line client and amqp-tools:

  export NATS_URL="nats://$(cat "$ROUTER_DATA/router.token")@$ROUTER_NATS_LISTEN"
  nats pub orders.new '{"amount": 5000}'
  amqp-get -u "$ROUTER_AMQP_URL" -q orders.review
  amqp-publish -u "$ROUTER_AMQP_URL" -r payments -b '{"amount": 20000}'
  nats stream view AUDIT
`, e.natsAddr, e.tokenPath(), e.vhost.URL(), e.vhost.ManagementURL(), envPath, e.logPath())
	return nil
}

// close stops the router before the broker that it drains into.
func (e *environment) close() (err error) {
	if e.router != nil {
		err = e.router.Stop()
		if state := e.router.State(); state != nil && !state.Success() {
			err = errors.Join(err, fmt.Errorf("the router ended with %s:\n%s", state, e.router.Tail()))
		}
	}
	if e.rabbit != nil {
		err = errors.Join(err, e.rabbit.Close())
	}
	return errors.Join(err, os.RemoveAll(e.dir))
}
