// Package meter rewrites a WebAssembly 2.0 module so that its host can stop it.
//
// The rewritten module counts down fuel, a rough measure of the instructions that it runs.
// Each time it has used FuelPerTick, it calls the host's tick function, which checks the time.
// It also keeps an estimate of its call stack, and its tables get a maximum. Otherwise it
// behaves as before.
//
// It imports only the standard library.
package meter

import (
	"bytes"
	"errors"
	"slices"
)

// What a metered module imports and exports.
const (
	// Module and Tick name the import (stack i32) -> (fuel i32). The host traps
	// if stack is negative or time is up, and otherwise returns FuelPerTick.
	Module = "router:meter"
	Tick   = "tick"
	// StackGlobal names an exported i32. Set it to Stack before each call.
	StackGlobal = "router:stack"
)

const (
	// FuelPerTick is the fuel between ticks. A unit covers from one instruction to a few dozen.
	FuelPerTick = 1 << 18
	// Stack bounds the estimated bytes of the call stack.
	Stack = 8 << 20
	// TableEntries bounds all tables together, and all element segments together.
	TableEntries = 1 << 17

	// The compiler spends memory on each local, though thousands take one byte to declare.
	maxLocals    = 50_000
	maxAllLocals = 1 << 22
)

const header = "\x00asm\x01\x00\x00\x00"

const (
	sectionCustom = iota
	sectionType
	sectionImport
	sectionFunction
	sectionTable
	sectionMemory
	sectionGlobal
	sectionExport
	sectionStart
	sectionElement
	sectionCode
	sectionData
	sectionDataCount
)

var sectionOrder = []byte{
	sectionType, sectionImport, sectionFunction, sectionTable, sectionMemory, sectionGlobal,
	sectionExport, sectionStart, sectionElement, sectionDataCount, sectionCode, sectionData,
}

type signature struct{ params, results int }

// module is a rewrite in progress. Everything is added after the module's own
// items, except the tick: as an import it moves the defined functions up by one.
type module struct {
	// The module's own items.
	types     []signature
	functions []signature // imports first
	imports   int
	globals   int
	memories  int
	locals    int
	elements  int

	out [sectionDataCount + 1]vector
	// scalars holds the sections that are not vectors.
	scalars [sectionDataCount + 1]code
	names   code

	// The indices of what is added.
	tick, fuel, stack    uint32
	pairType, tripleType uint32
	references           map[uint32]uint32 // from function to global
}

// Rewrite returns the metered form of a module. It checks structure and
// indices but not types, so the caller must validate both forms.
func Rewrite(binary []byte) ([]byte, error) {
	rest, ok := bytes.CutPrefix(binary, []byte(header))
	if !ok {
		return nil, errors.New("it does not start as a WebAssembly module does")
	}
	var err error
	sections, names := split(&reader{rest: rest, err: &err})
	m := &module{references: map[uint32]uint32{}}
	for _, id := range sectionOrder {
		if r := sections[id]; r != nil && err == nil {
			m.section(id, r)
			if r.more() {
				r.fail("section %d has bytes after its end", id)
			}
		}
		m.extend(id)
	}
	if err != nil {
		return nil, err
	}
	m.keepFunctionNames(names)
	return m.encode(), nil
}

// split finds the sections. Of the custom ones only the names are kept, because
// debugging data describes code that has moved.
func split(r *reader) (sections map[byte]*reader, names []byte) {
	sections = map[byte]*reader{}
	for last := -1; r.more(); {
		id, section := r.byte(), r.part()
		switch place := slices.Index(sectionOrder, id); {
		case id == sectionCustom:
			if string(section.bytes()) == "name" {
				names = section.rest
			}
		case place <= last:
			r.fail("section %d is out of order, or not in WebAssembly 2.0", id)
		default:
			last, sections[id] = place, section
		}
	}
	return sections, names
}

// extend adds the meter's own items to a section.
func (m *module) extend(id byte) {
	out := &m.out[id]
	switch id {
	case sectionType:
		out.add(code{typeFunction, 1, typeI32, 1, typeI32})
		m.pairType = out.add(code{typeFunction, 2, typeI32, typeI32, 0})
		m.tripleType = out.add(code{typeFunction, 3, typeI32, typeI32, typeI32, 0})
	case sectionImport:
		m.tick = out.add(code{}.bytes([]byte(Module)).bytes([]byte(Tick)).with(0, uint32(len(m.types))))
	case sectionGlobal:
		m.globals = out.count
		m.fuel = out.add(code{typeI32, 1}.constant(FuelPerTick).op(opEnd))
		m.stack = out.add(code{typeI32, 1}.constant(Stack).op(opEnd))
	case sectionExport:
		out.add(code{}.bytes([]byte(StackGlobal)).with(kindGlobal, m.stack))
	case sectionCode:
		if m.memories > 0 {
			for _, op := range []byte{memoryCopy, memoryFill} {
				m.out[sectionFunction].add(code{}.u32(m.tripleType))
				out.add(code{}.bytes(m.chunked(op)))
			}
		}
	}
}

// keepFunctionNames keeps the functions' names, for stack traces. Broken names are dropped.
func (m *module) keepFunctionNames(section []byte) {
	const functionNames = 1
	var err error
	for r := (&reader{rest: section, err: &err}); r.more(); {
		if id, part := r.byte(), r.part(); id == functionNames {
			var names vector
			part.each(func() { names.add(code{}.u32(m.function(part)).bytes(part.bytes())) })
			if err == nil {
				m.names = code{}.bytes([]byte("name")).op(functionNames).bytes(names.encode())
			}
		}
	}
}

func (m *module) encode() []byte {
	out := code(header)
	for _, id := range sectionOrder {
		if m.scalars[id] != nil {
			out = out.op(id).bytes(m.scalars[id])
		} else if m.out[id].count > 0 {
			out = out.op(id).bytes(m.out[id].encode())
		}
	}
	if m.names != nil {
		out = out.op(sectionCustom).bytes(m.names)
	}
	return out
}
