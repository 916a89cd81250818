// Command demo runs the shipped routes.toml on empty private brokers, sends
// samples both ways, and prints where each was found. Run it by `make demo`,
// which builds the router and its guest first.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	stay := flag.Bool("stay", false, "keep everything running until Ctrl-C")
	flag.Parse()
	if err := run(*stay); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(stay bool) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	var e environment
	defer func() { err = errors.Join(err, e.close()) }()
	if err := e.open(); err != nil {
		return err
	}
	if err := show(ctx, &e); err != nil {
		return err
	}
	if !stay {
		return nil
	}
	return stayUp(ctx, &e)
}
