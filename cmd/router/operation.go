package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/time/rate"

	"wasmrouter/engine/operation"
	"wasmrouter/engine/route"
	"wasmrouter/engine/store"
)

type operationFlags struct {
	Op     string   `placeholder:"ID" help:"Name the operation, or resume the one of that name."`
	Rate   float64  `placeholder:"N" help:"At most this many messages a second."`
	Limit  positive `placeholder:"N" help:"Only the oldest so many."`
	DryRun bool     `help:"Show where the messages would go, and change nothing."`
	JSON   bool     `help:"Print the summary, or with --dry-run each message, as JSON."`
}

// operationRun is a redrive, replay or purge on its way from the command line to its end.
type operationRun struct {
	*deployment
	operationFlags
	verb   operation.Verb
	op     operation.Operation
	routes map[string]*route.Route
}

var operationID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

func checkOperationID(id string) error {
	if !operationID.MatchString(id) {
		return usagef("%q cannot name an operation: use up to 64 ASCII letters, digits, - and _", id)
	}
	return nil
}

// find takes the operation from the journal if --op names one, and else has plan
// fix its selection. It reports false if there is nothing to run.
func (o *operationRun) find(ctx context.Context, selected arguments, selectors string, plan func() error) (bool, error) {
	if !(o.Rate >= 0) {
		return false, usagef("--rate is messages a second, above zero")
	}
	typed := selected
	typed.add("--limit", o.Limit.argument())
	if o.Op != "" {
		if found, err := o.resume(ctx, typed); found || err != nil {
			return err == nil && !o.reportFinished(), err
		}
	}
	if len(selected) == 0 && o.Op != "" {
		return false, usagef("there is no operation %s to resume (see router ops); to start it, add %s", o.Op, selectors)
	}
	if len(selected) == 0 {
		return false, usagef("say which messages to %s: %s", o.verb, selectors)
	}
	o.op = operation.Operation{ID: cmp.Or(o.Op, string(o.verb)+"-"+strings.ToLower(rand.Text()[:8])), Verb: o.verb, Arguments: typed.String()}
	if err := plan(); err != nil {
		return false, err
	}
	if o.op.Total == 0 {
		fmt.Fprintln(o.prose(), "No message matches, so there is nothing to "+o.verb+".")
	}
	return o.op.Total > 0, nil
}

// prose is where text for people goes.
func (o *operationRun) prose() io.Writer {
	if o.JSON {
		return os.Stderr
	}
	return os.Stdout
}

func (o *operationRun) resume(ctx context.Context, typed arguments) (found bool, err error) {
	if err := checkOperationID(o.Op); err != nil {
		return false, err
	}
	o.op, err = o.journal().Get(ctx, o.Op)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return false, nil
	case err != nil:
		return false, err
	case o.op.Verb != o.verb || len(typed) > 0 && typed.String() != o.op.Arguments:
		return true, usageError{&operation.MismatchError{Operation: o.op}}
	case o.op.State == operation.Cancelled:
		return true, &operation.FinishedError{Operation: o.op}
	case len(o.op.Routes) == 0 || o.op.Selection.Span == nil:
		return true, fmt.Errorf("operation %s is damaged: it has no selection", o.Op)
	}
	return true, nil
}

// reportFinished makes a command that is run again after its success a success too.
func (o *operationRun) reportFinished() bool {
	if o.op.State == operation.Completed {
		fmt.Fprintln(o.prose(), harmless((&operation.FinishedError{Operation: o.op}).Error()))
	}
	return o.op.State == operation.Completed
}

// assemble builds the operation's routes, and unless it is a dry run checks their outputs.
func (o *operationRun) assemble(ctx context.Context) error {
	if err := o.loadGuests(ctx); err != nil {
		return err
	}
	o.routes = map[string]*route.Route{}
	for _, name := range o.op.Routes {
		conf, err := o.findRoute(name)
		if err != nil {
			return usagef("%w, but messages of that route are selected: choose others with --route, or put it back", err)
		}
		o.routes[name] = operation.SingleAttempt(o.route(conf))
		o.routes[name].Log = o.routes[name].Log.With("op", o.op.ID)
		if o.DryRun {
			continue
		}
		for _, out := range o.routes[name].Outputs {
			if err := out.Prepare(ctx); err != nil {
				return cmp.Or(o.refusals(err), fmt.Errorf("route %q cannot deliver, so nothing was sent: %w", name, err))
			}
		}
	}
	return nil
}

func (o *operationRun) run(ctx context.Context, items func(*operation.Operation) operation.Items) error {
	if o.DryRun {
		return o.rehearse(ctx, items(&o.op))
	}
	lease, err := o.journal().Begin(ctx, o.op)
	if _, mismatch := errors.AsType[*operation.MismatchError](err); mismatch {
		return usageError{err}
	}
	if err != nil {
		return err
	}
	o.warnIfStoreFull(ctx)
	op, began := lease.Operation(), time.Now()
	fmt.Fprintf(os.Stderr, "%s of %s, as operation %s\n", op.Verb, plural(op.Total-min(op.Total, op.Progress.Done), "message"), op.ID)
	bar := newBar(&op)
	var skipped skips
	job := &operation.Job{
		Lease: lease, Log: o.store, Items: items(&op), Limiter: rate.NewLimiter(rate.Inf, 1), Skipped: skipped.add,
		Progressed: func(p operation.Progress) { _ = bar.Set64(int64(min(p.Done, op.Total))) },
	}
	if o.Rate > 0 {
		job.Limiter = rate.NewLimiter(rate.Limit(o.Rate), int(min(1+o.Rate/100, 1e6)))
	}
	if o.routes != nil {
		job.Route = func(name string) *route.Route { return o.routes[name] }
	}
	err = job.Run(ctx)
	_ = bar.Clear()
	return errors.Join(o.summarise(lease.Operation(), time.Since(began), err), skipped.err())
}

func newBar(op *operation.Operation) *progressbar.ProgressBar {
	bar := progressbar.NewOptions64(int64(op.Total), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetVisibility(isTerminal(os.Stderr)),
		progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString("msg"),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	_ = bar.Set64(int64(min(op.Progress.Done, op.Total)))
	return bar
}

// summarise prints how the operation ended, and returns an error unless all went well.
func (o *operationRun) summarise(op operation.Operation, took time.Duration, err error) error {
	if o.JSON {
		err = errors.Join(err, jsonLines(os.Stdout).Encode(op))
	} else {
		state := op.State
		if state == operation.Started {
			state = "stopped"
		}
		fmt.Printf("%s %s after %s: %s\n", op.ID, state, took.Round(10*time.Millisecond), outcomes(&op))
	}
	switch {
	case op.State == operation.Cancelled:
		return fmt.Errorf("cancelled by %s", op.CancelledBy)
	case err != nil:
		return fmt.Errorf("%w\nto resume: %s", err, o.resumeCommand(&op))
	case op.Progress.Parked > 0:
		return fmt.Errorf("%s failed: see router parked", plural(op.Progress.Parked, "message"))
	}
	return nil
}

func (o *operationRun) resumeCommand(op *operation.Operation) string {
	a := arguments{"router", string(op.Verb)}
	switch op.Verb {
	case operation.Purge:
		a = arguments{"router", "parked", "purge"}
	case operation.Replay:
		a = append(a, op.Routes[0])
	case operation.Redrive:
	}
	a.add("--op", op.ID)
	if o.Rate > 0 {
		a.add("--rate", strconv.FormatFloat(o.Rate, 'f', -1, 64))
	}
	if o.plan.Path != "routes.toml" {
		a.add("-c", o.plan.Path)
	}
	return a.String()
}

func outcomes(op *operation.Operation) string {
	p := op.Progress
	if op.Verb == operation.Purge {
		return fmt.Sprintf("%d of %d deleted", p.Done, op.Total)
	}
	return fmt.Sprintf("%d of %d done: %d delivered, %d parked, %d dropped", p.Done, op.Total, p.Done-p.Parked-p.Dropped, p.Parked, p.Dropped)
}
