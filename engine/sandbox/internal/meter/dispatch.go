package meter

// dispatch is a loop that does nothing first but branch on a local:
//
//	loop  block ... block  local.get  br_table
//
// Go builds every function this way, and jumps by setting the local and going round.
// A jump forwards repeats nothing, so it is sent straight to its block and is
// not charged. That saves about as much time as the charges cost.
type dispatch struct {
	local uint32
	// loop and targets are indexes into body.open. Those below intact have not ended.
	loop, intact int
	targets      []int
}

// findDispatch looks ahead from the head of the innermost open block, a loop.
func (b *body) findDispatch() {
	r := reader{rest: b.r.rest, err: new(error)}
	d := dispatch{loop: len(b.open) - 1, intact: len(b.open)}
	op := r.byte()
	for ; op == opBlock && r.byte() == typeNone; op = r.byte() {
		d.intact++
	}
	d.local = r.u32()
	if op != opLocalGet || r.byte() != opBrTable {
		return
	}
	r.each(func() { d.targets = append(d.targets, d.intact-1-int(r.index("label", d.intact))) })
	if *r.err == nil {
		b.dispatch = d
	}
}

// directJump reads the rest of a forward jump, if one starts with the i32.const
// whose opcode was just read, and writes the direct form.
func (b *body) directJump() bool {
	d := &b.dispatch
	if d.intact <= d.loop+1 {
		return false
	}
	r := reader{rest: b.r.rest, err: new(error)}
	entry := r.index("entry", len(d.targets))
	if *r.err != nil || r.since(b.r.rest)[len(r.since(b.r.rest))-1]&0x40 != 0 { // not a small positive number
		return false
	}
	innermost, target := len(b.open)-1, d.targets[entry]
	if target <= d.loop || target >= d.intact ||
		r.byte() != opLocalSet || r.u32() != d.local || r.byte() != opBr || r.u32() != uint32(innermost-d.loop) || *r.err != nil {
		return false
	}
	b.r.rest = r.rest
	b.out = b.out.constant(int(entry)).with(opLocalSet, d.local).with(opBr, uint32(innermost-target))
	return true
}
