package meter

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"wasmrouter/test/guests/tiny"
)

// moduleWith returns a module whose export "run" is code. Its first function adds one to the global.
func moduleWith(code ...[]byte) tiny.Module {
	return tiny.Module{TableMax: 8, Start: true, Data: []byte("some bytes to move about"), Functions: []tiny.Function{
		{Code: []byte{opGlobalGet, 0, opI32Const, 1, opAdd, opGlobalSet, 0}},
		{Name: "run", Type: tiny.Mask, Locals: 2, Code: slices.Concat(code...)},
	}}
}

func validate(tb testing.TB, binary []byte) error {
	r := wazero.NewRuntimeWithConfig(tb.Context(), wazero.NewRuntimeConfigInterpreter().WithDebugInfoEnabled(false))
	defer r.Close(tb.Context())
	_, err := r.CompileModule(tb.Context(), binary)
	return err
}

func validatePortions(tb testing.TB, binary []byte) (err error) {
	for portion := range Portions(binary) {
		err = errors.Join(err, validate(tb, portion))
	}
	return err
}

func TestPortionsCoverEveryFunction(t *testing.T) {
	const functions, opNop = 5, 0x01
	// The last round has no invalid function.
	for invalid := range functions + 1 {
		var m tiny.Module
		for i := range functions {
			body := slices.Repeat([]byte{opNop}, minPortionBytes*2/3)
			if i == invalid {
				body = append(body, opAdd) // it has no operands
			}
			m.Functions = append(m.Functions, tiny.Function{Code: body})
		}
		if portions := len(slices.Collect(Portions(m.Bytes()))); portions != 3 {
			t.Fatalf("there are %d portions, want 3", portions)
		}
		if err := validatePortions(t, m.Bytes()); (err == nil) != (invalid == functions) {
			t.Errorf("with function %d of %d invalid, the error is %v", invalid, functions, err)
		}
	}
}

var errStopped = errors.New("stopped by the meter")

// run returns the result or the trap of the export "run", with a digest of the memory.
func run(t *testing.T, binary []byte) (outcome string, ticks int, stopped bool) {
	ctx := t.Context()
	r := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfig().WithMemoryLimitPages(128))
	defer r.Close(ctx)
	wasi_snapshot_preview1.MustInstantiate(ctx, r)
	_, err := r.NewHostModuleBuilder(Module).NewFunctionBuilder().WithFunc(func(_ context.Context, stack int32) int32 {
		ticks++
		if ticks > 100 || stack < 0 {
			panic(errStopped)
		}
		return FuelPerTick
	}).Export(Tick).Instantiate(ctx)
	if err != nil {
		t.Fatal(err)
	}
	m, err := r.Instantiate(ctx, binary)
	if err != nil {
		t.Fatal(err)
	}
	results, err := m.ExportedFunction("run").Call(ctx)
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return cause, ticks, errors.Is(err, errStopped)
	}
	memory, _ := m.Memory().Read(0, m.Memory().Size())
	return fmt.Sprintf("%d %x", int32(results[0]), sha256.Sum256(memory)), ticks, false
}

func mustRewrite(t *testing.T, binary []byte) []byte {
	t.Helper()
	metered, err := Rewrite(binary)
	if err != nil {
		t.Fatal(err)
	}
	return metered
}

// programs are bodies for "run" that go through each thing that is rewritten.
func programs() [][]byte {
	const size = 3*chunkBytes + 12345
	global := []byte{opGlobalGet, 0}
	randomMemory := slices.Concat(tiny.Grow(100), tiny.Call(tiny.RandomGet, 0, size+1000), []byte{0x1a})
	indirect := func(i int32) []byte { return append(tiny.I32(i), opCallIndirect, tiny.Void, 0) }
	return [][]byte{
		// A loop that takes and leaves a value, and counts past several ticks.
		slices.Concat(tiny.I32(0), []byte{opLoop, tiny.Buffer}, tiny.Call(tiny.First), tiny.I32(1),
			[]byte{opAdd, opLocalTee, 1, opLocalGet, 1}, tiny.I32(100_000), []byte{opLtS, opBrIf, 0, opEnd}, global, []byte{opAdd}),
		slices.Concat([]byte{opBlock, typeI32}, tiny.I32(7, 1), []byte{opBrTable, 1, 0, 1, opEnd}),
		slices.Concat(randomMemory, tiny.Copy(999, 0, size), global),
		slices.Concat(randomMemory, tiny.Copy(0, 999, size), global),
		slices.Concat(randomMemory, tiny.Fill(5, 9, size), tiny.Copy(3, 0, 10), tiny.Fill(1, 2, 3), global),
		slices.Concat(randomMemory, tiny.Fill(0, 9, -1), global),
		slices.Concat(randomMemory, tiny.Copy(-2, 0, size), global),
		slices.Concat(tiny.I32(2, 1, 5), []byte{opBulk, memoryInit, 1, 0, opBulk, dataDrop, 1}, global),
		slices.Concat([]byte{opRefFunc, tiny.First}, tiny.I32(3), []byte{opBulk, tableGrow, 0}, indirect(0), indirect(3), global, []byte{opAdd}),
		slices.Concat([]byte{opRefNull, typeFuncref}, tiny.I32(4), []byte{opBulk, tableGrow, 0},
			tiny.I32(1, 0, 1), []byte{opBulk, tableInit, 1, 0, opBulk, elemDrop, 1}, tiny.I32(2, 1, 1), []byte{opBulk, tableCopy, 0, 0},
			tiny.I32(3), []byte{opRefFunc, tiny.First}, tiny.I32(2), []byte{opBulk, tableFill, 0}, indirect(2), indirect(4), global, []byte{opAdd}),
		// Go's way to jump: from 0 forwards to 2, back to 1, and forwards to 3.
		slices.Concat([]byte{opLoop, typeNone}, slices.Repeat([]byte{opBlock, typeNone}, 4), []byte{opLocalGet, 0, opBrTable, 4, 0, 1, 2, 3, 0, opEnd},
			tiny.I32(2), []byte{opLocalSet, 0, opBr, 3, opEnd},
			tiny.Call(tiny.First), tiny.I32(1), []byte{opIf, typeNone}, tiny.I32(3), []byte{opLocalSet, 0, opBr, 3, opEnd, opEnd},
			tiny.Call(tiny.First), []byte{opBlock, typeNone}, tiny.I32(1), []byte{opLocalSet, 0, opBr, 2, opEnd, opEnd, opEnd}, global, []byte{opLocalGet, 0, opAdd}),
		// Vector operands that look like calls.
		slices.Concat([]byte{opSIMD, 12}, slices.Repeat([]byte{opCall, tiny.First}, 8), tiny.I32(0),
			[]byte{opSIMD, 0, 0, opCall, opSIMD, 0xae, 1, opSIMD, 27, 3}),
	}
}

func FuzzSameBehaviour(f *testing.F) {
	for i, code := range programs() {
		if err := validate(f, moduleWith(code).Bytes()); err != nil {
			f.Fatalf("program %d: %v", i, err)
		}
		f.Add(code)
	}
	f.Fuzz(func(t *testing.T, code []byte) {
		original := moduleWith(code).Bytes()
		metered, err := Rewrite(original)
		seed := slices.ContainsFunc(programs(), func(p []byte) bool { return slices.Equal(p, code) })
		if !seed && (err != nil || validate(t, original) != nil) {
			return
		}
		got, _, stopped := run(t, metered)
		if stopped && !seed {
			return
		}
		if want, _, _ := run(t, original); got != want {
			t.Errorf("metered: %s\noriginal: %s", got, want)
		}
	})
}

func FuzzValidStaysValid(f *testing.F) {
	for _, code := range programs() {
		f.Add(moduleWith(code).Bytes())
	}
	for _, guest := range tiny.FaultyGuests() {
		f.Add(guest.Bytes())
	}
	f.Add([]byte(header))
	f.Fuzz(func(t *testing.T, original []byte) {
		metered, err := Rewrite(original)
		if err != nil || validatePortions(t, original) != nil {
			return
		}
		if err := validate(t, metered); err != nil {
			t.Error(err)
		}
	})
}

// wazero's validator says which opcodes exist, and how long their operands are.
func TestEveryOpcode(t *testing.T) {
	var opcodes [][]byte
	for op := range uint64(300) {
		if op < opBulk && (op < opBlock || op > opElse) && op != opEnd {
			opcodes = append(opcodes, []byte{byte(op)})
		}
		opcodes = append(opcodes, binary.AppendUvarint([]byte{opSIMD}, op))
		if op < 32 {
			opcodes = append(opcodes, []byte{opBulk, byte(op)})
		}
	}
	// 6 is no opcode, so it shows an operand that was read short.
	operands := [][]byte{{}, {0}, {6}, {0, 0}, {0, 6}, {0, 0, 0}, {0, 0, 6}, {typeFuncref}, {1, typeI32}, {tiny.First}, {tiny.First + 1}}
	for _, n := range []int{4, 8, 16} {
		operands = append(operands, slices.Repeat([]byte{6}, n))
	}
	known := 0
	for _, opcode := range opcodes {
		var valid, accepted bool
		for _, operand := range operands {
			original := moduleWith([]byte{0}, opcode, operand, []byte{0}).Bytes()
			metered, err := Rewrite(original)
			accepted = accepted || err == nil
			if opcode[0] == opSIMD && len(opcode) == 3 && opcode[2] > 1 || validate(t, original) != nil {
				continue // wazero reads only the first byte of a vector opcode.
			}
			valid = true
			if err == nil {
				err = validate(t, metered)
			}
			if err != nil {
				t.Errorf("%x %x: %v", opcode, operand, err)
			}
		}
		if accepted != valid {
			t.Errorf("%x: accepted is %t, but valid is %t", opcode, accepted, valid)
		}
		if valid {
			known++
		}
	}
	if known < 400 {
		t.Errorf("only %d opcodes were valid", known)
	}
}

func TestInvalidModulesAreRejected(t *testing.T) {
	body := func(code ...byte) []byte { return moduleWith(code).Bytes() }
	manyLocals := moduleWith(tiny.I32(0))
	manyLocals.Functions[1].Locals = 1 << 31
	for want, binary := range map[string][]byte{
		"global 1, which":           body(opI32Const, 0, opGlobalSet, 1),
		"local 2, which":            body(opI32Const, 0, opLocalSet, 2),
		"function 6, which":         body(opCall, 6),
		"type 7, which":             body(opCallIndirect, 7, 0),
		"global 0, which":           []byte(header + "\x07\x05\x01\x01g\x03\x00"),
		"opcode 0x12":               body(0x12, 0),
		"is padded":                 body(opSIMD, 0x8e, 0),
		"does not end":              body(opBlock, typeNone),
		"locals":                    manyLocals.Bytes(),
		"cut short":                 body()[:40],
		"does not start":            []byte("#!/bin/sh"),
		"out of order":              []byte(header + "\x03\x01\x00\x01\x01\x00"),
		"tables start with more":    []byte(header + "\x04\x08\x01\x70\x00\xff\xff\xff\xff\x0f"),
		"the host does not provide": code(header).op(sectionImport).bytes(code{1}.bytes([]byte(Module)).bytes([]byte(Tick)).op(0, 0)),
	} {
		if _, err := Rewrite(binary); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOneLongFillTicksThroughout(t *testing.T) {
	if _, ticks, _ := run(t, mustRewrite(t, moduleWith(tiny.Grow(127), tiny.Fill(0, 1, 8*chunkBytes), tiny.I32(0)).Bytes())); ticks < 8 {
		t.Errorf("%d ticks", ticks)
	}
}

func TestTablesStopGrowing(t *testing.T) {
	for entries, want := range map[int32]string{TableEntries - 1: "1 ", TableEntries: "-1 "} {
		m := moduleWith([]byte{opRefNull, typeFuncref}, tiny.I32(entries), []byte{opBulk, tableGrow, 0})
		m.TableMax = 0
		if got, _, _ := run(t, mustRewrite(t, m.Bytes())); !strings.HasPrefix(got, want) {
			t.Errorf("growing by %d gave %s", entries, got)
		}
	}
}
