package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"wasmrouter/engine/operation"
	"wasmrouter/engine/parking"
)

type parkedPurgeCommand struct {
	selectors
	Op    string   `placeholder:"ID" help:"Name the operation, or resume the one of that name."`
	Limit positive `placeholder:"N" help:"Only the oldest so many."`
	Yes   bool     `short:"y" help:"Do not ask."`
}

func (c *parkedPurgeCommand) Run(ctx context.Context, g *globals) error {
	d, err := g.open()
	if err != nil {
		return err
	}
	defer d.close()
	o := &operationRun{deployment: d, operationFlags: operationFlags{Op: c.Op, Limit: c.Limit}, verb: operation.Purge}
	if ok, err := o.ofParked(ctx, &c.selectors); !ok {
		return err
	}
	if !c.Yes {
		if err := confirm(ctx, fmt.Sprintf("Delete %s for good?", plural(o.op.Total-min(o.op.Total, o.op.Progress.Done), "parked message"))); err != nil {
			return err
		}
	}
	return o.run(ctx, func(op *operation.Operation) operation.Items {
		return operation.ParkedItems(d.lot, op.Selection, parking.SummaryOnly)
	})
}

func confirm(ctx context.Context, question string) error {
	if !isTerminal(os.Stdin) {
		return usagef("%s There is no terminal to ask on: add --yes", question)
	}
	fmt.Fprint(os.Stderr, question+" [y/N] ")
	answer := make(chan string, 1)
	// A read from the terminal cannot be cancelled. If none comes, it ends with the process.
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		if line == "y" || line == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was deleted")
}
