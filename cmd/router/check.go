package main

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

type checkCommand struct {
	Live bool `help:"Also inspect the brokers, changing nothing, and print each route's real guarantee."`
	JSON bool `help:"With --live, print one JSON object for each source, output and the store."`
}

// sourceKey and outputKey name the parts of a route as the routes file does.
const sourceKey = "from"

func outputKey(name string) string { return "to." + name }

// inspection is the look at one source or output, or at the store.
type inspection struct {
	Route  string `json:"route,omitempty"`
	Part   string `json:"part"`
	Broker string `json:"broker"`
	broker.Capabilities
	Error string `json:"error,omitempty"`

	of  inspector
	err error
}

func (c checkCommand) Run(ctx context.Context, g *globals) error {
	if c.JSON && !c.Live {
		return usagef("--json goes with --live")
	}
	d, err := g.open()
	if err != nil {
		return err
	}
	defer d.close()
	if err := d.loadGuests(ctx); err != nil {
		return err
	}
	if c.Live {
		if err := c.live(ctx, d); err != nil {
			return err
		}
	}
	if !c.JSON {
		fmt.Printf("%s is valid: %s, %s\n", harmless(d.plan.Path), plural(len(d.plan.Routes), "route"), plural(len(d.plan.Guests), "guest"))
	}
	return nil
}

func (c checkCommand) live(ctx context.Context, d *deployment) error {
	all := d.inspect(ctx, d.plan.Routes)
	var errs []error
	for _, one := range all {
		if one.err != nil {
			errs = append(errs, one.err)
		}
		if c.JSON {
			if err := jsonLines(os.Stdout).Encode(one); err != nil {
				return err
			}
		}
	}
	if !c.JSON {
		printInspections(all)
	}
	if refused := d.refusals(errs...); refused != nil {
		return refused
	}
	if len(errs) > 0 {
		return fmt.Errorf("%d of %d sources, outputs and stores are not ready", len(errs), len(all))
	}
	return nil
}

func (d *deployment) inspect(ctx context.Context, routes []*config.Route) []*inspection {
	var all []*inspection
	for _, route := range routes {
		name := route.Rules.Name
		all = append(all, &inspection{Route: name, Part: sourceKey, Broker: route.From.Broker.Name, of: d.source(route)})
		for i, to := range route.To {
			all = append(all, &inspection{Route: name, Part: outputKey(route.Rules.Outputs[i].Name), Broker: to.Broker.Name, of: d.output(route, to)})
		}
	}
	all = append(all, &inspection{Part: "store", Broker: d.plan.Store.Broker.Name, of: d.store})
	var group errgroup.Group
	group.SetLimit(preparing)
	for _, one := range all {
		group.Go(func() error {
			if one.Capabilities, one.err = one.of.Inspect(ctx); one.err != nil {
				one.Capabilities, one.Error = broker.Capabilities{}, one.err.Error()
			}
			return nil
		})
	}
	_ = group.Wait() // each inspection has its own error
	return all
}

func printInspections(all []*inspection) {
	line := func(format string, args ...any) { fmt.Println(harmless(fmt.Sprintf(format, args...))) }
	for i, one := range all {
		indent := "  "
		switch one.Part {
		case sourceKey:
			line("route %s: %s", one.Route, guarantee(all[i:]))
		case "store":
			indent = ""
		}
		switch {
		case one.err != nil:
			line("%s%s on %s: NOT READY: %s", indent, one.Part, one.Broker, one.Error)
		case one.Level == "":
			line("%s%s on %s: %s", indent, one.Part, one.Broker, one.Summary)
		default:
			line("%s%s on %s: %s: %s", indent, one.Part, one.Broker, one.Summary, rating(one.Level, one.Unverified))
		}
		for _, fact := range one.Facts {
			line("      %s", fact)
		}
		for _, risk := range one.Risks {
			line("    ! %s", risk.What)
			line("      mend: %s", risk.Fix)
		}
	}
}

// guarantee sums up the route that all begins with: it is as strong as its weakest output.
func guarantee(all []*inspection) string {
	level, unverified, risks := config.Replicated, false, map[broker.Risk]bool{}
	for _, one := range all {
		switch {
		case one.Route != all[0].Route && len(risks) > 0:
			return fmt.Sprintf("at least once, %s, but for %s marked ! below", rating(level, unverified), plural(len(risks), "broker setting"))
		case one.Route != all[0].Route:
			return "at least once, " + rating(level, unverified)
		case one.err != nil:
			return "not ready"
		case one.Level != "" && !one.Level.AtLeast(level):
			level = one.Level
		}
		unverified = unverified || one.Level != "" && one.Unverified
		for _, risk := range one.Risks {
			risks[risk] = true // two outputs may reach one queue
		}
	}
	return ""
}

func rating(level config.Level, unverified bool) string {
	if unverified {
		return string(level) + " (unverified)"
	}
	return string(level)
}
