package rawjson

import (
	"cmp"
	"slices"
)

// Offsets are 32 bits wide, since neither broker carries a message of 4 GiB.

// checkpointGap is the least number of bytes between two checkpoints of an ArrayIndex.
const checkpointGap = 64

// ArrayIndex finds an element of an array without reading those before it.
// It takes at most an eighth of the array's size.
type ArrayIndex struct {
	array       Value
	length      int
	checkpoints []checkpoint
}

// checkpoint says where one element starts.
type checkpoint struct{ position, offset uint32 }

// IndexArray reads an array once.
func IndexArray(array Value) *ArrayIndex {
	x := &ArrayIndex{array: array}
	nextCheckpoint := 0
	for start := array.skipSeparators(1); start < len(array)-1; start = array.skipSeparators(array.valueEnd(start)) {
		if start >= nextCheckpoint {
			x.checkpoints = append(x.checkpoints, checkpoint{uint32(x.length), uint32(start)})
			nextCheckpoint = start + checkpointGap
		}
		x.length++
	}
	return x
}

// Len returns the number of elements.
func (x *ArrayIndex) Len() int { return x.length }

// At returns the element at a position from 0 to Len-1.
func (x *ArrayIndex) At(position int) Value {
	i, exact := slices.BinarySearchFunc(x.checkpoints, uint32(position), func(c checkpoint, position uint32) int {
		return cmp.Compare(c.position, position)
	})
	if !exact {
		i--
	}
	start := int(x.checkpoints[i].offset)
	for range position - int(x.checkpoints[i].position) {
		start = x.array.skipSeparators(x.array.valueEnd(start))
	}
	return x.array[start:x.array.valueEnd(start)]
}

// ObjectIndex holds an object's members in the order of their names, with only
// the last of a repeated name. It takes four bytes for each member.
type ObjectIndex struct {
	object Value
	// names holds the offset of each name.
	names []uint32
}

// IndexObject reads an object and sorts its names.
func IndexObject(object Value) *ObjectIndex {
	count := 0
	for range object.members() {
		count++
	}
	names := make([]uint32, 0, count)
	for at := range object.members() {
		names = append(names, uint32(at))
	}
	// The last of a repeated name sorts first, which is the one that compacting keeps.
	slices.SortFunc(names, func(a, b uint32) int { return cmp.Or(object.compareNames(int(a), int(b)), cmp.Compare(b, a)) })
	names = slices.CompactFunc(names, func(a, b uint32) bool { return object.compareNames(int(a), int(b)) == 0 })
	return &ObjectIndex{object: object, names: names}
}

// Len returns the number of different names.
func (x *ObjectIndex) Len() int { return len(x.names) }

// Member returns the member that has the name.
func (x *ObjectIndex) Member(name string) (Value, bool) {
	i, found := slices.BinarySearchFunc(x.names, name, func(at uint32, name string) int { return x.object.compareName(int(at), name) })
	if !found {
		return "", false
	}
	_, value := x.member(x.names[i])
	return value, true
}

// At returns the name, which is a String, and the value of the member at a position from 0 to Len-1.
func (x *ObjectIndex) At(position int) (name, value Value) { return x.member(x.names[position]) }

func (x *ObjectIndex) member(at uint32) (name, value Value) {
	nameEnd := x.object.stringEnd(int(at))
	start := x.object.skipSeparators(nameEnd)
	return x.object[at:nameEnd], x.object[start:x.object.valueEnd(start)]
}
