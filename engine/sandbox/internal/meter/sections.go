package meter

const (
	kindFunction = 0
	kindGlobal   = 3
)

// section rewrites one section.
func (m *module) section(id byte, r *reader) {
	out := &m.out[id]
	copyEach := func(read func()) int {
		return r.each(func() {
			start := r.rest
			read()
			out.add(r.since(start))
		})
	}
	switch id {
	case sectionType:
		copyEach(func() { m.types = append(m.types, r.signature()) })
	case sectionImport:
		m.imports = copyEach(func() { m.imported(r) })
	case sectionFunction:
		copyEach(func() { m.functions = append(m.functions, m.signature(r)) })
	case sectionTable:
		m.tables(r)
	case sectionMemory:
		m.memories = copyEach(func() { r.limits() })
	case sectionGlobal:
		r.each(func() { out.add(m.expression(r, code{r.byte(), r.byte()})) })
	case sectionExport:
		r.each(func() { out.add(m.export(r)) })
	case sectionStart:
		m.scalars[id] = code{}.u32(m.function(r))
	case sectionElement:
		r.each(func() { out.add(m.element(r)) })
	case sectionDataCount:
		m.scalars[id] = code{}.u32(r.u32())
	case sectionCode:
		r.each(func() {
			if i := m.imports + out.count; i < len(m.functions) {
				out.add(code{}.bytes(m.body(r.part(), m.functions[i])))
			} else {
				r.fail("it has more bodies than functions")
			}
		})
	case sectionData:
		copyEach(func() { m.data(r) })
	}
}

func (r *reader) signature() signature {
	if form := r.byte(); form != typeFunction {
		r.fail("the type %#x is not in WebAssembly 2.0", form)
	}
	return signature{params: r.each(r.valueType), results: r.each(r.valueType)}
}

// signature reads a type's index.
func (m *module) signature(r *reader) signature {
	if i := r.index("type", len(m.types)); *r.err == nil {
		return m.types[i]
	}
	return signature{}
}

// function reads a function's index, and returns its new one.
func (m *module) function(r *reader) uint32 { return m.newIndex(r.index("function", len(m.functions))) }

func (m *module) newIndex(function uint32) uint32 {
	if function >= m.tick {
		return function + 1
	}
	return function
}

func (m *module) imported(r *reader) {
	from, name := r.bytes(), r.bytes()
	if r.byte() != kindFunction || string(from) == Module {
		r.fail("it imports %.80q from %.80q, which the host does not provide", name, from)
	}
	m.functions = append(m.functions, m.signature(r))
}

func (r *reader) limits() (least, most uint32) {
	switch flags := r.byte(); flags {
	case 0:
		return r.u32(), ^uint32(0)
	case 1:
		return r.u32(), r.u32()
	default:
		r.fail("shared and 64-bit memories are not in WebAssembly 2.0")
		return 0, 0
	}
}

// tables gives each table an equal share of the entries that are left to grow into.
func (m *module) tables(r *reader) {
	type table struct {
		kind        byte
		least, most uint32
	}
	var tables []table
	spare := int64(TableEntries)
	r.each(func() {
		t := table{kind: r.byte()}
		t.least, t.most = r.limits()
		tables = append(tables, t)
		spare -= int64(max(t.least, 1))
		if spare < 0 {
			r.fail("its tables start with more than %d entries", TableEntries)
		}
	})
	for _, t := range tables {
		most := min(t.most, max(t.least, 1)+uint32(spare/int64(len(tables))))
		m.out[sectionTable].add(code{t.kind, 1}.u32(t.least).u32(most))
	}
}

// expression appends a constant expression to out.
func (m *module) expression(r *reader, out code) code {
	start := r.rest
	switch op := r.byte(); op {
	case opRefFunc:
		out = out.with(op, m.function(r))
	case opI32Const, opI64Const, opF32Const, opF64Const, opRefNull, opSIMD:
		r.skipOperands(op)
		out = out.op(r.since(start)...)
	default: // This includes global.get, which may read only an imported global.
		r.fail("the opcode %#x is not a constant", op)
	}
	if r.byte() != opEnd {
		r.fail("a constant of several instructions is not in WebAssembly 2.0")
	}
	return out.op(opEnd)
}

func (m *module) export(r *reader) code {
	out := code{}.bytes(r.bytes())
	switch kind := r.byte(); kind {
	case kindFunction:
		return out.with(kind, m.function(r))
	case kindGlobal:
		return out.with(kind, r.index("global", m.globals))
	default:
		return out.with(kind, r.u32())
	}
}

func (m *module) element(r *reader) code {
	const inactive, explicit, expressions = 1, 2, 4
	flags := r.index("element kind", 8)
	out := code{}.u32(flags)
	if flags&(inactive|explicit) == explicit {
		out = out.u32(r.u32())
	}
	if flags&inactive == 0 {
		out = m.expression(r, out)
	}
	if flags&(inactive|explicit) != 0 {
		out = out.op(r.byte())
	}
	var items code
	count := r.each(func() {
		m.elements++
		if m.elements > TableEntries {
			r.fail("its element segments have more than %d entries", TableEntries)
		}
		if flags&expressions != 0 {
			items = m.expression(r, items)
		} else {
			items = items.u32(m.function(r))
		}
	})
	return out.u32(uint32(count)).op(items...)
}

func (m *module) data(r *reader) {
	const passive, explicit = 1, 2
	kind := r.index("data kind", 3)
	if kind == explicit {
		r.u32()
	}
	if kind != passive {
		m.expression(r, nil)
	}
	r.bytes()
}
