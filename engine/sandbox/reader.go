package sandbox

import (
	"cmp"
	"encoding/binary"
)

// reader walks an answer. After an error it is empty and yields zeros. The texts
// that it yields are part of an answer that is a string, and copies from one that is not.
type reader[T string | []byte] struct {
	rest T
	err  error
}

func (r *reader[T]) fail(err error) { r.rest, r.err = r.rest[:0], cmp.Or(r.err, err) }

func (r *reader[T]) take(n uint32) T {
	if uint64(n) > uint64(len(r.rest)) {
		r.fail(errTruncated)
		return r.rest
	}
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

func (r *reader[T]) u32() uint32 {
	var b [4]byte
	copy(b[:], r.take(4))
	return binary.LittleEndian.Uint32(b[:])
}

// field returns the next field that has a length, without copying it.
func (r *reader[T]) field() T { return r.take(r.u32()) }

func (r *reader[T]) text() string { return string(r.field()) }

// list narrows r to one list, and calls item until that is used up.
func (r *reader[T]) list(item func()) {
	items := r.field()
	after := r.rest
	r.rest = items
	for n := 0; len(r.rest) > 0; n++ {
		if n == maxItems {
			r.fail(errTooMany)
			break
		}
		item()
	}
	if r.err == nil {
		r.rest = after
	}
}
