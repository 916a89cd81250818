package parking

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
)

// ImportKey recognises a record whatever its id is.
type ImportKey struct {
	// Parking is the same for a record and every edited copy of it.
	Parking Parking
	// Content is a hash of the whole record.
	Content [16]byte
}

// Parking is one occasion on which a message was parked.
type Parking struct {
	// At is in Unix nanoseconds, and Identity is a hash of the record's.
	At       int64
	Identity [8]byte
}

// Importable is a record from an export, ready to be stored.
type Importable struct {
	Key     ImportKey
	Encoded store.Encoded
}

// Rebuilt returns the record without its id, and with a summary in which all that repeats the message is made anew.
func (r *Record) Rebuilt() *Record {
	rebuilt := newRecord(&delivery.Undelivered{
		Route: r.Route, Delivery: &broker.Delivery{Message: r.Message, Death: r.Death}, Progress: broker.Progress{Attempts: r.Attempts},
		Failure: message.Failure{Reason: r.Reason, Detail: message.ClipDetail(r.Detail), Output: r.Output},
	}, r.ParkedAt)
	rebuilt.Details = r.Details
	return rebuilt
}

// Importable encodes a record that has its message and body.
func (r *Record) Importable() (Importable, error) {
	data, head, err := r.Rebuilt().encode()
	content, identity := sha256.Sum256(data), sha256.Sum256([]byte(r.Identity))
	key := ImportKey{Parking: Parking{At: r.ParkedAt.UnixNano(), Identity: [8]byte(identity[:])}, Content: [16]byte(content[:])}
	return Importable{key, store.Encoded{Route: r.Route, Reason: r.Reason, Key: broker.DuplicateKey("import", key.Content), Data: data, Head: head}}, err
}

// ImportIndex says what the store has of some records that are to be imported.
type ImportIndex struct {
	// Same has the id of a record with that content, or 0.
	Same map[[16]byte]uint64
	// Original has the lowest id of a record from that parking whose content is not being imported, or 0.
	// So of two lines that were made from one record, neither is taken for the other's original.
	Original map[Parking]uint64
}

// IndexForImport reads the whole store once, and keeps only what concerns keys. It passes over a record that cannot be read.
func (s *Store) IndexForImport(ctx context.Context, keys []ImportKey) (ImportIndex, error) {
	index := ImportIndex{Same: make(map[[16]byte]uint64, len(keys)), Original: make(map[Parking]uint64, len(keys))}
	times := make(map[int64]bool, len(keys))
	for _, key := range keys {
		index.Same[key.Content], index.Original[key.Parking], times[key.Parking.At] = 0, 0, true
	}
	for entry, err := range s.Log.Scan(ctx, store.Kind{}, 0) {
		var r *Record
		if err == nil {
			r, err = s.read(ctx, entry, SummaryOnly)
		}
		if err == nil && !times[r.ParkedAt.UnixNano()] {
			continue
		}
		if err == nil {
			r, err = s.read(ctx, entry, Whole)
		}
		if err == nil {
			err = index.add(r)
		}
		if _, unreadable := errors.AsType[*store.UnreadableError](err); err != nil && !unreadable {
			return ImportIndex{}, err
		}
	}
	return index, ctx.Err()
}

func (index ImportIndex) add(r *Record) error {
	stored, err := r.Importable()
	if id, isImported := index.Same[stored.Key.Content]; isImported {
		index.Same[stored.Key.Content] = cmp.Or(id, r.ID)
	} else if id, hasCopy := index.Original[stored.Key.Parking]; hasCopy {
		index.Original[stored.Key.Parking] = cmp.Or(id, r.ID)
	}
	return err
}

// Import stores a record, and returns its id. wasThere means that another import has just stored it.
func (s *Store) Import(ctx context.Context, record store.Encoded) (id uint64, wasThere bool, err error) {
	e := s.Log.Append(ctx, record)
	if e.Outcome != broker.Confirmed {
		return 0, false, fmt.Errorf("the store did not confirm it: %s", e.Detail)
	}
	return e.Sequence, e.Duplicate, nil
}
