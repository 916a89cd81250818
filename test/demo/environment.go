package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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
	// console is nil unless the demo stays up.
	console *brokers.Process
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
	if err := errors.Join(e.writeRoutes(""), os.Symlink(filepath.Join(e.root, "guests"), filepath.Join(e.dir, "guests"))); err != nil {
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
	return e.awaitFlowing("orders", "payments", "shipments", "price")
}

// writeRoutes gives the demo its own copy of routes.toml, with more routes at its end.
func (e *environment) writeRoutes(more string) error {
	shipped, err := os.ReadFile(filepath.Join(e.root, "routes.toml"))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(e.dir, "routes.toml"), append(shipped, more...), 0o600)
}

func (e *environment) awaitFlowing(routes ...string) error {
	return e.router.Await(patience, func() error {
		for _, route := range routes {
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
	cmd.Dir, cmd.Env = e.dir, append(os.Environ(), e.settings()...)
	return cmd
}

// close stops the router before the broker that it drains into.
func (e *environment) close() (err error) {
	if e.console != nil {
		err = e.console.Stop()
	}
	if e.router != nil {
		err = errors.Join(err, e.router.Stop())
		if state := e.router.State(); state != nil && !state.Success() {
			err = errors.Join(err, fmt.Errorf("the router ended with %s:\n%s", state, e.router.Tail()))
		}
	}
	if e.rabbit != nil {
		err = errors.Join(err, e.rabbit.Close())
	}
	return errors.Join(err, os.RemoveAll(e.dir))
}
