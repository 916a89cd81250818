package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
	"wasmrouter/internal/display"
)

type checkCommand struct {
	Live bool `help:"Also log in to the brokers, changing nothing. Print each route's real guarantee and what run would create, and fail if a route would not flow."`
	JSON bool `help:"With --live, print one JSON object for each source, output and the store."`
}

func (c checkCommand) Run(ctx context.Context, g *globals) error {
	if c.JSON && !c.Live {
		return admin.Usagef("--json goes with --live")
	}
	use := useNone
	if c.Live {
		use = useForCheck
	}
	return g.withAdmin(ctx, use, func(a *admin.Admin) error {
		if err := a.Check(ctx); err != nil {
			return err
		}
		if c.Live {
			check, err := a.CheckLive(ctx)
			if c.JSON {
				return cmp.Or(printJSON(os.Stdout, check.Parts...), err)
			}
			printLiveCheck(check)
			if err != nil {
				return err
			}
		}
		plan := a.Deployment.Plan
		printPace(os.Stdout, plan)
		printLine(os.Stdout, "%s is valid: %s", plan.Path, describeContents(plan))
		return nil
	})
}

func printLiveCheck(check admin.LiveCheck) {
	w := os.Stdout
	for _, part := range check.Parts {
		indent, text := "  ", part.Summary
		switch part.Part {
		case deployment.SourcePart:
			guarantee, noun := check.Guarantees[part.Route], "route"
			if guarantee.Request != nil {
				noun = "request"
			}
			printLine(w, "%s %s: %s", noun, part.Route, describeGuarantee(guarantee))
		case deployment.StorePart:
			indent = ""
		}
		switch {
		case part.Err != nil:
			text = "NOT READY: " + part.Error
		case part.Level != "":
			text += ": " + describeLevel(part.Level, part.Unverified)
		}
		printLine(w, "%s%s on %s: %s", indent, part.Part, part.Broker, text)
		for _, fact := range part.Facts {
			printLine(w, "      %s", fact)
		}
		for _, what := range part.ToCreate {
			printLine(w, "    + run would create %s", what)
		}
		for _, risk := range part.Risks {
			printLine(w, "    ! %s", risk.What)
			printLine(w, "      fix: %s", risk.Fix)
		}
	}
}

func describeGuarantee(g admin.Guarantee) string {
	if g.NotReady {
		return "not ready"
	}
	text := "at least once, " + describeLevel(g.Level, g.Unverified)
	if g.Request != nil {
		text = fmt.Sprintf("sent once, and answered or failed within %s", g.Request.Timeout)
	}
	if g.Risks > 0 {
		text += fmt.Sprintf(", but for %s marked ! below", display.Plural(g.Risks, "broker setting"))
	}
	return text
}

func describeLevel(level config.Level, unverified bool) string {
	if unverified {
		return string(level) + " (unverified)"
	}
	return string(level)
}
