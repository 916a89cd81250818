package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"wasmrouter/engine/operation"
	"wasmrouter/engine/route"
	"wasmrouter/internal/display"
)

// DefaultRoutesFile is the routes file of a command that names none.
const DefaultRoutesFile = "routes.toml"

// OperationResult is an operation as this process left it.
type OperationResult struct {
	operation.Operation
	Took time.Duration
}

// Remaining counts the messages of an operation that are not done yet.
func Remaining(op *operation.Operation) uint64 { return op.Total - min(op.Total, op.Progress.Done) }

// Run takes the lease of a Runnable operation and carries it out. The result is nil if it could not
// begin. Otherwise there is also an error unless it was completed and every message succeeded.
func (p *PlannedOperation) Run(ctx context.Context) (*OperationResult, error) {
	a := p.admin
	skipped := skippedRecords{progress: a.Progress}
	job := &operation.Job{Log: a.Deployment.Store, Limiter: rate.NewLimiter(rate.Inf, 1), Skipped: skipped.add, Progressed: a.Progress.OperationAdvanced}
	if p.Verb != operation.Purge {
		routes, err := p.assembleRoutes(ctx, p.prepareOutputs)
		if err != nil {
			return nil, err
		}
		job.Route = func(name string) *route.Route { return routes[name] }
	}
	lease, err := a.journal().Begin(ctx, p.Operation)
	if _, mismatch := errors.AsType[*operation.MismatchError](err); mismatch {
		return nil, UsageError{err}
	}
	if err != nil {
		return nil, err
	}
	a.warnIfStoreFull(ctx)
	op, began := lease.Operation(), time.Now()
	a.Progress.OperationStarted(op)
	job.Lease, job.Items = lease, p.items(&op)
	if p.rate > 0 {
		job.Limiter = rate.NewLimiter(rate.Limit(p.rate), int(min(1+p.rate/100, 1e6)))
	}
	err = job.Run(ctx)
	result := &OperationResult{Operation: lease.Operation(), Took: time.Since(began)}
	switch {
	case result.State == operation.Cancelled:
		err = fmt.Errorf("cancelled by %s", result.CancelledBy)
	case err != nil:
		err = fmt.Errorf("%w\nto resume: %s", err, p.resumeCommand())
	case result.Progress.Parked > 0:
		err = fmt.Errorf("%s failed: see router parked", display.Plural(result.Progress.Parked, "message"))
	}
	return result, errors.Join(err, skipped.err())
}

// assembleRoutes returns the operation's routes by name. It calls prepare for each, unless that is nil.
func (p *PlannedOperation) assembleRoutes(ctx context.Context, prepare func(context.Context, *route.Route) error) (map[string]*route.Route, error) {
	if err := p.admin.Deployment.LoadGuests(ctx); err != nil {
		return nil, err
	}
	routes := map[string]*route.Route{}
	for _, name := range p.Routes {
		conf, err := p.admin.findMessageRoute(name)
		if err != nil {
			return nil, Usagef("%w, but messages of that route are selected: choose others with --route, or put it back", err)
		}
		r := operation.SingleAttempt(p.admin.Deployment.Route(conf).Route)
		r.Log = r.Log.With("op", p.ID)
		routes[name] = r
		if prepare != nil {
			if err := prepare(ctx, r); err != nil {
				return nil, err
			}
		}
	}
	return routes, nil
}

func (p *PlannedOperation) prepareOutputs(ctx context.Context, r *route.Route) error {
	for _, out := range r.Outputs {
		if err := out.Prepare(ctx); err != nil {
			return cmp.Or(p.admin.Deployment.FileErrors(err), fmt.Errorf("route %q cannot deliver, so nothing was sent: %w", r.Rules.Name, err))
		}
	}
	return nil
}

func (p *PlannedOperation) resumeCommand() string {
	command := arguments{"router", string(p.Verb)}
	switch p.Verb {
	case operation.Purge:
		command = arguments{"router", "parked", "purge"}
	case operation.Replay:
		command = append(command, p.Routes[0])
	}
	command.add("--op", p.ID)
	if p.rate > 0 {
		command.add("--rate", strconv.FormatFloat(p.rate, 'f', -1, 64))
	}
	if path := p.admin.Deployment.Plan.Path; path != DefaultRoutesFile {
		command.add("-c", path)
	}
	return command.String()
}
