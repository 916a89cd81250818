package memory

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	"wasmrouter/engine/store"
)

// bucket implements store.KV.
type bucket struct {
	store *Store
	name  store.BucketName
}

type bucketKey struct {
	bucket store.BucketName
	key    string
}

type value struct {
	data      []byte
	revision  uint64
	writtenAt time.Time
}

// lookup returns the zero value for a key that has none, or whose value has expired. It needs the store's lock.
func (b bucket) lookup(key string) value {
	v := b.store.values[bucketKey{b.name, key}]
	if b.name == store.StatusBucket && time.Since(v.writtenAt) >= store.StatusLife {
		return value{}
	}
	return v
}

// write needs the store's lock.
func (b bucket) write(key string, data []byte) error {
	if b.name == attemptsBucket && b.store.fault == StoreFull {
		return errStoreFull
	}
	b.store.lastRevision++
	b.store.values[bucketKey{b.name, key}] = value{bytes.Clone(data), b.store.lastRevision, time.Now()}
	return nil
}

func (b bucket) Put(ctx context.Context, key string, data []byte) error {
	return b.store.do(ctx, func() error { return b.write(key, data) })
}

func (b bucket) Get(ctx context.Context, key string) ([]byte, uint64, error) {
	var v value
	err := b.store.do(ctx, func() error {
		v = b.lookup(key)
		if v.revision == 0 {
			return store.ErrNotFound
		}
		return nil
	})
	return bytes.Clone(v.data), v.revision, err
}

func (b bucket) Swap(ctx context.Context, key string, data []byte, revision uint64) (written uint64, err error) {
	err = b.store.do(ctx, func() error {
		if b.lookup(key).revision != revision {
			return store.ErrConflict
		}
		err := b.write(key, data)
		written = b.lookup(key).revision
		return err
	})
	return written, err
}

func (b bucket) Delete(ctx context.Context, key string, revision uint64) error {
	return b.store.do(ctx, func() error {
		if b.lookup(key).revision == revision {
			delete(b.store.values, bucketKey{b.name, key})
		}
		return nil
	})
}

func (b bucket) Keys(ctx context.Context, prefix string) (keys []string, err error) {
	err = b.store.do(ctx, func() error {
		for k := range b.store.values {
			word, ok := strings.CutPrefix(k.key, prefix)
			if k.bucket == b.name && ok && !strings.Contains(word, ".") && b.lookup(k.key).revision != 0 {
				keys = append(keys, k.key)
			}
		}
		return nil
	})
	slices.Sort(keys)
	return keys, err
}
