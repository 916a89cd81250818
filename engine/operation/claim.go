package operation

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"wasmrouter/engine/store"
)

// routeEntry names the last operation that claimed a route.
type routeEntry struct {
	Version   int    `json:"version"`
	Operation string `json:"operation"`
}

// claimRoutes makes the lease's operation the only live one on each of its routes.
// They are claimed in ascending order, so that of two competing operations one gets them all.
func (j *Journal) claimRoutes(ctx context.Context, lease *Lease) error {
	for _, route := range lease.Operation().Routes {
		err := store.ErrConflict
		for errors.Is(err, store.ErrConflict) {
			err = j.claimRoute(ctx, lease, route)
		}
		if err != nil {
			return err
		}
	}
	return lease.Record(ctx, Progress{})
}

func (j *Journal) claimRoute(ctx context.Context, lease *Lease, route string) error {
	key, id := "route."+hex.EncodeToString([]byte(route)), lease.Operation().ID
	data, revision, err := j.Bucket.Get(ctx, key)
	if err == nil {
		var last routeEntry
		last, err = store.DecodeVersioned[routeEntry](fmt.Sprintf("the journal's entry for route %q", route), data)
		if err == nil && last.Operation != id {
			err = j.fenceIfExpired(ctx, last.Operation, route, lease)
		}
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	// The entry is written even if it names this operation already. Another process may have
	// seen the operation as interrupted, and the new revision makes its claim fail.
	data, err = json.Marshal(routeEntry{store.FormatVersion, id})
	if err == nil {
		_, err = j.Bucket.Swap(ctx, key, data, revision)
	}
	return err
}

// fenceIfExpired makes sure that an operation is not live. It returns a *LeasedError if the owner still renews its lease.
func (j *Journal) fenceIfExpired(ctx context.Context, id, route string, own *Lease) error {
	e, err := j.read(ctx, id)
	if err != nil {
		return err
	}
	latest, err := j.watchLease(ctx, e, own)
	switch {
	case err != nil, latest.State != Started:
		return err
	case latest.revision != e.revision:
		return &LeasedError{Operation: latest.Operation, Route: route}
	}
	return j.fence(ctx, e)
}
