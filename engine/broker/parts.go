package broker

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"slices"
)

// PartKey stands for one part of a message at one output. It is a hash of the output, and of the part's
// place and content, so it is the same in every attempt and in a redrive. A whole message has the zero PartKey.
type PartKey uint64

// PartKeys is a sorted set of keys. It is stored as one text, which has 8 bytes for each key, in base64.
type PartKeys []PartKey

const partKeySize = 8

// Has reports whether key is in the set.
func (keys PartKeys) Has(key PartKey) bool {
	_, found := slices.BinarySearch(keys, key)
	return found
}

// With returns a set that also has more.
func (keys PartKeys) With(more ...PartKey) PartKeys {
	all := slices.Concat(keys, more)
	slices.Sort(all)
	return slices.Compact(all)
}

func (keys PartKeys) String() string {
	packed := make([]byte, 0, partKeySize*len(keys))
	for _, key := range keys {
		packed = binary.BigEndian.AppendUint64(packed, uint64(key))
	}
	return base64.StdEncoding.EncodeToString(packed)
}

// MarshalText implements encoding.TextMarshaler.
func (keys PartKeys) MarshalText() ([]byte, error) { return []byte(keys.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (keys *PartKeys) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil || len(packed)%partKeySize != 0 {
		return errors.New("the confirmed parts are not keys of 8 bytes in base64")
	}
	var read []PartKey
	for key := range slices.Chunk(packed, partKeySize) {
		read = append(read, PartKey(binary.BigEndian.Uint64(key)))
	}
	*keys = PartKeys{}.With(read...)
	return nil
}
