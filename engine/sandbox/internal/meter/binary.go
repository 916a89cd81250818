package meter

import (
	"encoding/binary"
	"fmt"
	"math"
)

// reader walks part of a module. After an error it is empty and yields zeros.
type reader struct {
	rest []byte
	// err is shared by all the readers of one module, and keeps the first error.
	err *error
}

func (r *reader) fail(format string, args ...any) {
	if *r.err == nil {
		*r.err = fmt.Errorf(format, args...)
	}
	r.rest = nil
}

func (r *reader) more() bool { return len(r.rest) > 0 && *r.err == nil }

// since returns what was read after r.rest was start.
func (r *reader) since(start []byte) []byte { return start[:len(start)-len(r.rest)] }

func (r *reader) take(n uint32) []byte {
	if uint64(n) > uint64(len(r.rest)) {
		r.fail("it is cut short")
		return nil
	}
	part := r.rest[:n:n]
	r.rest = r.rest[n:]
	return part
}

func (r *reader) byte() byte {
	if b := r.take(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

func (r *reader) u32() uint32 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 || n > binary.MaxVarintLen32 || v > math.MaxUint32 {
		r.fail("a number is cut short or too large")
		return 0
	}
	r.rest = r.rest[n:]
	return uint32(v)
}

// skipNumber passes over a signed number of any width.
func (r *reader) skipNumber() {
	for r.byte() >= 0x80 {
		continue
	}
}

// index reads a number that must be below count. What the rewriter adds lies
// past the module's own counts, so this check keeps it out of reach.
func (r *reader) index(of string, count int) uint32 {
	i := r.u32()
	if uint64(i) >= uint64(count) {
		r.fail("it names %s %d, which does not exist", of, i)
		return 0
	}
	return i
}

func (r *reader) bytes() []byte { return r.take(r.u32()) }

func (r *reader) part() *reader { return &reader{rest: r.bytes(), err: r.err} }

// each calls item for every element of a vector, and returns their number.
func (r *reader) each(item func()) int {
	n := r.u32()
	for i := uint32(0); i < n && *r.err == nil; i++ {
		item()
	}
	return int(n)
}

func (r *reader) valueType() {
	switch t := r.byte(); t {
	case typeI32, 0x7e, 0x7d, 0x7c, 0x7b, typeFuncref, 0x6f:
	default:
		r.fail("the type %#x is not in WebAssembly 2.0", t)
	}
}

// code is part of a module being written.
type code []byte

func (c code) op(ops ...byte) code { return append(c, ops...) }

func (c code) u32(v uint32) code { return binary.AppendUvarint(c, uint64(v)) }

// with appends an instruction that takes one index.
func (c code) with(op byte, index uint32) code { return c.op(op).u32(index) }

func (c code) signed(v int64) code {
	for ; v < -64 || v > 63; v >>= 7 {
		c = append(c, byte(v)|0x80)
	}
	return append(c, byte(v)&0x7f)
}

func (c code) constant(v int) code { return c.op(opI32Const).signed(int64(v)) }

func (c code) bytes(b []byte) code { return c.u32(uint32(len(b))).op(b...) }

// vector is the content of a section.
type vector struct {
	count int
	items code
}

// add appends an item and returns its index.
func (v *vector) add(item code) uint32 {
	v.items = append(v.items, item...)
	v.count++
	return uint32(v.count - 1)
}

func (v *vector) encode() code { return code{}.u32(uint32(v.count)).op(v.items...) }
