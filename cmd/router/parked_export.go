package main

import (
	"context"
	"encoding/json"
	"os"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/parking"
	"wasmrouter/internal/display"
)

type parkedExportCommand struct {
	selectorFlags
	Limit uint64 `placeholder:"N" help:"At most this many."`
	JSON  bool   `hidden:""` // the output is JSON in any case
}

func (c *parkedExportCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		onlyBase64 := 0
		err := printRecords(ctx, a, c.selectors(), parking.Whole, c.Limit, func(r *parking.Record) admin.ExportedRecord {
			exported := admin.Export(r)
			if exported.JSON == nil && json.Valid(r.Message.Body) {
				onlyBase64++
			}
			return exported
		})
		if onlyBase64 > 0 {
			printLine(os.Stderr, `"body_json" is missing from %s whose JSON jq could change, as it would 1.50, a 64-bit number or a repeated key. "body" has it in base64.`,
				display.Plural(onlyBase64, "record"))
		}
		return err
	})
}
