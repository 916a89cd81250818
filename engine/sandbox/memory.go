package sandbox

import "github.com/tetratelabs/wazero/experimental"

// arena holds one instance's linear memory. It is reserved whole, outside Go's
// heap, so growing copies nothing and a discarded instance is gone at once.
type arena struct {
	bytes []byte
	// exhausted says that the guest asked for more during this call.
	exhausted bool
}

func (a *arena) Allocate(_, _ uint64) experimental.LinearMemory { return a }

func (a *arena) Reallocate(size uint64) []byte {
	if size > uint64(len(a.bytes)) {
		a.exhausted = true
		return nil
	}
	return a.bytes[:size]
}

// Free does nothing, because wazero calls it from inside a guest that exits.
// The instance releases the bytes when it is closed.
func (*arena) Free() {}
