package sandbox

import (
	"fmt"
	"slices"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"wasmrouter/engine/pipeline"
)

const (
	exportMemory     = "memory"
	exportMarker     = "router_abi_1"
	exportBuffer     = "router_buffer"
	exportHandlers   = "router_handlers"
	exportInitialize = "_initialize"
)

// handler is an export that takes input and answers. Its value is its bit
// number in the result of router_handlers.
type handler int

const (
	initHandler handler = iota
	classifyHandler
	deadLetterHandler
	transformHandler
)

var handlerExports = [...]string{"router_init", "router_classify", "router_dead_letter", "router_transform"}

// handlerUses has, for each handler that a route can need, the key that needs it and the Go SDK's function that registers it.
var handlerUses = map[handler]struct {
	key      pipeline.Role
	register string
}{
	classifyHandler:   {pipeline.ClassifyRole, "OnClassify"},
	deadLetterHandler: {pipeline.PolicyRole, "OnDeadLetter"},
	transformHandler:  {pipeline.TransformRole, "OnTransform"},
}

// missing is the error for a guest that lacks a handler which a route needs.
func (h handler) missing() error {
	return fmt.Errorf("a route's `%s` needs %s, which the guest does not provide: add it (in Go, call guest.%s from init, not main), or remove `%[1]s`",
		handlerUses[h].key, handlerExports[h], handlerUses[h].register)
}

// needs lists the handlers that the routes will call.
func (s Spec) needs() (needed []handler) {
	if s.Classify {
		needed = append(needed, classifyHandler)
	}
	if s.DeadLetter {
		needed = append(needed, deadLetterHandler)
	}
	if s.Transform {
		needed = append(needed, transformHandler)
	}
	return needed
}

// checkABI rejects a module that the host could not call, without running it.
func checkABI(module wazero.CompiledModule) error {
	exports := module.ExportedFunctions()
	for _, name := range []string{exportMarker, exportBuffer} {
		if exports[name] == nil {
			return fmt.Errorf("the module does not export %s, so it is not a guest for ABI 1: build it with a guest SDK (see docs/guests.md)", name)
		}
	}
	if module.ExportedMemories()[exportMemory] == nil {
		return fmt.Errorf("the module does not export its memory: export it as %q", exportMemory)
	}
	for _, f := range module.ImportedFunctions() {
		if from, name, _ := f.Import(); from != wasi_snapshot_preview1.ModuleName {
			return fmt.Errorf("the module imports %q from %q, but a guest gets only WASI preview 1: build it for wasip1, without that import", name, from)
		}
	}
	return checkSignatures(exports)
}

func checkSignatures(exports map[string]api.FunctionDefinition) error {
	i32, i64 := []api.ValueType{api.ValueTypeI32}, []api.ValueType{api.ValueTypeI64}
	for _, want := range []struct {
		names           []string
		params, results []api.ValueType
		text            string
	}{
		{[]string{exportMarker, exportInitialize}, nil, nil, "()"},
		{[]string{exportBuffer}, i32, i32, "(i32) -> i32"},
		{[]string{exportHandlers}, nil, i32, "() -> i32"},
		{handlerExports[:], i32, i64, "(i32) -> i64"},
	} {
		for _, name := range want.names {
			f := exports[name]
			if f != nil && (!slices.Equal(f.ParamTypes(), want.params) || !slices.Equal(f.ResultTypes(), want.results)) {
				return fmt.Errorf("the export %s has the wrong signature: make it %s", name, want.text)
			}
		}
	}
	return nil
}
