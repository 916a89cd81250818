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
}

func (f operationFlags) options() admin.OperationOptions {
	return admin.OperationOptions{ID: f.Op, Limit: uint64(f.Limit), Rate: f.Rate}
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
	fmt.Printf("%s %s after %s: %s\n", result.ID, state, result.Took.Round(10*time.Millisecond), describeProgress(&result.Operation))
	return err
}

func (f operationFlags) printNothingToDo(op operation.Operation) {
	w := os.Stdout
	if f.JSON {
		w = os.Stderr
	}
	if op.State == operation.Completed {
		printLine(w, "%v", &operation.FinishedError{Operation: op})
	} else {
		printLine(w, "No message matches, so there is nothing to %s.", op.Verb)
	}
}

func describeProgress(op *operation.Operation) string {
	p := op.Progress
	if op.Verb == operation.Purge {
		return fmt.Sprintf("%d of %d deleted", p.Done, op.Total)
	}
	return fmt.Sprintf("%d of %d done: %d delivered, %d parked, %d dropped", p.Done, op.Total, p.Done-p.Parked-p.Dropped, p.Parked, p.Dropped)
}
