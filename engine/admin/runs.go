package admin

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"wasmrouter/engine/operation"
	"wasmrouter/internal/wait"
)

const (
	// maxRunning bounds the operations that a Service runs at once, and maxRuns those that it remembers.
	maxRunning = 8
	maxRuns    = 64
	// startWait is how long Start waits to see whether an operation can begin.
	startWait = 2 * time.Second
)

// ErrBusy says that a Service already runs as many operations as it may.
var ErrBusy = errors.New("too many operations are running here: wait until one has ended")

// Phase is where an operation stands, as far as a Service can tell.
type Phase string

// The phases. The last three are the journal's states of the same names.
const (
	// Preparing means that the service is selecting the messages, or waits for the lease.
	Preparing Phase = "preparing"
	// NotStarted means that the service could not begin it, so that the journal does not have it.
	NotStarted Phase = "not started"
	Running    Phase = "running"
	// Silent means that its process has not renewed the lease, and has probably died.
	Silent      Phase = "silent"
	Interrupted Phase = Phase(operation.Interrupted)
	Completed   Phase = Phase(operation.Completed)
	Cancelled   Phase = Phase(operation.Cancelled)
)

// PhaseOf is the phase of an operation by the journal alone.
func PhaseOf(op *operation.Operation) Phase {
	switch {
	case op.State != operation.Started:
		return Phase(op.State)
	case time.Since(op.UpdatedAt) > operation.LeaseTime:
		return Silent
	}
	return Running
}

// OperationView is an operation's entry in the journal, with what a Service knows from running it.
type OperationView struct {
	ID    string `json:"id"`
	Phase Phase  `json:"phase"`
	// Entry is nil until it has begun.
	Entry    *operation.Operation `json:"entry,omitempty"`
	Activity ActivityState        `json:"activity,omitzero"`
	// Error is why the service's last run of it did not wholly succeed.
	Error string `json:"error,omitempty"`
}

// CanCancel is false once it has ended for good.
func (v *OperationView) CanCancel() bool {
	return v.Phase != NotStarted && v.Phase != Completed && v.Phase != Cancelled
}

// CanResume is false for an edit, whose body the journal does not keep.
func (v *OperationView) CanResume() bool {
	return (v.Phase == Interrupted || v.Phase == Silent) && v.Entry.Verb != operation.Edit
}

// run is one attempt of a Service at an operation.
type run struct {
	request  Request
	activity Activity
	cancel   context.CancelFunc
	// began is closed when it has the lease. err may be read once ended is closed.
	began, ended chan struct{}
	err          error
}

func (r *run) hasEnded() bool { return wait.IsClosed(r.ended) }

// runs has the latest run of each operation, oldest first.
type runs struct {
	mu  sync.Mutex
	all []*run
}

// find returns nil if there is none.
func (rs *runs) find(id string) *run {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if i := rs.index(id); i >= 0 {
		return rs.all[i]
	}
	return nil
}

func (rs *runs) index(id string) int {
	return slices.IndexFunc(rs.all, func(r *run) bool { return r.request.Options.ID == id })
}

// add returns next if it is to be run, or else the earlier run that serves its request.
func (rs *runs) add(next *run) (*run, error) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	id, isResume := next.request.Options.ID, next.request.Verb == ""
	if i := rs.index(id); i >= 0 {
		switch earlier := rs.all[i]; {
		case earlier.hasEnded() && (isResume || !wait.IsClosed(earlier.began)):
			rs.all = slices.Delete(rs.all, i, i+1)
		case isResume || reflect.DeepEqual(earlier.request, next.request):
			return earlier, nil
		default:
			return nil, Usagef("operation %s was started with other arguments", id)
		}
	}
	if running := slices.DeleteFunc(slices.Clone(rs.all), (*run).hasEnded); len(running) >= maxRunning {
		return nil, ErrBusy
	}
	if len(rs.all) == maxRuns {
		oldest := slices.IndexFunc(rs.all, (*run).hasEnded)
		rs.all = slices.Delete(rs.all, oldest, oldest+1)
	}
	rs.all = append(rs.all, next)
	return next, nil
}

// Start runs an operation in the background, and returns its id. The same request with the same Options.ID starts only one, however often
// it comes. Start fails if the operation soon turns out to be unable to begin. Operation tells of any later failure.
func (s *Service) Start(ctx context.Context, request Request) (id string, err error) {
	if err := request.check(); err != nil {
		return "", err
	}
	if request.Options.ID == "" {
		request.Options.ID = NewOperationID(request.Verb)
	}
	id = request.Options.ID
	if err := checkOperationID(id); err != nil {
		return "", err
	}
	running, cancel := context.WithCancel(s.ctx)
	next := &run{request: request, cancel: cancel, began: make(chan struct{}), ended: make(chan struct{})}
	next.activity.started = func() { close(next.began) }
	r, err := s.runs.add(next)
	if r == next {
		s.goroutines.Go(func() { s.carryOut(running, r) })
	} else {
		cancel()
	}
	if err != nil {
		return "", err
	}
	select {
	case <-r.began:
	case <-r.ended:
	case <-time.After(startWait):
	case <-ctx.Done():
	}
	if r.hasEnded() && !wait.IsClosed(r.began) {
		return id, r.err
	}
	return id, nil
}

func (s *Service) carryOut(ctx context.Context, r *run) {
	defer close(r.ended)
	defer r.cancel()
	defer s.counts.forget()
	defer s.causes.forget()
	r.err = s.withOwnAdmin(&r.activity, func(a *Admin) error {
		p, err := a.planRequest(ctx, r.request)
		switch {
		case err != nil:
		case p.Runnable():
			_, err = p.Run(ctx)
		case p.State != operation.Completed:
			err = Usagef("no parked message matches, so there is nothing to %s", p.Verb)
		}
		return err
	})
	if ctx.Err() != nil && !wait.IsClosed(r.began) {
		r.err = errors.New("it was stopped before it began, and changed nothing")
	}
}

// Operation returns one that is in the journal, or that the service has been asked to start.
func (s *Service) Operation(ctx context.Context, id string) (*OperationView, error) {
	// The run is looked at first. The journal is then at least as far on.
	view, r := &OperationView{ID: id}, s.runs.find(id)
	switch {
	case r == nil:
	case r.hasEnded():
		view.Phase, view.Activity = NotStarted, r.activity.State()
		if r.err != nil {
			view.Error = r.err.Error()
		}
	case wait.IsClosed(r.began):
		view.Phase, view.Activity = Running, r.activity.State()
	default:
		view.Phase, view.Activity = Preparing, r.activity.State()
	}
	op, err := s.Admin(new(Activity)).Operation(ctx, id)
	if _, notFound := errors.AsType[NotFoundError](err); notFound && r != nil {
		return view, nil
	}
	if err != nil {
		return nil, err
	}
	view.Entry = &op
	if view.Phase != Preparing && view.Phase != Running {
		view.Phase = PhaseOf(&op)
	}
	return view, nil
}

// Cancel is Admin.CancelOperation, which also stops an operation that has yet to begin. One that has already ended is no error.
func (s *Service) Cancel(ctx context.Context, id string) error {
	r := s.runs.find(id)
	if r != nil && !wait.IsClosed(r.began) {
		r.cancel()
		select {
		case <-r.ended:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	_, err := s.Admin(new(Activity)).CancelOperation(ctx, id)
	_, notFound := errors.AsType[NotFoundError](err)
	if _, finished := errors.AsType[*operation.FinishedError](err); finished || notFound && r != nil {
		return nil
	}
	return err
}
