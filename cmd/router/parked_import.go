package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"wasmrouter/engine/admin"
	"wasmrouter/internal/display"
)

// maxPrintedOriginals is how many ids a suggested command has at most.
const maxPrintedOriginals = 20

type parkedImportCommand struct {
	File string `arg:"" help:"What parked export wrote, or - for standard input."`
	JSON bool   `help:"Print one JSON object for each line, with its record's id."`
}

func (c *parkedImportCommand) Run(ctx context.Context, g *globals) error {
	// The file is read first, because an export that writes to it may have the embedded server until it ends.
	checked, err := c.check(ctx)
	if err != nil {
		return err
	}
	defer checked.Close()
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		totals := importTotals{outcomes: map[admin.ImportOutcome]int{}, unknownRoutes: map[string]int{}}
		err := a.Import(ctx, checked, func(line admin.ImportedLine) error {
			totals.add(line)
			if c.JSON {
				return printJSON(os.Stdout, line)
			}
			return nil
		})
		if err == nil && !c.JSON {
			fmt.Println(totals.summary())
		}
		totals.warn(g.Config)
		return err
	})
}

func (c *parkedImportCommand) check(ctx context.Context) (*admin.CheckedImport, error) {
	if c.File == "-" {
		return admin.CheckImport(ctx, os.Stdin)
	}
	file, err := os.Open(c.File)
	if err != nil {
		return nil, admin.Usagef("%w", err)
	}
	defer file.Close()
	return admin.CheckImport(ctx, file)
}

type importTotals struct {
	outcomes      map[admin.ImportOutcome]int
	unknownRoutes map[string]int
	// copies counts the lines whose original is still parked, and originals has the ids of the first few.
	copies    int
	originals []string
}

func (t *importTotals) add(line admin.ImportedLine) {
	t.outcomes[line.Outcome]++
	if line.UnknownRoute {
		t.unknownRoutes[line.Route]++
	}
	if line.Original == 0 {
		return
	}
	t.copies++
	if id := fmt.Sprint(line.Original); t.copies <= maxPrintedOriginals && !slices.Contains(t.originals, id) {
		t.originals = append(t.originals, id)
	}
}

func (t *importTotals) summary() string {
	text := "Imported " + display.Plural(t.outcomes[admin.Imported], "message") + "."
	if already := t.outcomes[admin.AlreadyParked]; already > 0 {
		text += fmt.Sprintf(" Left out %d that the store has already.", already)
	}
	return text
}

func (t *importTotals) warn(routesFile string) {
	if t.copies > 0 {
		printLine(os.Stderr, "An earlier version of %s is still parked, and a redrive would send both versions.", display.Plural(t.copies, "message"))
	}
	if t.copies > maxPrintedOriginals {
		printLine(os.Stderr, `For the ids of each pair, import the file again with --json. To remove one: router parked purge --id ID`)
	} else if t.copies > 0 {
		printLine(os.Stderr, "To remove the earlier ones: router parked purge --id %s", strings.Join(t.originals, ","))
	}
	for _, route := range slices.Sorted(maps.Keys(t.unknownRoutes)) {
		printLine(os.Stderr, "%s has no route %q, under which the store has %s of this file. To send them: router redrive --route %[2]s --through ROUTE",
			routesFile, route, display.Plural(t.unknownRoutes[route], "message"))
	}
}
