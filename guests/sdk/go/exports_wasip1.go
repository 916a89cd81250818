package guest

import (
	"cmp"
	"unsafe"
)

// The host holds addresses into these, so they are kept from the collector.
var input, output []byte

// The host calls these. Linters do not know go:wasmexport, and would find all of this file unused.
var _, _, _, _, _, _, _ = routerABI1, routerHandlers, routerBuffer, routerInit, routerClassify, routerDeadLetter, routerTransform

func address(b []byte) uint32 { return uint32(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

func answer(b []byte) uint64 {
	output = b
	return uint64(address(b))<<32 | uint64(len(b))
}

//go:wasmexport router_abi_1
func routerABI1() {}

// Every guest has all the exports, so this tells the host which are real.
//
//go:wasmexport router_handlers
func routerHandlers() (mask uint32) {
	if handlers.configure != nil {
		mask |= 1
	}
	if handlers.classify != nil {
		mask |= 2
	}
	if handlers.deadLetter != nil {
		mask |= 4
	}
	if handlers.transform != nil {
		mask |= 8
	}
	return mask
}

//go:wasmexport router_buffer
func routerBuffer(size uint32) uint32 {
	if int(size) > len(input) {
		input = nil // lets the collector reuse the old buffer for the new one
		input = make([]byte, size)
	}
	return address(input)
}

//go:wasmexport router_init
func routerInit(size uint32) uint64 {
	if err := handlers.configure(input[:size]); err != nil {
		// An empty answer would mean success.
		return answer([]byte(cmp.Or(err.Error(), "an error with no text")))
	}
	return 0
}

//go:wasmexport router_classify
func routerClassify(size uint32) uint64 {
	return answer(appendVerdict(output[:0], handlers.classify(readMessage(input[:size]))))
}

//go:wasmexport router_dead_letter
func routerDeadLetter(size uint32) uint64 {
	return answer(appendRuling(output[:0], handlers.deadLetter(readCase(input[:size]))))
}

//go:wasmexport router_transform
func routerTransform(size uint32) uint64 {
	result, err := handlers.transform(readMessage(input[:size]))
	if err != nil {
		return answer(appendVerdict(output[:0], Refuse(err.Error())))
	}
	return answer(appendResult(output[:0], result))
}
