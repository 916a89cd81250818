package sandbox

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"wasmrouter/test/guests/tiny"
)

type function struct {
	name string
	kind byte
	code []byte
}

var (
	marker = function{exportMarker, tiny.Void, nil}
	buffer = function{exportBuffer, tiny.Buffer, tiny.I32(1024)}

	trap        = []byte{0x00}
	endlessLoop = tiny.Forever()
	// The address and length of the module's data.
	answerDrop = tiny.Answer(0, 4)
)

func classifier(code []byte) function { return function{"router_classify", tiny.Handler, code} }

// module has one page of memory that starts with a drop verdict.
func module(functions ...function) tiny.Module {
	m := tiny.Module{Data: []byte{tagDrop, 0, 0, 0}}
	for _, f := range functions {
		m.Functions = append(m.Functions, tiny.Function{Name: f.name, Type: f.kind, Code: f.code})
	}
	return m
}

func assemble(t testing.TB, functions ...function) Spec {
	t.Helper()
	return save(t, module(functions...).Bytes(), 1<<20)
}

func save(t testing.TB, binary []byte, memory int64) Spec {
	t.Helper()
	file := filepath.Join(t.TempDir(), "guest.wasm")
	if err := os.WriteFile(file, binary, 0o600); err != nil {
		t.Fatal(err)
	}
	return Spec{Name: "g", File: file, Timeout: time.Minute, Memory: memory, Classify: true}
}
