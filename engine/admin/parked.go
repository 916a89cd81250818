package admin

import (
	"context"
	"errors"
	"fmt"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

func notParked(id uint64) error {
	return NotFoundError{fmt.Errorf("no message is parked with id %d: see router parked list", id)}
}

// ParkedRecord returns one parked message, whole.
func (a *Admin) ParkedRecord(ctx context.Context, id uint64) (*parking.Record, error) {
	record, err := a.Deployment.Parked.Get(ctx, id)
	if errors.Is(err, store.ErrNotFound) || id == 0 {
		return nil, notParked(id)
	}
	return record, err
}

// CountParked counts the selected messages by route and reason, with at most limit causes for each. See [parking.Store.Causes].
func (a *Admin) CountParked(ctx context.Context, s Selectors, accuracy parking.Accuracy, limit int) ([]parking.CauseGroup, error) {
	selection, err := a.selection(ctx, s)
	if err != nil {
		return nil, err
	}
	return a.Deployment.Parked.Causes(ctx, selection, accuracy, limit)
}

// CountParkedBy counts the selected messages by the value of an expression, and returns at most limit values.
func (a *Admin) CountParkedBy(ctx context.Context, s Selectors, by string, limit int) (parking.ValueCounts, error) {
	if _, err := expr.CompileParked(by); err != nil {
		return parking.ValueCounts{}, Usagef("--by: %w", err)
	}
	selection, err := a.selection(ctx, s)
	if err != nil {
		return parking.ValueCounts{}, err
	}
	return a.Deployment.Parked.CountBy(ctx, selection, by, limit)
}

// EachParked calls fn for the selected records, oldest first. It stops after limit of them, unless that is 0, and reports whether there are more.
func (a *Admin) EachParked(ctx context.Context, s Selectors, mode parking.ReadMode, limit uint64, fn func(*parking.Record) error) (more bool, err error) {
	selection, err := a.selection(ctx, s)
	if err != nil {
		return false, err
	}
	skipped := skippedRecords{progress: a.Progress}
	var count uint64
	for record, err := range a.Deployment.Parked.List(ctx, selection, mode) {
		switch {
		case isUnreadable(err):
			skipped.add(err)
			continue
		case err != nil:
			return false, err
		case limit > 0 && count == limit:
			return true, skipped.err()
		}
		count++
		if err := fn(record); err != nil {
			return false, err
		}
	}
	return false, skipped.err()
}
