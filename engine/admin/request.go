package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"wasmrouter/engine/operation"
	"wasmrouter/engine/parking"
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
}

// NewOperationID returns a name that no other operation has.
func NewOperationID(verb operation.Verb) string {
	return string(verb) + "-" + strings.ToLower(rand.Text()[:8])
}

func (a *Admin) planRequest(ctx context.Context, r Request) (*PlannedOperation, error) {
	edits := r.Changes.repair()
	switch {
	case r.Verb != operation.Edit && r.Body != nil:
		return nil, Usagef("only an edit takes a body")
	case r.Verb == "":
		return a.planResume(ctx, r.Options)
	case r.Selectors.Flags() == "":
		return nil, Usagef("say which messages to %s: give a selector, or all", r.Verb)
	case r.Verb == operation.Redrive:
		return a.PlanRedrive(ctx, r.Selectors, r.Changes, r.Options)
	case r.Verb == operation.Purge && edits.IsZero():
		return a.PlanPurge(ctx, r.Selectors, r.Options)
	case r.Verb == operation.Purge:
		return nil, Usagef("a purge sends nothing, so it takes no edits, output or other route")
	case r.Verb != operation.Edit:
		return nil, Usagef("there is no operation %q on parked messages: use redrive, purge or edit", r.Verb)
	case len(r.Selectors.IDs) != 1 || r.Selectors.Flags() != (Selectors{IDs: r.Selectors.IDs}).Flags() || edits.Edits():
		return nil, Usagef("an edit takes one id and a body, and no other selector or edit")
	}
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
	Routes []string `json:"routes"`
	// Selectors pick no message that was not counted in Total, however much later they are used.
	Selectors Selectors `json:"-"`
	// Examples are the oldest few.
	Examples []parking.Summary `json:"examples"`
	// Groups say where the first Tried messages would go. A purge has none.
	Tried  int                `json:"tried"`
	Groups []*PredictionGroup `json:"groups"`
}

// Preview changes nothing.
func (s *Service) Preview(ctx context.Context, r Request, progress Progress) (preview *Preview, err error) {
	r.Options.ID = ""
	err = s.withOwnAdmin(progress, func(a *Admin) error {
		p, err := a.planRequest(ctx, r)
		if err != nil {
			return err
		}
		preview = &Preview{Total: p.Total, Routes: p.Routes, Selectors: r.Selectors.fixedAt(&p.Selection)}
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
