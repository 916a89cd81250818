package meter

const (
	// A frame is estimated from all that the compiler might have to keep in it.
	frameBytes       = 128
	valueBytes       = 16
	instructionBytes = 4

	// leafBytes is the largest frame that needs no stack check, if its function calls nothing.
	leafBytes = 4096

	// instructionsPerFuel is the most instructions that one unit of fuel covers.
	instructionsPerFuel = 32
	// hostCost is the fuel for an instruction that leaves the compiled code.
	hostCost = 256
	// A unit of fuel moves 1<<byteShift bytes or table entries.
	byteShift = 2
	// chunkBytes is how many bytes are filled or copied between ticks.
	chunkBytes = FuelPerTick << byteShift
)

// region is a function or a loop, without the loops in it. A charge is code that subtracts
// fuel. Between two charges, no instruction of a region runs twice.
type region struct {
	// at is where in the output its charge belongs.
	at, size int
	// params says that the loop takes operands.
	params bool
}

// cost discounts a large region, since most passes run little of it. Go, for
// one, makes each function a single loop that every jump goes round.
func (r region) cost() int {
	return min(max(min(r.size+1, instructionsPerFuel), r.size/instructionsPerFuel), FuelPerTick)
}

// body is one function being rewritten.
type body struct {
	*module
	r   *reader
	out code
	// ownLocals counts the function's locals. The two after them are the meter's: the
	// stack left for callees, and scratch.
	ownLocals          int
	stackLeft, scratch uint32
	frame              int
	regions            []region
	// open holds the region of each enclosing block.
	open []int
	// calls means that the function calls another.
	calls bool
	// branchesEarly means that it may branch, return or call before its first loop.
	branchesEarly bool
	dispatch      dispatch
}

func (m *module) body(r *reader, s signature) code {
	b := &body{module: m, r: r, ownLocals: s.params, regions: []region{{}}, open: []int{0}, out: make(code, 0, 2*len(r.rest))}
	var locals vector
	r.each(func() {
		start := r.rest
		b.ownLocals += int(min(r.u32(), maxLocals+1))
		r.valueType()
		locals.add(r.since(start))
	})
	m.locals += b.ownLocals
	if b.ownLocals > maxLocals || m.locals > maxAllLocals {
		r.fail("it has more than %d locals in a function, or %d in all", maxLocals, maxAllLocals)
	}
	locals.add(code{2, typeI32})
	b.stackLeft, b.scratch = uint32(b.ownLocals), uint32(b.ownLocals+1)
	b.frame = frameBytes + valueBytes*b.ownLocals
	for len(b.open) > 0 && r.more() {
		b.instruction()
	}
	if len(b.open) > 0 || r.more() {
		r.fail("a function does not end where its size says")
	}
	return b.charged(locals.encode())
}

// charged appends the rewritten instructions, with a charge before each region.
func (b *body) charged(out code) code {
	// A small frame that calls nothing fits in the stack's slack.
	if b.calls || b.frame > leafBytes {
		out = out.with(opGlobalGet, b.stack).constant(min(b.frame, Stack+1)).op(opSub).with(opLocalTee, b.stackLeft).
			constant(0).op(opLtS, opIf, typeNone).constant(-1).with(opCall, b.tick).op(opUnreachable, opEnd)
	}
	// A short function is paid for by its caller if it only computes, and by its
	// first loop if it goes straight there.
	if entry := b.regions[0]; entry.size > instructionsPerFuel || b.calls && (b.branchesEarly || len(b.regions) == 1) {
		out = b.checkAtLoopHead(b.spend(out.op(opLoop, typeNone), entry.cost())).op(opEnd)
	}
	from := 0
	for _, loop := range b.regions[1:] {
		out = b.spend(out.op(b.out[from:loop.at]...), loop.cost())
		from = loop.at
		if loop.params {
			out = b.checkFuel(out)
		} else {
			out = b.checkAtLoopHead(out)
		}
	}
	return out.op(b.out[from:]...)
}

// checkAtLoopHead is checkFuel for the head of a loop. It goes round again after a tick,
// so the usual path never joins one on which a call has emptied the registers.
func (m *module) checkAtLoopHead(c code) code {
	return m.refuel(c.constant(0).op(opLtS, opIf, typeNone)).op(opBr, 1, opEnd)
}

// spend takes fuel, and leaves what remains on the operand stack.
func (m *module) spend(c code, cost int) code {
	return c.with(opGlobalGet, m.fuel).constant(cost).op(opSub).with(opGlobalSet, m.fuel).with(opGlobalGet, m.fuel)
}

// checkFuel ticks if the fuel on the operand stack has run out.
func (m *module) checkFuel(c code) code {
	return m.refuel(c.constant(0).op(opLtS, opIf, typeNone)).op(opEnd)
}

func (m *module) refuel(c code) code {
	return c.constant(0).with(opCall, m.tick).with(opGlobalSet, m.fuel)
}

func (b *body) instruction() {
	r, current := b.r, b.open[len(b.open)-1]
	b.regions[current].size++
	b.frame += instructionBytes
	start := r.rest
	op := r.byte()
	if len(b.regions) == 1 && (op == opIf || op >= opBr && op <= opCallIndirect) {
		b.branchesEarly = true
	}
	switch op {
	case opLocalGet, opLocalSet, opLocalTee:
		r.index("local", b.ownLocals)
	case opGlobalGet, opGlobalSet:
		r.index("global", b.globals)
	case opBlock, opIf:
		b.blockType()
		b.open = append(b.open, current)
	case opLoop:
		params := b.blockType().params > 0
		b.open = append(b.open, len(b.regions))
		b.regions = append(b.regions, region{at: len(b.out) + len(r.since(start)), params: params})
		if !params {
			b.findDispatch()
		}
	case opI32Const:
		if b.directJump() {
			return
		}
		r.skipNumber()
	case opEnd:
		b.open = b.open[:len(b.open)-1]
		b.dispatch.intact = min(b.dispatch.intact, len(b.open))
	case opCall:
		if callee := r.index("function", len(b.functions)); *r.err == nil {
			b.beforeCall(b.functions[callee])
			b.out = b.out.with(opCall, b.newIndex(callee))
		}
		return
	case opCallIndirect:
		b.beforeCall(b.signature(r))
		r.u32()
	case opRefFunc:
		b.out = b.out.with(opGlobalGet, b.reference(b.function(r)))
		return
	case opMemoryGrow:
		r.u32()
		b.out = b.checkFuel(b.spend(b.out, hostCost))
	case opBulk:
		b.bulk(start)
		return
	default:
		r.skipOperands(op)
	}
	b.out = b.out.op(r.since(start)...)
}

func (b *body) blockType() (s signature) {
	switch r := b.r; {
	case r.more() && r.rest[0] == typeNone:
		r.byte()
	case r.more() && r.rest[0]&0xc0 == 0x40: // a negative number
		r.valueType()
	default:
		s = b.signature(r)
		b.addToFrame(s)
	}
	return s
}

func (b *body) addToFrame(s signature) { b.frame += valueBytes * (s.params + s.results) }

// beforeCall tells the callee how much stack it has. Every call does so, which
// leaves nothing to undo on the many ways out of a function.
func (b *body) beforeCall(callee signature) {
	b.addToFrame(callee)
	b.calls = true
	// This pays for a callee that does not charge for itself.
	b.regions[b.open[len(b.open)-1]].size += instructionsPerFuel / 4
	b.out = b.out.with(opLocalGet, b.stackLeft).with(opGlobalSet, b.stack)
}

// reference returns a constant global to read in place of ref.func, for which
// wazero allocates each time and frees only with the instance.
func (m *module) reference(function uint32) uint32 {
	global, ok := m.references[function]
	if !ok {
		global = m.out[sectionGlobal].add(code{typeFuncref, 0}.with(opRefFunc, function).op(opEnd))
		m.references[function] = global
	}
	return global
}

// bulk rewrites the prefixed instruction that starts at start.
func (b *body) bulk(start []byte) {
	r := b.r
	switch op := r.u32(); {
	case op < memoryInit: // saturating conversions
	case op == dataDrop, op == elemDrop, op == tableSize:
		r.u32()
	case op == memoryCopy, op == memoryFill:
		r.index("memory", b.memories)
		if op == memoryCopy {
			r.index("memory", b.memories)
		}
		// With too little fuel, the work goes to a function that ticks as it does it.
		helper := uint32(len(b.functions)) + 1 + op - memoryCopy
		b.spendLength()
		b.out = b.out.constant(0).op(opLtS, opIf).signed(int64(b.pairType)).
			with(opLocalGet, b.scratch).with(opCall, helper).
			op(opElse).with(opLocalGet, b.scratch).op(r.since(start)...).op(opEnd)
		return
	case op <= tableFill:
		// The limits on tables and on the module's size keep one of these short.
		r.u32()
		if op != tableGrow && op != tableFill {
			r.u32()
		}
		b.out = b.checkFuel(b.spend(b.out, hostCost))
		b.spendLength()
		b.out = b.checkFuel(b.out).with(opLocalGet, b.scratch)
	default:
		r.fail("the opcode 0xfc %d is not in WebAssembly 2.0", op)
	}
	b.out = b.out.op(r.since(start)...)
}

// spendLength pays for the length on the operand stack. It moves the length to
// scratch, and leaves the remaining fuel in its place. The shift keeps the
// cost positive.
func (b *body) spendLength() {
	b.out = b.out.with(opLocalSet, b.scratch).
		with(opGlobalGet, b.fuel).with(opLocalGet, b.scratch).constant(byteShift).op(opShrU, opSub).
		with(opGlobalSet, b.fuel).with(opGlobalGet, b.fuel)
}

// chunked returns a function that does memory.copy or memory.fill, and ticks
// before each chunk. Out of bounds it traps too, but may have written some chunks.
func (m *module) chunked(op byte) code {
	const to, from, length = 0, 1, 2 // For a fill, from is the value.
	instruction := code{opBulk, op, 0}
	if op == memoryCopy {
		instruction = instruction.op(0)
	}
	move := func(c code, local uint32, op byte) code {
		return c.with(opLocalGet, local).constant(chunkBytes).op(op).with(opLocalSet, local)
	}
	c := m.refuel(code{0, opLoop, typeNone}).with(opLocalGet, length).constant(chunkBytes).op(opGtU, opIf, typeNone)
	c = move(c, length, opSub)
	if op == memoryCopy {
		// A copy upwards starts from the end, in case the ranges overlap.
		c = c.op(opLocalGet, to, opLocalGet, from, opGtU, opIf, typeNone).
			op(opLocalGet, to, opLocalGet, length, opAdd, opLocalGet, from, opLocalGet, length, opAdd).
			constant(chunkBytes).op(instruction...).op(opBr, 2, opEnd)
	}
	c = move(c.op(opLocalGet, to, opLocalGet, from).constant(chunkBytes).op(instruction...), to, opAdd)
	if op == memoryCopy {
		c = move(c, from, opAdd)
	}
	return c.op(opBr, 1, opEnd, opEnd, opLocalGet, to, opLocalGet, from, opLocalGet, length).op(instruction...).op(opEnd)
}
