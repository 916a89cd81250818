package sandbox

import "github.com/tetratelabs/wazero/experimental"

// reservedMemory holds one instance's linear memory. It is reserved whole, outside Go's
// heap, so growing copies nothing and a discarded instance's memory is freed at once.
type reservedMemory struct {
	bytes []byte
	// exhausted says that the guest asked for more during this call.
	exhausted bool
}

func (m *reservedMemory) Allocate(_, _ uint64) experimental.LinearMemory { return m }

func (m *reservedMemory) Reallocate(size uint64) []byte {
	if size > uint64(len(m.bytes)) {
		m.exhausted = true
		return nil
	}
	return m.bytes[:size]
}

// Free does nothing, because wazero calls it from inside a guest that exits.
// The instance releases the bytes when it is closed.
func (*reservedMemory) Free() {}
