package admin

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"

	"wasmrouter/engine/parking"
	"wasmrouter/internal/display"
)

// importBatch is how many records are looked for in one reading of the store. It bounds the memory of an import.
const importBatch = 250_000

// ImportOutcome is what an import did with one line.
type ImportOutcome string

// The outcomes. An import never changes or removes a record.
const (
	// Imported means that the record is parked now, under a new id.
	Imported ImportOutcome = "imported"
	// AlreadyParked means that the store had the very same record.
	AlreadyParked ImportOutcome = "already_parked"
)

// ImportedLine is one line of an import.
type ImportedLine struct {
	Line    int           `json:"line"`
	Outcome ImportOutcome `json:"outcome"`
	Route   string        `json:"route"`
	ID      uint64        `json:"id"`
	// Original is the id of the oldest version of the record that is still parked and is not in the file, such as the one that was exported and edited.
	Original uint64 `json:"original,omitempty"`
	// UnknownRoute means that the routes file has no route of this name that could redrive the record.
	UnknownRoute bool `json:"unknown_route,omitempty"`
}

// Import parks each record that the store does not have, in the order of the file, and calls fn for each line once the store has it.
// If it fails part-way, its error says how far it came. To import the same file again completes it.
func (a *Admin) Import(ctx context.Context, checked *CheckedImport, fn func(ImportedLine) error) error {
	keys, keysErr := checked.keys.rewind()
	lines, linesErr := checked.lines.rewind()
	run := importRun{admin: a, keys: keys, lines: lines, report: fn, knownRoutes: map[string]bool{}}
	for _, route := range a.Deployment.Plan.All() {
		run.knownRoutes[route.Rules.Name] = route.Request == nil
	}
	err := errors.Join(keysErr, linesErr)
	for err == nil && run.done < checked.Records {
		err = run.importBatch(ctx, min(importBatch, checked.Records-run.done))
	}
	switch {
	case err == nil:
		return nil
	case run.done == 0:
		return fmt.Errorf("%w\nno record was confirmed: import the same file again", err)
	}
	return fmt.Errorf("%w\nonly %d of %s are parked, up to line %d: import the same file again to park the rest",
		err, run.done, display.Plural(checked.Records, "record"), run.lastLine)
}

type importRun struct {
	admin       *Admin
	keys, lines *gob.Decoder
	report      func(ImportedLine) error
	knownRoutes map[string]bool
	// done counts the records that the store has, and lastLine is the line of the latest.
	done, lastLine int
}

func (r *importRun) importBatch(ctx context.Context, size int) error {
	keys := make([]parking.ImportKey, size)
	for i := range keys {
		if err := r.keys.Decode(&keys[i]); err != nil {
			return spoolError(err)
		}
	}
	index, err := r.admin.Deployment.Parked.IndexForImport(ctx, keys)
	for i := 0; err == nil && i < size; i++ {
		err = r.importNext(ctx, keys[i], index)
	}
	return err
}

func (r *importRun) importNext(ctx context.Context, key parking.ImportKey, index parking.ImportIndex) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var next importedLine
	if err := r.lines.Decode(&next); err != nil {
		return spoolError(err)
	}
	route := next.Record.Route
	line := ImportedLine{Line: next.Line, Outcome: AlreadyParked, Route: route, ID: index.Same[key.Content], UnknownRoute: !r.knownRoutes[route]}
	if line.ID == 0 {
		id, wasThere, err := r.admin.Deployment.Parked.Import(ctx, next.Record)
		if err != nil {
			return fmt.Errorf("line %d: %w", next.Line, err)
		}
		line.ID, index.Same[key.Content] = id, id
		if !wasThere {
			line.Outcome = Imported
		}
	}
	if original := index.Original[key.Parking]; original < line.ID {
		line.Original = original
	}
	r.done, r.lastLine = r.done+1, next.Line
	return r.report(line)
}
