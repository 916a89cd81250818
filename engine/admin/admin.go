// Package admin has all that an operator can ask of a deployment or do to it, as methods of [Admin].
// They return values and print nothing, so that a command line or a console can be a thin layer over them.
//
// It may import every package of engine/ but attempts and supervisor.
package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
	"wasmrouter/engine/operation"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
	"wasmrouter/internal/display"
)

// Admin serves one operator. It has no state of its own, so one can be made for each request.
type Admin struct {
	Deployment *deployment.Deployment
	Progress   Progress
}

// Progress is told what happens while a method of Admin runs.
type Progress interface {
	// Observer is told how far a scan of parked records has come, and how many an expression could not judge.
	parking.Observer
	// StoreFull says that the store has reached a limit, so that no message can be parked. The method goes on.
	StoreFull(limit string)
	// RecordSkipped says that a parked record cannot be read. The method goes on, and fails at its end.
	RecordSkipped(err error)
	// WaitingForLease says that another process has an operation's lease, and is watched for at most so long to see whether it is alive.
	WaitingForLease(op operation.Operation, most time.Duration)
	// OperationStarted says that this process has the lease, and OperationAdvanced follows each write to the journal.
	OperationStarted(op operation.Operation)
	OperationAdvanced(p operation.Progress)
}

func (a *Admin) findRoute(name string) (*config.Route, error) {
	var names []string
	for _, route := range a.Deployment.Plan.All() {
		if route.Rules.Name == name {
			return route, nil
		}
		names = append(names, route.Rules.Name)
	}
	return nil, UsageError{NotFoundError{fmt.Errorf("%s has no route %q%s", a.Deployment.Plan.Path, name, config.Suggest(name, names))}}
}

// findMessageRoute is findRoute for an operation, which a request cannot have.
func (a *Admin) findMessageRoute(name string) (*config.Route, error) {
	conf, err := a.findRoute(name)
	if err == nil && conf.Request != nil {
		return nil, Usagef("%q carries requests, which are never stored or sent again", name)
	}
	return conf, err
}

// RequireStore returns an error that says what to add, if the plan has no store. Only Check, CheckLive and RunCases work without one.
func RequireStore(plan *config.Plan) error {
	if plan.HasStore() {
		return nil
	}
	add := `a NATS broker with JetStream, such as [brokers.nats] with embedded = { dir = "data" }, and [store] with broker = "nats"`
	if i := slices.IndexFunc(plan.Brokers, func(b *config.Broker) bool { return b.Kind == config.NATS }); i >= 0 {
		add = fmt.Sprintf("[store] with broker = %q, which needs JetStream there", plan.Brokers[i].Name)
	}
	return Usagef("this command reaches the router through its store, and %s has only requests and no [store]\n"+
		"add %s, and restart the router\n"+
		"without a store, a replica shows its status at /status if the file has [http], and reloads on SIGHUP", plan.Path, add)
}

func (a *Admin) warnIfStoreFull(ctx context.Context) {
	if limit := a.Deployment.Store.Full(ctx); limit != "" {
		a.Progress.StoreFull(limit)
	}
}

// skippedRecords counts the parked records that could not be read.
type skippedRecords struct {
	progress Progress
	count    int
}

func isUnreadable(err error) bool {
	_, unreadable := errors.AsType[*store.UnreadableError](err)
	return unreadable
}

func (s *skippedRecords) add(err error) {
	s.count++
	s.progress.RecordSkipped(err)
}

func (s *skippedRecords) err() error {
	if s.count == 0 {
		return nil
	}
	return SkippedError{s.count}
}

// SkippedError ends a method that has done all its work but for some records that cannot be read.
type SkippedError struct{ Count int }

func (e SkippedError) Error() string {
	return display.Plural(e.Count, "record") + " could not be read, and stayed as before"
}
