// Package tiny assembles small guests by hand, so that tests need no compiler.
package tiny

import (
	"encoding/binary"
	"slices"
)

// The types of a module's functions.
const (
	Void    byte = iota // ()
	Buffer              // (i32) -> i32
	Handler             // (i32) -> i64
	Mask                // () -> i32
	four
	two
	exit
)

// The indices of a module's functions: WASI's, and then its own from First.
const (
	FdWrite byte = iota
	PollOneoff
	RandomGet
	ProcExit
	First
)

// Function is exported if it has a name.
type Function struct {
	Name string
	Type byte
	// Locals is how many i32 it has after its parameters.
	Locals uint32
	Code   []byte
}

// Module has one page of memory that starts with Data, a table that starts with
// its First function, and a mutable i32 global. That function is also in the
// passive element segment 1, and "passive" is the data segment 1.
type Module struct {
	Functions []Function
	Data      []byte
	// Start makes the First function the start function.
	Start bool
	// TableMax is the table's maximum, or 0 for none.
	TableMax byte
}

// Bytes encodes the module.
func (m Module) Bytes() []byte {
	var types, bodies, imports, names [][]byte
	exports := [][]byte{append(sized([]byte("memory")), 2, 0)}
	for i, f := range m.Functions {
		types = append(types, []byte{f.Type})
		bodies = append(bodies, sized(slices.Concat(binary.AppendUvarint([]byte{1}, uint64(f.Locals)), []byte{0x7f}, f.Code, []byte{0x0b})))
		if f.Name != "" {
			exports = append(exports, append(sized([]byte(f.Name)), 0, First+byte(i)))
			names = append(names, append([]byte{First + byte(i)}, sized([]byte(f.Name))...))
		}
	}
	for i, name := range []string{"fd_write", "poll_oneoff", "random_get", "proc_exit"} {
		imports = append(imports, slices.Concat(sized([]byte("wasi_snapshot_preview1")), sized([]byte(name)), []byte{0, []byte{four, four, two, exit}[i]}))
	}
	table := []byte{0x70, 0, 1}
	if m.TableMax > 0 {
		table = []byte{0x70, 1, 1, m.TableMax}
	}
	var start []byte
	if m.Start {
		start = []byte{8, 1, First}
	}
	return slices.Concat([]byte("\x00asm\x01\x00\x00\x00"),
		section(1, []byte{0x60, 0, 0}, []byte{0x60, 1, 0x7f, 1, 0x7f}, []byte{0x60, 1, 0x7f, 1, 0x7e}, []byte{0x60, 0, 1, 0x7f},
			[]byte{0x60, 4, 0x7f, 0x7f, 0x7f, 0x7f, 1, 0x7f}, []byte{0x60, 2, 0x7f, 0x7f, 1, 0x7f}, []byte{0x60, 1, 0x7f, 0}),
		section(2, imports...), section(3, types...), section(4, table), section(5, []byte{0, 1}),
		section(6, []byte{0x7f, 1, 0x41, 0, 0x0b}), section(7, exports...), start,
		section(9, []byte{0, 0x41, 0, 0x0b, 1, First}, []byte{5, 0x70, 1, 0xd2, First, 0x0b}),
		[]byte{12, 1, 2}, section(10, bodies...),
		section(11, append([]byte{0, 0x41, 0, 0x0b}, sized(m.Data)...), []byte("\x01\x07passive")),
		[]byte{0}, sized(append([]byte("\x04name"), section(1, names...)...)))
}

func sized(b []byte) []byte { return append(binary.AppendUvarint(nil, uint64(len(b))), b...) }

func section(id byte, items ...[]byte) []byte {
	return append([]byte{id}, sized(append([]byte{byte(len(items))}, slices.Concat(items...)...))...)
}

func signed(op byte, v int64) []byte {
	b := []byte{op}
	for ; v < -64 || v > 63; v >>= 7 {
		b = append(b, byte(v)|0x80)
	}
	return append(b, byte(v)&0x7f)
}

// I32 pushes constants.
func I32(values ...int32) (code []byte) {
	for _, v := range values {
		code = append(code, signed(0x41, int64(v))...)
	}
	return code
}

// Answer pushes a handler's result.
func Answer(address, size uint32) []byte { return signed(0x42, int64(address)<<32|int64(size)) }

// Call calls a function with constant arguments.
func Call(function byte, arguments ...int32) []byte { return append(I32(arguments...), 0x10, function) }

// Forever repeats code.
func Forever(code ...[]byte) []byte {
	return slices.Concat([]byte{0x03, 0x40}, slices.Concat(code...), []byte{0x0c, 0, 0x0b, 0x00})
}

// Grow adds pages to the memory, if it may.
func Grow(pages int32) []byte { return append(I32(pages), 0x40, 0, 0x1a) }

// Store writes an i32 to memory.
func Store(address, value int32) []byte { return append(I32(address, value), 0x36, 2, 0) }

// Fill is memory.fill.
func Fill(address, value, size int32) []byte { return append(I32(address, value, size), 0xfc, 11, 0) }

// Copy is memory.copy.
func Copy(to, from, size int32) []byte { return append(I32(to, from, size), 0xfc, 10, 0, 0) }
