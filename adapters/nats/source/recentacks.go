package source

import "wasmrouter/adapters/nats/natsconn"

// A session remembers the acks of recentPages*recentPageSize sequences.
const recentPages, recentPageSize = 32, 1024

// recentAcks remembers acked positions, each until the next with the same place in the table. A page is allocated at its first use.
type recentAcks [recentPages]*[recentPageSize]uint64

// entryOf returns a position's place, and one number for the rest of its sequence and its time.
// Two positions at one place have the same number only by a coincidence of 64 bits.
func entryOf(at natsconn.Position) (page, index, entry uint64) {
	const oddConstant = 0x9e3779b97f4a7c15
	lap := at.Sequence / (recentPages * recentPageSize)
	return at.Sequence / recentPageSize % recentPages, at.Sequence % recentPageSize, uint64(at.Stored) + (lap+1)*oddConstant
}

func (r *recentAcks) add(at natsconn.Position) {
	page, index, entry := entryOf(at)
	if r[page] == nil {
		r[page] = new([recentPageSize]uint64)
	}
	r[page][index] = entry
}

func (r *recentAcks) has(at natsconn.Position) bool {
	page, index, entry := entryOf(at)
	return r[page] != nil && r[page][index] == entry
}
