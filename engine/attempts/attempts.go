// Package attempts keeps, in the store, the progress of messages that wait at their source for a retry.
//
// It may import message, broker and store.
package attempts

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
)

// Store has one route's entries. It implements route.AttemptStore.
type Store struct {
	Notes store.Notes
	Route string
}

type ledgerEntry struct {
	Version   int      `json:"version"`
	Identity  string   `json:"identity"`
	Attempts  int      `json:"attempts"`
	Confirmed []string `json:"confirmed,omitempty"`
}

func ledgerKey(route string, key message.Identity) string {
	return route + "." + hex.EncodeToString(key[:])
}

// Load implements route.AttemptStore.
func (l Store) Load(ctx context.Context, d *broker.Delivery) (broker.Progress, error) {
	data, _, err := l.Notes.Read(ctx, ledgerKey(l.Route, d.ProgressKey))
	if errors.Is(err, store.ErrNotFound) {
		return broker.Progress{}, nil
	}
	if err != nil {
		return broker.Progress{}, err
	}
	entry, err := store.DecodeVersioned[ledgerEntry]("its attempt counter", data)
	if err == nil && entry.Attempts < 1 {
		err = fmt.Errorf("its attempt counter is damaged: it reads %d", entry.Attempts)
	}
	if err != nil {
		return broker.Progress{}, message.NewFailure(message.Malformed, err.Error())
	}
	progress := broker.Progress{Attempts: entry.Attempts}
	// Identical messages with no id share a key. One's confirms are not another's.
	if entry.Identity == hex.EncodeToString(d.Identity[:]) {
		progress.Confirmed = entry.Confirmed
	}
	return progress, nil
}

// writable returns ErrNotFound if there is no entry, and a *NewerError for one
// that must be left alone. A damaged one may be replaced.
func (l Store) writable(ctx context.Context, key string) (revision uint64, err error) {
	data, revision, err := l.Notes.Read(ctx, key)
	if err != nil {
		return 0, err
	}
	if _, err := store.DecodeVersioned[ledgerEntry]("its attempt counter", data); store.IsNewer(err) {
		return 0, err
	}
	return revision, nil
}

// IsNewerAttempts reports whether a later release wrote an entry of the ledger, which must then be left alone.
func IsNewerAttempts(data []byte) bool {
	_, err := store.DecodeVersioned[ledgerEntry]("its attempt counter", data)
	return store.IsNewer(err)
}

// Schedule implements route.AttemptStore.
func (l Store) Schedule(ctx context.Context, d *broker.Delivery, p broker.Progress, _ time.Duration) broker.Evidence {
	key := ledgerKey(l.Route, d.ProgressKey)
	if _, err := l.writable(ctx, key); store.IsNewer(err) {
		return broker.Unsent(broker.Unfit, err.Error())
	} else if err != nil && !errors.Is(err, store.ErrNotFound) {
		return broker.Unavailable(err)
	}
	data, err := json.Marshal(ledgerEntry{store.FormatVersion, hex.EncodeToString(d.Identity[:]), p.Attempts, p.Confirmed})
	if err != nil {
		return broker.Unavailable(err)
	}
	return l.Notes.Write(ctx, key, data)
}

// Forget implements route.AttemptStore.
func (l Store) Forget(ctx context.Context, key message.Identity) error {
	revision, err := l.writable(ctx, ledgerKey(l.Route, key))
	if errors.Is(err, store.ErrNotFound) || store.IsNewer(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return l.Notes.Erase(ctx, revision)
}
