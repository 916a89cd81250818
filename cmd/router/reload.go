package main

import (
	"context"
	"os"

	"wasmrouter/engine/admin"
	"wasmrouter/internal/display"
)

type reloadCommand struct{}

func (reloadCommand) Help() string {
	return "Each replica reads its own copy of the routes file and the guests. Routes that have not changed are not interrupted."
}

func (reloadCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		acks, err := a.Reload(ctx)
		printSilent(acks)
		if acks.Applied > 0 {
			printLine(os.Stdout, "reloaded %s", display.Plural(acks.Applied, "replica"))
		}
		return err
	})
}
