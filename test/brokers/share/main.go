// Command share starts one private RabbitMQ node for many test packages.
//
// With arguments, it runs them as a command that uses the node, and fails if
// that command does. With none, it prints the line that makes a shell's tests
// use the node, and stays up until it is signalled.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"wasmrouter/test/brokers"
)

func main() {
	if err := share(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "share:", err)
		os.Exit(1)
	}
}

func share(command []string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	rabbit, err := brokers.StartRabbit("")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rabbit.Close()) }()

	if len(command) == 0 {
		fmt.Printf("# RabbitMQ: process %d, AMQP on %s, management on %s\n", rabbit.Process().PID(), rabbit.Addr(), rabbit.ManagementURL())
		fmt.Printf("export %s=%q\n", brokers.ShareVariable, rabbit.Dir)
		select {
		case <-ctx.Done():
			return nil
		case <-rabbit.Process().Done():
			return fmt.Errorf("RabbitMQ ended:\n%s", rabbit.Process().Tail())
		}
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = append(os.Environ(), brokers.ShareVariable+"="+rabbit.Dir)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 10 * time.Second
	return cmd.Run()
}
