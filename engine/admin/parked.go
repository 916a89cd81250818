package admin

import (
	"context"
	"errors"
	"fmt"

	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

func notParked(id uint64) error {
	return fmt.Errorf("no message is parked with id %d: see router parked list", id)
}

// ParkedRecord returns one parked message, whole.
func (a *Admin) ParkedRecord(ctx context.Context, id uint64) (*parking.Record, error) {
	record, err := a.Deployment.Parked.Get(ctx, id)
	if errors.Is(err, store.ErrNotFound) || id == 0 {
		return nil, notParked(id)
	}
	return record, err
}

// CountParked counts the selected messages by route and reason.
func (a *Admin) CountParked(ctx context.Context, s Selectors) ([]store.Group, error) {
	selection, err := a.selection(ctx, s)
	if err != nil {
		return nil, err
	}
	groups, _, err := a.Deployment.Parked.Groups(ctx, selection, 0)
	return groups, err
}

// EachParked calls fn for the selected records, oldest first. It stops after limit of them, unless that is 0, and reports whether there are more.
func (a *Admin) EachParked(ctx context.Context, s Selectors, mode parking.ReadMode, limit uint64, fn func(*parking.Record) error) (more bool, err error) {
	selection, err := a.selection(ctx, s)
	if err != nil {
		return false, err
	}
	skipped := skippedRecords{progress: a.Progress}
	var count uint64
	for record, err := range a.Deployment.Parked.Select(ctx, selection, mode) {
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
