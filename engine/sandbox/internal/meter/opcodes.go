package meter

import "slices"

const (
	typeI32      = 0x7f
	typeFuncref  = 0x70
	typeFunction = 0x60
	typeNone     = 0x40

	opUnreachable  = 0x00
	opBlock        = 0x02
	opLoop         = 0x03
	opIf           = 0x04
	opElse         = 0x05
	opEnd          = 0x0b
	opBr           = 0x0c
	opBrIf         = 0x0d
	opBrTable      = 0x0e
	opReturn       = 0x0f
	opCall         = 0x10
	opCallIndirect = 0x11
	opSelectTyped  = 0x1c
	opLocalGet     = 0x20
	opLocalSet     = 0x21
	opLocalTee     = 0x22
	opGlobalGet    = 0x23
	opGlobalSet    = 0x24
	opTableGet     = 0x25
	opTableSet     = 0x26
	opMemorySize   = 0x3f
	opMemoryGrow   = 0x40
	opI32Const     = 0x41
	opI64Const     = 0x42
	opF32Const     = 0x43
	opF64Const     = 0x44
	opLtS          = 0x48
	opGtU          = 0x4b
	opAdd          = 0x6a
	opSub          = 0x6b
	opShrU         = 0x76
	opRefNull      = 0xd0
	opRefIsNull    = 0xd1
	opRefFunc      = 0xd2
	opBulk         = 0xfc
	opSIMD         = 0xfd
)

// These follow opBulk.
const (
	memoryInit = iota + 8
	dataDrop
	memoryCopy
	memoryFill
	tableInit
	elemDrop
	tableCopy
	tableGrow
	tableSize
	tableFill
)

// simdGaps are the numbers below 256 that name no vector instruction.
var simdGaps = []uint32{154, 162, 165, 166, 175, 176, 178, 179, 180, 187, 194, 197, 198, 207, 208, 210, 211, 212, 226, 238}

// skipOperands passes over the operands of an instruction that is copied as it is.
func (r *reader) skipOperands(op byte) {
	switch {
	case op >= 0x45 && op <= 0xc4: // arithmetic
	case op >= 0x28 && op <= 0x3e: // loads and stores
		r.skipAccess()
	case op == opI32Const, op == opI64Const:
		r.skipNumber()
	case op <= 0x01, op == opElse, op == opEnd, op == opReturn, op == 0x1a, op == 0x1b, op == opRefIsNull:
	case op == opBr, op == opBrIf, op == opTableGet, op == opTableSet, op == opMemorySize, op == opMemoryGrow:
		r.u32()
	case op == opBrTable:
		r.each(func() { r.u32() })
		r.u32()
	case op == opSelectTyped:
		r.each(r.valueType)
	case op == opF32Const:
		r.take(4)
	case op == opF64Const:
		r.take(8)
	case op == opRefNull:
		r.valueType()
	case op == opSIMD:
		r.skipSIMD()
	default:
		r.fail("the opcode %#x is not in WebAssembly 2.0", op)
	}
}

func (r *reader) skipAccess() {
	// A higher alignment is a flag of later versions, which adds an operand.
	if align := r.u32(); align > 4 {
		r.fail("the alignment %d is not in WebAssembly 2.0", align)
	}
	r.u32()
}

func (r *reader) skipSIMD() {
	start := r.rest
	switch op := r.u32(); {
	case op > 255, slices.Contains(simdGaps, op):
		r.fail("the opcode 0xfd %d is not in WebAssembly 2.0", op)
	case len(r.since(start)) > 1+int(op>>7):
		// wazero would take the padding for further instructions.
		r.fail("the opcode 0xfd %d is padded", op)
	case op <= 11, op == 92, op == 93: // loads and stores
		r.skipAccess()
	case op <= 13: // a constant or a shuffle
		r.take(16)
	case op >= 21 && op <= 34: // one lane
		r.byte()
	case op >= 84 && op <= 91: // loads and stores of one lane
		r.skipAccess()
		r.byte()
	}
}
