package main

import (
	"context"

	"wasmrouter/engine/admin"
)

type redriveCommand struct {
	selectorFlags
	operationFlags
}

func (redriveCommand) Help() string {
	return "Each message is tried once, through its route as the file has it now. " +
		"It is removed when it is confirmed, and stays parked, with a new id and reason, if it fails again."
}

func (c *redriveCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		planned, err := a.PlanRedrive(ctx, c.selectors(), c.options())
		if err != nil {
			return err
		}
		return c.execute(ctx, g, planned)
	})
}
