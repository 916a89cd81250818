package main

import (
	"context"

	"wasmrouter/engine/admin"
)

type redriveCommand struct {
	selectorFlags
	Set       []string `placeholder:"PATH=EXPR" sep:"none" group:"Changes" help:"Set a field, header or property, as in 'body.qty=int(body.qty)'. Can be repeated."`
	Remove    []string `placeholder:"PATH" sep:"none" group:"Changes" help:"Remove a field, header or property, as in headers.x-stacktrace. Can be repeated."`
	Transform string   `placeholder:"GUEST" group:"Changes" help:"Then pass each message through this guest of the routes file."`
	wayFlags
	operationFlags
}

// wayFlags send a parked message another way than its own.
type wayFlags struct {
	To      string `placeholder:"OUTPUT" group:"Changes" help:"Send to this output only, whatever its condition. A message that other outputs lack stays parked for them."`
	Through string `placeholder:"ROUTE" group:"Changes" help:"Send through this route, such as one that was renamed."`
}

func (f wayFlags) way() admin.Way { return admin.Way{To: f.To, Through: f.Through} }

func (redriveCommand) Help() string {
	return "Each message is tried once, through its route as the file has it now. " +
		"It is removed when it is confirmed, and stays parked, with a new id and reason, if it fails again. " +
		"Edits apply to a copy, before the route. With edits, --to or --through, a message that fails or would be dropped keeps its record."
}

func (c *redriveCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		changes := admin.Changes{Set: c.Set, Remove: c.Remove, Transform: c.Transform, Way: c.way()}
		planned, err := a.PlanRedrive(ctx, c.selectors(), changes, c.options())
		if err != nil {
			return err
		}
		return c.execute(ctx, g, planned)
	})
}
