package sandbox

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// The function types of an assembled module.
const (
	typeVoid byte = iota
	typeBuffer
	typeHandler
	typeMask
)

type function struct {
	name string
	kind byte
	code []byte
}

var (
	marker = function{exportMarker, typeVoid, nil}
	buffer = function{exportBuffer, typeBuffer, i32(1024)}

	trap = []byte{0x00}
	spin = []byte{0x03, 0x40, 0x0c, 0x00, 0x0b, 0x00} // loop; br 0; end; unreachable
	// The address and length of the module's data.
	answerDrop = answerAt(0, 4)
)

func classifier(code []byte) function { return function{"router_classify", typeHandler, code} }

func signed(v int64) (b []byte) {
	for ; v < -64 || v > 63; v >>= 7 {
		b = append(b, byte(v)|0x80)
	}
	return append(b, byte(v)&0x7f)
}

func i32(v int32) []byte { return append([]byte{0x41}, signed(int64(v))...) }

func answerAt(address, size uint32) []byte {
	return append([]byte{0x42}, signed(int64(address)<<32|int64(size))...)
}

func sized(b []byte) []byte { return append(binary.AppendUvarint(nil, uint64(len(b))), b...) }

func section(id byte, items ...[]byte) []byte {
	return append([]byte{id}, sized(append([]byte{byte(len(items))}, slices.Concat(items...)...))...)
}

// assemble writes a module with one page of memory that starts with a drop verdict.
func assemble(t testing.TB, functions ...function) Spec {
	t.Helper()
	var kinds, bodies [][]byte
	exports := [][]byte{append(sized([]byte(exportMemory)), 2, 0)}
	for i, f := range functions {
		kinds = append(kinds, []byte{f.kind})
		exports = append(exports, append(sized([]byte(f.name)), 0, byte(i)))
		bodies = append(bodies, sized(slices.Concat([]byte{0}, f.code, []byte{0x0b})))
	}
	module := slices.Concat([]byte("\x00asm\x01\x00\x00\x00"),
		section(1, []byte{0x60, 0, 0}, []byte{0x60, 1, 0x7f, 1, 0x7f}, []byte{0x60, 1, 0x7f, 1, 0x7e}, []byte{0x60, 0, 1, 0x7f}),
		section(3, kinds...), section(5, []byte{0, 1}), section(7, exports...), section(10, bodies...),
		section(11, []byte{0, 0x41, 0, 0x0b, 4, tagDrop, 0, 0, 0}))
	file := filepath.Join(t.TempDir(), "guest.wasm")
	if err := os.WriteFile(file, module, 0o600); err != nil {
		t.Fatal(err)
	}
	return Spec{Name: "g", File: file, Timeout: time.Minute, Memory: 1 << 20, Classify: true}
}
