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

// stage is all that the demo starts.
type stage struct {
	root     string
	dir      string
	natsAddr string
	rabbit   *brokers.Rabbit
	vhost    *brokers.Vhost
	router   *brokers.Process
}

func (s *stage) open() (err error) {
	if s.root, err = brokers.Root(); err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "router-demo-"); err != nil {
		return err
	}
	port, err := brokers.FreePort()
	if err != nil {
		return err
	}
	s.natsAddr = brokers.Addr(port)

	fmt.Println("Starting a private RabbitMQ.")
	if s.rabbit, err = brokers.StartRabbit(""); err != nil {
		return err
	}
	if s.vhost, err = s.rabbit.AddVhost("demo"); err != nil {
		return err
	}

	fmt.Println("Starting the router on routes.toml, with its embedded NATS.")
	if s.router, err = brokers.Spawn(s.command(context.Background(), "run", "--log-format", "json"), s.logPath()); err != nil {
		return err
	}
	return s.router.Await(patience, func() error {
		for _, route := range []string{"orders", "payments"} {
			if rig.CountLog(s.router.Log(), "route flowing", "route="+route) == 0 {
				return fmt.Errorf("route %s is not flowing", route)
			}
		}
		return nil
	})
}

func (s *stage) logPath() string { return filepath.Join(s.dir, "router.log") }

// tokenPath is where the embedded server keeps the token that it demands.
func (s *stage) tokenPath() string { return filepath.Join(s.dir, "nats", "router.token") }

// settings are the variables that routes.toml reads.
func (s *stage) settings() []string {
	return []string{
		"ROUTER_NATS_LISTEN=" + s.natsAddr,
		"ROUTER_DATA=" + filepath.Join(s.dir, "nats"),
		"ROUTER_AMQP_URL=" + s.vhost.URL(),
		"ROUTER_MANAGEMENT_URL=" + s.vhost.ManagementURL(),
	}
}

func (s *stage) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(s.root, "bin", "router"), args...)
	cmd.Dir, cmd.Env = s.root, append(os.Environ(), s.settings()...)
	return cmd
}

func (s *stage) invite() error {
	var exports strings.Builder
	for _, setting := range s.settings() {
		name, value, _ := strings.Cut(setting, "=")
		fmt.Fprintf(&exports, "export %s=%q\n", name, value)
	}
	envPath := filepath.Join(s.dir, "env")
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
`, s.natsAddr, s.tokenPath(), s.vhost.URL(), s.vhost.ManagementURL(), envPath, s.logPath())
	return nil
}

// close stops the router before the broker that it drains into.
func (s *stage) close() (err error) {
	if s.router != nil {
		err = s.router.Stop()
		if state := s.router.State(); state != nil && !state.Success() {
			err = errors.Join(err, fmt.Errorf("the router ended with %s:\n%s", state, s.router.Tail()))
		}
	}
	if s.rabbit != nil {
		err = errors.Join(err, s.rabbit.Close())
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}
