package parking

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"wasmrouter/engine"
)

// Notes is the storage for the ledger: the latest value of each key, for a long time.
type Notes interface {
	Write(ctx context.Context, key string, value []byte) engine.Evidence
	// Read returns ErrNotFound for a key with no value.
	Read(ctx context.Context, key string) (value []byte, revision uint64, err error)
	// Erase deletes the value that has that revision. One that is already gone or replaced is no error.
	Erase(ctx context.Context, revision uint64) error
}

// Ledger implements engine.Ledger.
type Ledger struct{ Notes Notes }

type ledgerEntry struct {
	Version   int      `json:"version"`
	Identity  string   `json:"identity"`
	Attempts  int      `json:"attempts"`
	Confirmed []string `json:"confirmed,omitempty"`
}

func ledgerKey(route string, key engine.Identity) string {
	return route + "." + hex.EncodeToString(key[:])
}

// Load implements engine.Ledger.
func (l Ledger) Load(ctx context.Context, route string, d *engine.Delivery) (engine.Progress, error) {
	data, _, err := l.Notes.Read(ctx, ledgerKey(route, d.LedgerKey))
	if errors.Is(err, ErrNotFound) {
		return engine.Progress{}, nil
	}
	if err != nil {
		return engine.Progress{}, err
	}
	entry, err := DecodeVersioned[ledgerEntry]("its attempt counter", data)
	if err == nil && entry.Attempts < 1 {
		err = fmt.Errorf("its attempt counter is damaged: it reads %d", entry.Attempts)
	}
	if err != nil {
		return engine.Progress{}, engine.Fail(engine.Malformed, err.Error())
	}
	progress := engine.Progress{Attempts: entry.Attempts}
	// Identical messages with no id share a key. One's confirms are not another's.
	if entry.Identity == hex.EncodeToString(d.Identity[:]) {
		progress.Confirmed = entry.Confirmed
	}
	return progress, nil
}

// writable returns ErrNotFound if there is no entry, and a *NewerError for one
// that must be left alone. A damaged one may be replaced.
func (l Ledger) writable(ctx context.Context, key string) (revision uint64, err error) {
	data, revision, err := l.Notes.Read(ctx, key)
	if err != nil {
		return 0, err
	}
	if _, err := DecodeVersioned[ledgerEntry]("its attempt counter", data); isNewer(err) {
		return 0, err
	}
	return revision, nil
}

// IsNewerAttempts reports whether a later release wrote an entry of the ledger, which must then be left alone.
func IsNewerAttempts(data []byte) bool {
	_, err := DecodeVersioned[ledgerEntry]("its attempt counter", data)
	return isNewer(err)
}

// Save implements engine.Ledger.
func (l Ledger) Save(ctx context.Context, route string, d *engine.Delivery, p engine.Progress) engine.Evidence {
	key := ledgerKey(route, d.LedgerKey)
	if _, err := l.writable(ctx, key); isNewer(err) {
		return engine.Unsent(engine.Unfit, err.Error())
	} else if err != nil && !errors.Is(err, ErrNotFound) {
		return engine.Unavailable(err)
	}
	data, err := json.Marshal(ledgerEntry{formatVersion, hex.EncodeToString(d.Identity[:]), p.Attempts, p.Confirmed})
	if err != nil {
		return engine.Unavailable(err)
	}
	return l.Notes.Write(ctx, key, data)
}

// Forget implements engine.Ledger.
func (l Ledger) Forget(ctx context.Context, route string, key engine.Identity) error {
	revision, err := l.writable(ctx, ledgerKey(route, key))
	if errors.Is(err, ErrNotFound) || isNewer(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return l.Notes.Erase(ctx, revision)
}
