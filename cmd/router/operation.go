package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/operation"
)

// operationFlags are common to redrive and replay.
type operationFlags struct {
	Op     string   `placeholder:"ID" help:"Name the operation, or resume the one of that name."`
	Rate   float64  `placeholder:"N" help:"At most this many messages a second."`
	Limit  positive `placeholder:"N" help:"Only the oldest so many."`
	DryRun bool     `help:"Show where the messages would go and in what form, and change nothing."`
	JSON   bool     `help:"Print the summary, or with --dry-run each message, as JSON."`
	proofFlags
}

// proofFlags are common to all operations.
type proofFlags struct {
	Note   string `placeholder:"TEXT" help:"Say why, for the journal."`
	Report string `placeholder:"FILE" help:"Append a line of JSON to this file for each message, with its outcome."`
}

func (f operationFlags) options() admin.OperationOptions {
	return admin.OperationOptions{ID: f.Op, Limit: uint64(f.Limit), Rate: f.Rate, Note: f.Note, Report: f.Report}
}

// execute runs an operation or its dry run, and prints the result.
func (f operationFlags) execute(ctx context.Context, g *globals, planned *admin.PlannedOperation) error {
	switch {
	case !planned.Runnable():
		f.printNothingToDo(planned.Operation)
		return nil
	case f.DryRun:
		return f.dryRun(ctx, planned)
	}
	result, err := planned.Run(ctx)
	if result == nil {
		return err
	}
	_ = g.progress.bar.Clear()
	if f.JSON {
		return errors.Join(err, printJSON(os.Stdout, result.Operation))
	}
	state := result.State
	if state == operation.Started {
		state = "stopped"
	}
	fmt.Printf("%s %s after %s: %s\n", result.ID, state, result.Took.Round(10*time.Millisecond), admin.DescribeProgress(&result.Operation))
	return err
}

// proseWriter is where sentences go, so that they do not spoil JSON.
func (f operationFlags) proseWriter() *os.File {
	if f.JSON {
		return os.Stderr
	}
	return os.Stdout
}

func (f operationFlags) printNothingToDo(op operation.Operation) {
	w := f.proseWriter()
	if op.State == operation.Completed {
		printLine(w, "%v", &operation.FinishedError{Operation: op})
	} else {
		printLine(w, "No message matches, so there is nothing to %s.", op.Verb)
	}
}
