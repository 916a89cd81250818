package main

import (
	"context"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/parking"
)

type parkedExportCommand struct {
	selectorFlags
	Limit uint64 `placeholder:"N" help:"At most this many."`
	JSON  bool   `hidden:""` // the output is JSON in any case
}

func (c *parkedExportCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		return printRecords(ctx, a, c.selectors(), parking.Whole, c.Limit, admin.Export)
	})
}
