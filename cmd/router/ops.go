package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"sync"
	"time"

	"wasmrouter/engine/operation"
	"wasmrouter/engine/store"
)

type opsCommand struct {
	List   opsListCommand   `cmd:"" default:"withargs" help:"List operations, oldest first (the default)."`
	Cancel opsCancelCommand `cmd:"" help:"Stop an operation for good."`
}

// whoAmI names this process to other operators.
func whoAmI() string {
	name := fmt.Sprint(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // the rest still tells something
	return fmt.Sprintf("%s@%s (pid %d)", name, host, os.Getpid())
}

func (d *deployment) journal() *operation.Journal {
	var once sync.Once
	return &operation.Journal{
		Bucket: d.store.Bucket(store.JournalBucket), Clock: operation.Clock{Now: time.Now, After: time.After}, Who: whoAmI(),
		Waiting: func(op operation.Operation, most time.Duration) {
			once.Do(func() {
				fmt.Fprintln(os.Stderr, harmless(fmt.Sprintf("%s holds the lease of operation %s; watching for up to %s whether it is alive", op.Owner, op.ID, most)))
			})
		},
	}
}

type opsListCommand struct {
	JSON bool `help:"Print one JSON object a line."`
}

func (c opsListCommand) Run(ctx context.Context, g *globals) error {
	d, err := g.open()
	if err != nil {
		return err
	}
	defer d.close()
	all, err := d.journal().List(ctx)
	if c.JSON {
		return errors.Join(err, printJSON(all))
	}
	if len(all) == 0 {
		if err == nil {
			fmt.Println("No operations.")
		}
		return err
	}
	table := newTable()
	fmt.Fprintln(table, "ID\tSTARTED\tBY\tCOMMAND\tSTATE\tPROGRESS")
	for _, op := range all {
		state := string(op.State)
		switch op.State {
		case operation.Started:
			state += fmt.Sprintf(", %s heard from %s", op.Owner, age(op.UpdatedAt))
		case operation.Cancelled:
			state += " by " + op.CancelledBy
		case operation.Interrupted, operation.Completed:
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.80s\t%s\t%s\n", harmless(op.ID), op.StartedAt.Local().Format(time.DateTime), harmless(op.StartedBy),
			harmless(string(op.Verb)+" "+op.Arguments), harmless(state), outcomes(&op))
	}
	return errors.Join(err, table.Flush())
}

type opsCancelCommand struct {
	ID string `arg:"" help:"The operation, from router ops."`
}

func (c opsCancelCommand) Run(ctx context.Context, g *globals) error {
	if err := checkOperationID(c.ID); err != nil {
		return err
	}
	d, err := g.open()
	if err != nil {
		return err
	}
	defer d.close()
	op, err := d.journal().Cancel(ctx, c.ID)
	if errors.Is(err, store.ErrNotFound) {
		return usagef("there is no operation %s: see router ops", c.ID)
	}
	if err == nil {
		fmt.Printf("%s cancelled: %s\n", c.ID, outcomes(&op))
	}
	return err
}
