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
	Bucket store.KV
	Route  string
}

// entry is the stored form of a broker.Progress.
type entry struct {
	Version        int             `json:"version"`
	Identity       string          `json:"identity"`
	Attempts       int             `json:"attempts"`
	Confirmed      []string        `json:"confirmed,omitempty"`
	ConfirmedParts broker.PartKeys `json:"confirmed_parts,omitempty"`
}

func (s Store) key(id message.Identity) string { return s.Route + "." + hex.EncodeToString(id[:]) }

func decode(data []byte) (entry, error) {
	return store.DecodeVersioned[entry]("its attempt counter", data)
}

// Load implements route.AttemptStore.
func (s Store) Load(ctx context.Context, d *broker.Delivery) (broker.Progress, error) {
	data, _, err := s.Bucket.Get(ctx, s.key(d.ProgressKey))
	if errors.Is(err, store.ErrNotFound) {
		return broker.Progress{}, nil
	}
	if err != nil {
		return broker.Progress{}, err
	}
	saved, err := decode(data)
	deferred := saved.Attempts == 0 && len(saved.Confirmed)+len(saved.ConfirmedParts) > 0
	if err == nil && saved.Attempts < 1 && !deferred {
		err = fmt.Errorf("its attempt counter is damaged: it reads %d", saved.Attempts)
	}
	if err != nil {
		return broker.Progress{}, message.NewFailure(message.Malformed, err.Error())
	}
	progress := broker.Progress{Attempts: saved.Attempts}
	// Identical messages with no id share a key. The confirms count only for the one that got them.
	if saved.Identity == hex.EncodeToString(d.Identity[:]) {
		progress.Confirmed, progress.ConfirmedParts = saved.Confirmed, saved.ConfirmedParts
	}
	return progress, nil
}

// Schedule implements route.AttemptStore. It replaces a damaged entry, but not one that a later release wrote.
func (s Store) Schedule(ctx context.Context, d *broker.Delivery, p broker.Progress, _ time.Duration) broker.Evidence {
	key := s.key(d.ProgressKey)
	old, _, err := s.Bucket.Get(ctx, key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return broker.Unavailable(err)
	}
	if _, err := decode(old); store.IsNewer(err) {
		return broker.Unsent(broker.Unfit, err.Error())
	}
	data, err := json.Marshal(entry{store.FormatVersion, hex.EncodeToString(d.Identity[:]), p.Attempts, p.Confirmed, p.ConfirmedParts})
	if err != nil {
		return broker.Unavailable(err)
	}
	err = s.Bucket.Put(ctx, key, data)
	if err == nil {
		return broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent}
	}
	e := broker.Unavailable(err)
	if e.Cause == broker.Nacked {
		return broker.Declined(e.Cause, e.Detail)
	}
	return broker.Unknown(e.Cause, e.Detail)
}

// Forget implements route.AttemptStore. It leaves alone an entry that a later release wrote.
func (s Store) Forget(ctx context.Context, id message.Identity) error {
	data, revision, err := s.Bucket.Get(ctx, s.key(id))
	if errors.Is(err, store.ErrNotFound) || store.HasNewerVersion(data) {
		return nil
	}
	if err != nil {
		return err
	}
	return s.Bucket.Delete(ctx, s.key(id), revision)
}
