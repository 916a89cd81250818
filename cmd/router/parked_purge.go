package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"wasmrouter/engine/admin"
	"wasmrouter/internal/display"
)

type parkedPurgeCommand struct {
	selectorFlags
	Op    string   `placeholder:"ID" help:"Name the operation, or resume the one of that name."`
	Limit positive `placeholder:"N" help:"Only the oldest so many."`
	Yes   bool     `short:"y" help:"Do not ask."`
	proofFlags
}

func (c *parkedPurgeCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		flags := operationFlags{Op: c.Op, Limit: c.Limit, proofFlags: c.proofFlags}
		planned, err := a.PlanPurge(ctx, c.selectors(), flags.options())
		if err == nil && planned.Runnable() && !c.Yes {
			err = confirm(ctx, fmt.Sprintf("Delete %s for good?", display.Plural(admin.Remaining(&planned.Operation), "parked message")))
		}
		if err != nil {
			return err
		}
		return flags.execute(ctx, g, planned)
	})
}

func confirm(ctx context.Context, question string) error {
	if !isTerminal(os.Stdin) {
		return admin.Usagef("%s There is no terminal to ask on: add --yes", question)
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
