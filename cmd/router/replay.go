package main

import (
	"context"

	"wasmrouter/engine/admin"
)

type replayCommand struct {
	Route   string   `arg:"" help:"A route that reads from NATS."`
	FromSeq positive `placeholder:"N" group:"Selectors" help:"From this sequence of the stream."`
	ToSeq   positive `placeholder:"N" group:"Selectors" help:"Up to and including this sequence."`
	periodFlags
	Where string `placeholder:"EXPR" group:"Selectors" help:"Those for which a condition holds, such as 'body.amount > 100'."`
	All   bool   `group:"Selectors" help:"All that the stream has."`
	operationFlags
}

func (replayCommand) Help() string {
	return "The route's own consumer is not touched. Each message is tried once, and parked if it fails."
}

func (c *replayCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		planned, err := a.PlanReplay(ctx, admin.ReplaySelectors{
			Route: c.Route, FromSequence: uint64(c.FromSeq), ToSequence: uint64(c.ToSeq),
			Filter: admin.Filter{Since: c.Since, Until: c.Until, Where: c.Where, All: c.All},
		}, c.options())
		if err != nil {
			return err
		}
		return c.execute(ctx, g, planned)
	})
}
