package tiny

import "slices"

// Memory is the `memory` that the faulty guests are written for.
const Memory = 16 << 20

// FaultyGuest is a classifier that sends a message with no body to the output "out",
// and misbehaves on any other.
type FaultyGuest struct {
	Name string
	// Detail is part of the failure's detail.
	Detail string
	// Endless says that only the timeout ends it.
	Endless bool

	code    []byte
	helpers []Function
}

const (
	healthy  = "\x01\x00\x00\x00" + "\x07\x00\x00\x00\x03\x00\x00\x00out" + "\x00\x00\x00\x00"
	stray    = "\x01\x00\x00\x00" + "\x07\x00\x00\x00\x03\x00\x00\x00off" + "\x00\x00\x00\x00"
	reserved = "\x01\x00\x00\x00" + "\x07\x00\x00\x00\x03\x00\x00\x00out" + "\x0a\x00\x00\x00\x02\x00\x00\x00CC\x00\x00\x00\x00"
)

// Bytes encodes the faulty guest's module.
func (g FaultyGuest) Bytes() []byte {
	const input = 1024
	ifBody := append(I32(input), 0x28, 2, 0, 0x04, 0x40) // i32.load; if
	return Module{Data: []byte(healthy + stray + reserved), Functions: append(slices.Clip(g.helpers),
		Function{Name: "router_abi_1"},
		Function{Name: "router_buffer", Type: Buffer, Code: I32(input)},
		Function{Name: "router_classify", Type: Handler, Code: slices.Concat(ifBody, g.code, []byte{0x0f, 0x0b}, Answer(0, uint32(len(healthy))))},
	)}.Bytes()
}

// FaultyGuests returns one guest for each way to misbehave.
func FaultyGuests() []FaultyGuest {
	endless := func(name string, helpers []Function, code ...[]byte) FaultyGuest {
		return FaultyGuest{Name: name, Detail: "past its timeout", Endless: true, code: append(slices.Concat(code...), 0x00), helpers: helpers}
	}
	brief := func(name, detail string, helpers []Function, code ...[]byte) FaultyGuest {
		return FaultyGuest{Name: name, Detail: detail, code: slices.Concat(code...), helpers: helpers}
	}
	tree := make([]Function, 40)
	for i := range byte(len(tree) - 1) {
		tree[i].Code = slices.Repeat(Call(First+i+1), 2)
	}
	drop, trap, all := []byte{0x1a}, []byte{0x00}, Grow(Memory>>16-1)
	indirect := append(I32(0), 0x11, Void, 0)
	growTable := slices.Concat([]byte{0xd2, First}, I32(1<<12), []byte{0xfc, 15, 0}, drop)
	fillTable := slices.Concat(I32(0), []byte{0xd2, First, 0xfc, 16, 0, 0xfc, 17, 0})
	// Every one of the buffers at 65536 is the 16 MiB less a page that follow.
	buffers := slices.Concat(all, Fill(1<<16, '\n', Memory-1<<16), Store(1<<16, 1<<16), Store(1<<16+4, Memory-1<<16))
	for size := int32(8); size < 8*4096; size *= 2 {
		buffers = append(buffers, Copy(1<<16+size, 1<<16, size)...)
	}
	return []FaultyGuest{
		endless("loop", nil, Forever()),
		endless("tree", tree, Call(First)),
		endless("fill", nil, all, Forever(Fill(0, 1, Memory))),
		endless("copy", nil, all, Forever(Copy(1, 0, Memory-1))),
		endless("grow", nil, Forever(Grow(1))),
		endless("table", []Function{{}}, Forever(growTable, fillTable)),
		endless("reference", []Function{{}}, Forever([]byte{0xd2, First}, drop)),
		endless("sleep", nil, Store(2048+28, 1<<20), Forever(Call(PollOneoff, 2048, 4096, 1, 8192), drop)),
		endless("flood", nil, buffers, Forever(Call(FdWrite, 1, 1<<16, 4096, 2048), drop)),
		endless("random", nil, all, Forever(Call(RandomGet, 0, Memory), drop)),
		brief("poll", "over the limit", nil, all, Call(PollOneoff, 4096, 4096, 300_000, 0), trap),
		brief("recurse", "nest too deeply", []Function{{Code: Call(First)}}, Call(First), trap),
		brief("indirect", "nest too deeply", []Function{{Code: indirect}}, indirect, trap),
		brief("frames", "nest too deeply", []Function{wide(500)}, Call(First), trap),
		brief("hoard", "raise `memory`", nil, all, Fill(0, 1, Memory), Grow(1), trap),
		brief("exit", "exited with status 3", nil, Call(ProcExit, 3), trap),
		brief("wild", "outside the guest's memory", nil, Answer(0xfffffff0, 32)),
		brief("stray", `output "off"`, nil, Answer(uint32(len(healthy)), uint32(len(stray)))),
		brief("reserved", "reserved", nil, Answer(uint32(len(healthy+stray)), uint32(len(reserved)))),
	}
}

// wide calls itself while it holds n vectors, so each frame is large.
func wide(n int) Function {
	load := append(I32(0), 0xfd, 0, 4, 0)
	return Function{Code: slices.Concat(slices.Repeat(append(I32(0), load...), n), Call(First), slices.Repeat([]byte{0xfd, 11, 4, 0}, n))}
}
