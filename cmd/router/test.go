package main

import (
	"context"
	"fmt"
	"os"

	"wasmrouter/engine/admin"
	"wasmrouter/internal/display"
)

// shownDifferences bounds what is printed for a case, which may have thousands of parts.
const shownDifferences = 10

type testCommand struct {
	File string `arg:"" optional:"" help:"The cases (default: routes.test.toml, beside the routes file)."`
}

func (c testCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useNone, func(a *admin.Admin) error {
		passed, failed := 0, 0
		err := a.RunCases(ctx, c.File, func(result admin.CaseResult) {
			if len(result.Differences) == 0 {
				passed++
				fmt.Println("ok    " + result.Name)
				return
			}
			failed++
			fmt.Printf("FAIL  %s (%s:%d)\n", result.Name, display.Escape(result.File), result.Line)
			for _, diff := range result.Differences[:min(len(result.Differences), shownDifferences)] {
				printLine(os.Stdout, "      %s", diff.What)
				printLine(os.Stdout, "        want  %s", diff.Want)
				printLine(os.Stdout, "        got   %s", diff.Got)
			}
			if more := len(result.Differences) - shownDifferences; more > 0 {
				printLine(os.Stdout, "      and %s", display.Plural(more, "more difference"))
			}
		})
		if err != nil {
			return err
		}
		fmt.Printf("%d passed, %d failed\n", passed, failed)
		if failed > 0 {
			return fmt.Errorf("%s failed", display.Plural(failed, "case"))
		}
		return nil
	})
}
