package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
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
	// FirstFailure is the first message that failed in this process, if one did.
	FirstFailure *operation.Result
}

// Remaining counts the messages of an operation that are not done yet.
func Remaining(op *operation.Operation) uint64 { return op.Total - min(op.Total, op.Progress.Done) }

// Run takes the lease of a Runnable operation and carries it out. The result is nil if it could not
// begin. Otherwise there is also an error unless it was completed and every message succeeded.
func (p *PlannedOperation) Run(ctx context.Context) (*OperationResult, error) {
	a := p.admin
	report, err := p.openReport()
	if err != nil {
		return nil, err
	}
	defer report.close()
	skipped := skippedRecords{progress: a.Progress}
	job := &operation.Job{
		Log: a.Deployment.Store, Limiter: rate.NewLimiter(rate.Inf, 1), Progressed: a.Progress.OperationAdvanced, Report: report.add,
		Skipped: func(err error) {
			skipped.add(err)
			report.addSkipped(err)
		},
	}
	if p.Verb != operation.Purge {
		routes, err := p.assembleRoutes(ctx, p.prepareOutputs)
		if err != nil {
			return nil, err
		}
		job.Route = func(name string) *route.Route { return routes[name] }
	}
	job.Lease, err = p.begin(ctx, report.path)
	if err != nil {
		return nil, err
	}
	a.warnIfStoreFull(ctx)
	op, began := job.Lease.Operation(), time.Now()
	a.Progress.OperationStarted(op)
	job.Items = p.items(&op)
	if limit := p.options.Rate; limit > 0 {
		job.Limiter = rate.NewLimiter(rate.Limit(limit), int(min(1+limit/100, 1e6)))
	}
	err = job.Run(ctx)
	result := &OperationResult{Operation: job.Lease.Operation(), Took: time.Since(began), FirstFailure: report.firstFailure}
	switch {
	case result.State == operation.Cancelled:
		err = fmt.Errorf("cancelled by %s", result.CancelledBy)
	case err != nil && p.Verb != operation.Edit:
		err = fmt.Errorf("%w\nto resume: %s", err, p.resumeCommand())
	case err == nil:
		err = cmp.Or(report.err, result.failuresError())
	}
	return result, errors.Join(err, skipped.err())
}

// begin takes the lease, and adds this request's note and report to the journal.
func (p *PlannedOperation) begin(ctx context.Context, reportPath string) (*operation.Lease, error) {
	request := p.Operation
	request.Note, request.Reports = p.options.Note, nil
	if reportPath != "" {
		request.Reports = []string{reportPath}
	}
	lease, err := p.admin.journal().Begin(ctx, request)
	if _, mismatch := errors.AsType[*operation.MismatchError](err); mismatch {
		return nil, UsageError{err}
	}
	return lease, err
}

// failuresError quotes a failure if the records do not have it, as they do not after a repair.
func (r *OperationResult) failuresError() error {
	failed, first := display.Plural(r.Progress.Parked, "message"), r.FirstFailure
	switch {
	case r.Progress.Parked == 0:
		return nil
	case r.Repair.IsZero() || first == nil:
		return fmt.Errorf("%s failed: see router parked", failed)
	}
	return fmt.Errorf("%s failed, and stayed parked without changes\nrecord %d failed as %s: %s", failed, first.ParkedAs, first.Reason, first.Detail)
}

// assembleRoutes returns, by the name of each of the operation's routes, the route that sends
// its messages. It calls prepare for each, unless that is nil.
func (p *PlannedOperation) assembleRoutes(ctx context.Context, prepare func(context.Context, *route.Route) error) (map[string]*route.Route, error) {
	if err := p.admin.Deployment.LoadGuests(ctx); err != nil {
		return nil, err
	}
	routes := map[string]*route.Route{}
	for _, name := range p.Routes {
		conf, err := p.admin.sendingRoute(name, p.Repair)
		if err != nil {
			return nil, err
		}
		r := p.Repair.Route(operation.SingleAttempt(p.admin.Deployment.Route(conf).Route))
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

// sendingRoute returns the route that sends the messages of the named one.
func (a *Admin) sendingRoute(name string, repair operation.Repair) (*config.Route, error) {
	conf, err := a.findMessageRoute(cmp.Or(repair.Through, name))
	switch {
	case err != nil && repair.Through != "":
		return nil, Usagef("--through: %w", err)
	case err != nil:
		return nil, Usagef("%w, but messages of that route are selected\n"+
			"if it was renamed, add --route %s --through NEW_NAME; otherwise choose others with --route, or put it back", err, broker.ShellWord(name))
	case repair.To != "" && conf.Rules.OutputIndex(repair.To) < 0:
		var names []string
		for _, out := range conf.Rules.Outputs {
			names = append(names, out.Name)
		}
		return nil, Usagef("--to: route %q has no output %q: it has %s", conf.Rules.Name, repair.To, strings.Join(names, ", "))
	}
	return conf, nil
}

// prepareOutputs leaves out those that the operation does not send to, which may well be down.
func (p *PlannedOperation) prepareOutputs(ctx context.Context, r *route.Route) error {
	for i, out := range r.Outputs {
		if p.Repair.To != "" && p.Repair.To != r.Rules.Outputs[i].Name {
			continue
		}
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
	if p.options.Rate > 0 {
		command.add("--rate", strconv.FormatFloat(p.options.Rate, 'f', -1, 64))
	}
	command.add("--report", p.options.Report)
	if path := p.admin.Deployment.Plan.Path; path != DefaultRoutesFile {
		command.add("-c", path)
	}
	return command.String()
}

// DescribeProgress says in a phrase what an operation has done.
func DescribeProgress(op *operation.Operation) string {
	p := op.Progress
	if op.Verb == operation.Purge {
		return fmt.Sprintf("%d of %d deleted", p.Done, op.Total)
	}
	text := fmt.Sprintf("%d of %d done: %d delivered, %d parked, %d dropped", p.Done, op.Total, p.Done-p.Parked-p.Dropped, p.Parked, p.Dropped)
	if p.Partial > 0 {
		text += fmt.Sprintf("; %d of the delivered stay parked for other outputs", p.Partial)
	}
	return text
}
