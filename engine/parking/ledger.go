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
	Read(ctx context.Context, key string) ([]byte, error)
	Erase(ctx context.Context, key string) error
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
	data, err := l.Notes.Read(ctx, ledgerKey(route, d.LedgerKey))
	if errors.Is(err, ErrNotFound) {
		return engine.Progress{}, nil
	}
	if err != nil {
		return engine.Progress{}, err
	}
	entry, err := decodeVersioned[ledgerEntry]("its attempt counter", data)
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

// Save implements engine.Ledger.
func (l Ledger) Save(ctx context.Context, route string, d *engine.Delivery, p engine.Progress) engine.Evidence {
	data, err := json.Marshal(ledgerEntry{formatVersion, hex.EncodeToString(d.Identity[:]), p.Attempts, p.Confirmed})
	if err != nil {
		return engine.Unavailable(err)
	}
	return l.Notes.Write(ctx, ledgerKey(route, d.LedgerKey), data)
}

// Forget implements engine.Ledger.
func (l Ledger) Forget(ctx context.Context, route string, key engine.Identity) {
	_ = l.Notes.Erase(ctx, ledgerKey(route, key)) // else it expires
}
