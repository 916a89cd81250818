package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/operation"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

// OperationOptions are common to redrives, replays and purges. Each may be zero.
type OperationOptions struct {
	// ID names the operation. If the journal has one of that name, it is resumed.
	ID string
	// Limit selects only the oldest so many messages.
	Limit uint64
	// Rate is the most messages in a second.
	Rate float64
	// Note says why, for the journal.
	Note string
	// Report is a file that gets a line for each message.
	Report string
}

// maxNote bounds a note in bytes, since an operation's entry is written whole at each step.
const maxNote = 2048

func (o OperationOptions) check() error {
	switch {
	case o.Rate < 0 || math.IsNaN(o.Rate):
		return InvalidInput("rate", " is messages a second, above zero")
	case len(o.Note) > maxNote:
		return InvalidInput("note", " has %d bytes, and the journal keeps at most %d", len(o.Note), maxNote)
	}
	return nil
}

// ReplaySelectors pick messages of a route's source stream.
type ReplaySelectors struct {
	Route string
	// FromSequence and ToSequence are inclusive, and 0 is no bound.
	FromSequence, ToSequence uint64
	Filter
}

// PlannedOperation is a redrive, replay or purge whose messages have been selected. Nothing has been changed yet.
type PlannedOperation struct {
	operation.Operation

	admin   *Admin
	options OperationOptions
	// edit is nil unless the messages are edited.
	edit broker.EditFunc
	// items takes the operation as the journal has it once it has begun, which may be further on.
	items func(*operation.Operation) operation.Items
}

// Runnable is false if no message matches, or if the operation was completed before. Neither
// is an error, so that a request that is repeated after its success succeeds too.
func (p *PlannedOperation) Runnable() bool { return p.State != operation.Completed && p.Total > 0 }

// PlanRedrive selects parked messages to send through their routes again.
func (a *Admin) PlanRedrive(ctx context.Context, s Selectors, changes Changes, options OperationOptions) (*PlannedOperation, error) {
	if _, err := a.compileChanges(changes); err != nil {
		return nil, err // before the selection, which can take long
	}
	p, err := a.planParked(ctx, operation.Redrive, s, changes.repair(), options)
	if err != nil || !p.Runnable() {
		return p, err
	}
	return p, p.loadEdits(ctx)
}

// PlanPurge selects parked messages to delete.
func (a *Admin) PlanPurge(ctx context.Context, s Selectors, options OperationOptions) (*PlannedOperation, error) {
	return a.planParked(ctx, operation.Purge, s, operation.Repair{}, options)
}

func (a *Admin) planParked(ctx context.Context, verb operation.Verb, s Selectors, repair operation.Repair, options OperationOptions) (*PlannedOperation, error) {
	const choices = "--route NAME, --reason REASON, --cause ID, --id ID, --message-id ID, --after ID, --up-to ID, --since TIME, --until TIME, --where EXPR or --all"
	p, err := a.plan(ctx, verb, options, s.arguments(), repair, choices, func(op *operation.Operation) error {
		return a.selectParked(ctx, op, s, options.Limit)
	})
	if err != nil || !p.Runnable() {
		return p, err
	}
	_, current, err := a.Deployment.Store.Count(ctx, store.Kind{Route: p.Routes[0]})
	if err == nil && !current.SameStream(*p.Selection.Span) {
		err = Usagef("the store has been recreated since operation %s began, and its ids mean other messages: start another", p.ID)
	}
	mode := parking.Whole
	if verb == operation.Purge {
		mode = parking.SummaryOnly
	}
	p.items = func(op *operation.Operation) operation.Items {
		return op.Repair.Items(operation.ParkedItems(a.Deployment.Parked, op.Selection, mode), p.edit)
	}
	return p, err
}

func (a *Admin) selectParked(ctx context.Context, op *operation.Operation, s Selectors, limit uint64) error {
	selection, err := a.selection(ctx, s)
	if err != nil {
		return err
	}
	if selection.Where != "" {
		selection.Now = time.Now().UTC()
	}
	groups, span, err := a.Deployment.Parked.Groups(ctx, selection, limit)
	op.Selection = selection
	op.Selection.Span = &span
	for _, group := range groups {
		op.Total += group.Count
		if !slices.Contains(op.Routes, group.Route) {
			op.Routes = append(op.Routes, group.Route)
		}
	}
	return err
}

// PlanReplay selects messages of a route's source stream to send through the route again.
func (a *Admin) PlanReplay(ctx context.Context, s ReplaySelectors, options OperationOptions) (*PlannedOperation, error) {
	conf, err := a.findMessageRoute(s.Route)
	if err != nil {
		return nil, err
	}
	source := a.Deployment.Source(conf)
	if store.ArchiveOf(source, nil) == nil {
		return nil, Usagef("route %q reads a queue or dead letters, which cannot be replayed: for parked messages use router redrive --route %s", s.Route, s.Route)
	}
	const choices = "--from-seq N, --to-seq N, --since TIME, --until TIME, --where EXPR or --all"
	p, err := a.plan(ctx, operation.Replay, options, s.arguments(), operation.Repair{}, choices, func(op *operation.Operation) error {
		return a.selectReplay(ctx, op, source, s, options.Limit)
	})
	if err != nil || !p.Runnable() {
		return p, err
	}
	if p.Routes[0] != s.Route {
		return nil, UsageError{&operation.MismatchError{Operation: p.Operation}}
	}
	where, err := compileWhere(p.Selection.Where, func(*message.Message, error) {}) // selectReplay has told of the failures
	p.items = func(op *operation.Operation) operation.Items {
		return operation.ReplayItems(store.ArchiveOf(source, where), op)
	}
	return p, err
}

// arguments is empty if nothing is selected.
func (s ReplaySelectors) arguments() arguments {
	var a arguments
	a.addNumber("--from-seq", s.FromSequence)
	a.addNumber("--to-seq", s.ToSequence)
	a = append(a, Selectors{Filter: Filter{Since: s.Since, Until: s.Until, Where: s.Where, All: s.All && len(a) == 0}}.arguments()...)
	if len(a) == 0 {
		return nil
	}
	return append(arguments{s.Route}, a...)
}

func (a *Admin) selectReplay(ctx context.Context, op *operation.Operation, source broker.Source, s ReplaySelectors, limit uint64) error {
	since, until, err := s.period()
	if err != nil {
		return err
	}
	span := store.Span{After: max(s.FromSequence, 1) - 1, Through: cmp.Or(s.ToSequence, math.MaxUint64)}
	if span.After >= span.Through {
		return Usagef("--from-seq is after --to-seq, so nothing could be selected")
	}
	var notJudged uint64
	var firstNotJudged error
	where, err := compileWhere(s.Where, func(m *message.Message, err error) {
		if notJudged == 0 {
			firstNotJudged = fmt.Errorf("--where fails on message %q: %w", m.ID, err)
		}
		notJudged++
	})
	if err != nil {
		return err
	}
	span, op.Total, err = store.ArchiveOf(source, where).Locate(ctx, span, since, until, limit)
	op.Selection.Span, op.Selection.Where, op.Routes = &span, s.Where, []string{s.Route}
	if err == nil && notJudged > 0 {
		a.Progress.RecordsNotJudged(notJudged, firstNotJudged)
	}
	return err
}

// plan takes the operation from the journal if options.ID names one. Otherwise it makes a new one,
// and has selectMessages fill in its selection. choices lists the selectors, for when none was given.
func (a *Admin) plan(ctx context.Context, verb operation.Verb, options OperationOptions, selectors arguments, repair operation.Repair, choices string,
	selectMessages func(*operation.Operation) error,
) (*PlannedOperation, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	args := slices.Clone(selectors)
	args.addNumber("--limit", options.Limit)
	args = append(args, repairArguments(repair)...)
	p := &PlannedOperation{admin: a, options: options}
	if options.ID != "" {
		op, err := a.resumable(ctx, options.ID, verb, args)
		if !errors.Is(err, store.ErrNotFound) {
			p.Operation = op
			return p, err
		}
		if len(selectors) == 0 {
			return nil, Usagef("there is no operation %s to resume (see router ops); to start it, add %s", options.ID, choices)
		}
	}
	if len(selectors) == 0 {
		return nil, Usagef("say which messages to %s: %s", verb, choices)
	}
	p.Operation = operation.Operation{ID: cmp.Or(options.ID, NewOperationID(verb)), Verb: verb, Arguments: args.String(), Repair: repair}
	return p, selectMessages(&p.Operation)
}

// resumable returns the journal's operation with that id if the request agrees with it, or store.ErrNotFound.
func (a *Admin) resumable(ctx context.Context, id string, verb operation.Verb, args arguments) (operation.Operation, error) {
	if err := checkOperationID(id); err != nil {
		return operation.Operation{}, err
	}
	op, err := a.journal().Get(ctx, id)
	switch {
	case err != nil:
	case op.Verb != verb || len(args) > 0 && args.String() != op.Arguments:
		err = UsageError{&operation.MismatchError{Operation: op}}
	case op.State == operation.Cancelled:
		err = &operation.FinishedError{Operation: op}
	case len(op.Routes) == 0 || op.Selection.Span == nil:
		err = fmt.Errorf("operation %s is damaged: it has no selection", id)
	}
	return op, err
}
