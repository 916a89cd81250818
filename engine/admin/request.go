package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"regexp"
	"strings"
	"time"

	"wasmrouter/engine/operation"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

const (
	// previewMessages is how many messages a preview takes through their routes, and previewExamples how many it lists.
	previewMessages = 100
	previewExamples = 3
)

// Request asks for an operation on parked messages, or with no Verb for the resume of the one that Options.ID names.
type Request struct {
	Verb      operation.Verb
	Selectors Selectors
	Changes   Changes
	Options   OperationOptions
	// Body is the new body in an edit, whose Selectors are one id. Indented means that it was made from EditableBody.Indented.
	Body     []byte
	Indented bool
	// StoreCreated is that of a Preview, or zero. The request is refused if the store has been recreated since, or the routes file names another.
	StoreCreated time.Time
}

// NewOperationID returns a name that no other operation has.
func NewOperationID(verb operation.Verb) string {
	return string(verb) + "-" + strings.ToLower(rand.Text()[:8])
}

// callOfNow also matches inside a string, which only refuses a purge that would have been safe.
var callOfNow = regexp.MustCompile(`\bnow\s*\(`)

// check finds the mistakes that can be found without the routes file and the store.
func (r Request) check() error {
	edits := r.Changes.repair()
	isOneID := len(r.Selectors.IDs) == 1 && r.Selectors.Flags() == (Selectors{IDs: r.Selectors.IDs}).Flags()
	switch {
	case r.Verb != operation.Edit && r.Body != nil:
		return Usagef("only an edit takes a body")
	case r.Verb == "":
		return nil
	case r.Verb != operation.Redrive && r.Verb != operation.Purge && r.Verb != operation.Edit:
		return Usagef("there is no operation %q on parked messages: use redrive, purge or edit", r.Verb)
	case r.Selectors.Flags() == "":
		return Usagef("say which messages to %s: give a selector, or all", r.Verb)
	case r.Verb == operation.Purge && !edits.IsZero():
		return Usagef("a purge sends nothing, so it takes no edits, output or other route")
	case r.Verb == operation.Purge && callOfNow.MatchString(r.Selectors.Where):
		return Usagef(`with now() in its expression, a discard would take more messages than it counted as time passes: ` +
			`write the time, as in date("2026-01-31T14:00:00Z"), or use since and until`)
	case r.Verb == operation.Edit && (!isOneID || edits.Edits()):
		return Usagef("an edit takes one id and a body, and no other selector or edit")
	}
	return nil
}

// planRequest takes a request that has passed its check.
func (a *Admin) planRequest(ctx context.Context, r Request) (p *PlannedOperation, err error) {
	switch r.Verb {
	case operation.Redrive:
		p, err = a.PlanRedrive(ctx, r.Selectors, r.Changes, r.Options)
	case operation.Purge:
		p, err = a.PlanPurge(ctx, r.Selectors, r.Options)
	case operation.Edit:
		p, err = a.planEditRequest(ctx, r)
	default:
		return a.planResume(ctx, r.Options)
	}
	if err == nil && !r.StoreCreated.IsZero() && !p.Selection.Span.SameStream(store.Span{Created: r.StoreCreated}) {
		return nil, Usagef("the store is not the one in which these messages were counted, and its ids mean other messages: select them again")
	}
	return p, err
}

func (a *Admin) planEditRequest(ctx context.Context, r Request) (*PlannedOperation, error) {
	id, body := r.Selectors.IDs[0], r.Body
	if r.Indented {
		original, err := a.editableBody(ctx, id, r.Changes.Way)
		if err != nil {
			return nil, err
		}
		body = original.unindent(body)
	}
	p, err := a.PlanEdit(ctx, id, body, r.Changes.Way, r.Options)
	if errors.Is(err, ErrBodyUnchanged) || errors.Is(err, ErrBodyEmpty) {
		err = UsageError{err}
	}
	return p, err
}

func (a *Admin) planResume(ctx context.Context, options OperationOptions) (*PlannedOperation, error) {
	op, err := a.Operation(ctx, options.ID)
	switch {
	case err != nil:
		return nil, err
	case op.Verb == operation.Redrive:
		return a.PlanRedrive(ctx, Selectors{}, Changes{}, options)
	case op.Verb == operation.Purge:
		return a.PlanPurge(ctx, Selectors{}, options)
	case op.Verb == operation.Replay && len(op.Routes) == 1:
		return a.PlanReplay(ctx, ReplaySelectors{Route: op.Routes[0]}, options)
	}
	return nil, Usagef("operation %s cannot be resumed, because the journal does not keep the body of an edit: edit the message again", op.ID)
}

// Preview is what a Request would do.
type Preview struct {
	Total  uint64   `json:"total"`
	Routes []string `json:"routes,omitempty"`
	// Selectors pick no message that was not counted in Total, however much later they are used.
	Selectors Selectors `json:"-"`
	// StoreCreated tells the store in which they were counted from any other. It is zero if that has yet to be created.
	StoreCreated time.Time `json:"store_created,omitzero"`
	// Examples are the oldest few.
	Examples []parking.Summary `json:"examples,omitempty"`
	// Groups say where the first Tried messages would go. A purge has none.
	Tried  int                `json:"tried"`
	Groups []*PredictionGroup `json:"groups,omitempty"`
}

// Preview changes nothing.
func (s *Service) Preview(ctx context.Context, r Request, progress Progress) (preview *Preview, err error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	r.Options.ID = ""
	err = s.withOwnAdmin(progress, func(a *Admin) error {
		p, err := a.planRequest(ctx, r)
		if err != nil {
			return err
		}
		preview = &Preview{Total: p.Total, Routes: p.Routes, Selectors: r.Selectors.fixedAt(&p.Selection), StoreCreated: p.Selection.Span.Created.UTC()}
		if !p.Runnable() {
			return nil
		}
		preview.Examples, err = p.examples(ctx)
		if err != nil || p.Verb == operation.Purge {
			return err
		}
		result, err := p.dryRun(ctx, previewMessages, func(Prediction) error {
			preview.Tried++
			return nil
		})
		if result == nil {
			return err
		}
		preview.Groups = result.Groups // progress has been told of any unreadable record
		return nil
	})
	return preview, err
}

func (p *PlannedOperation) examples(ctx context.Context) (all []parking.Summary, err error) {
	for record, err := range p.admin.Deployment.Parked.Select(ctx, p.Selection, parking.SummaryOnly) {
		if isUnreadable(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		all = append(all, record.Summary)
		if uint64(len(all)) == min(p.Total, previewExamples) {
			break
		}
	}
	return all, nil
}
