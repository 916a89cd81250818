package admin

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"wasmrouter/engine/operation"
	"wasmrouter/engine/store"
)

var operationID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

func checkOperationID(id string) error {
	if !operationID.MatchString(id) {
		return Usagef("%q cannot name an operation: use up to 64 ASCII letters, digits, - and _", id)
	}
	return nil
}

func (a *Admin) journal() *operation.Journal {
	var once sync.Once
	return &operation.Journal{
		Bucket: a.Deployment.Store.Bucket(store.JournalBucket), Clock: operation.Clock{Now: time.Now, After: time.After}, Who: a.Deployment.Identity,
		Waiting: func(op operation.Operation, most time.Duration) {
			once.Do(func() { a.Progress.WaitingForLease(op, most) })
		},
	}
}

// Operations returns the redrives, replays and purges that can be read, oldest first, and the errors of the rest.
func (a *Admin) Operations(ctx context.Context) ([]operation.Operation, error) {
	return a.journal().List(ctx)
}

// Operation returns one operation of the journal.
func (a *Admin) Operation(ctx context.Context, id string) (operation.Operation, error) {
	return withOperation(ctx, id, a.journal().Get)
}

// CancelOperation ends an operation for good. If a live process runs it, it waits for that process to stop.
func (a *Admin) CancelOperation(ctx context.Context, id string) (operation.Operation, error) {
	return withOperation(ctx, id, a.journal().Cancel)
}

// withOperation calls a method of the journal, and explains an id that names no operation.
func withOperation(ctx context.Context, id string, method func(context.Context, string) (operation.Operation, error)) (operation.Operation, error) {
	if err := checkOperationID(id); err != nil {
		return operation.Operation{}, err
	}
	op, err := method(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		err = UsageError{NotFoundError{fmt.Errorf("there is no operation %s: see router ops", id)}}
	}
	return op, err
}
