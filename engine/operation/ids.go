package operation

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// MaxIDRanges bounds an IDSet, since an operation's entry is written whole at each step.
const MaxIDRanges = 1000

// IDSet is the ids of some records.
type IDSet struct {
	// Ranges are in ascending order, and do not touch. Each has its first id and its last.
	Ranges [][2]uint64 `json:"ranges"`
	// Incomplete means that further ids did not fit.
	Incomplete bool `json:"incomplete,omitempty"`
}

// with returns a set that also has ids, which may be in any order and in s already.
func (s IDSet) with(ids []uint64) IDSet {
	all := slices.Clone(s.Ranges)
	for _, id := range ids {
		all = append(all, [2]uint64{id, id})
	}
	slices.SortFunc(all, func(a, b [2]uint64) int { return cmp.Compare(a[0], b[0]) })
	merged := all[:0]
	for _, r := range all {
		if last := len(merged) - 1; last >= 0 && r[0] <= merged[last][1]+1 {
			merged[last][1] = max(merged[last][1], r[1])
		} else {
			merged = append(merged, r)
		}
	}
	return IDSet{Ranges: merged[:min(len(merged), MaxIDRanges)], Incomplete: s.Incomplete || len(merged) > MaxIDRanges}
}

// Count returns how many ids the set has.
func (s IDSet) Count() (n uint64) {
	for _, r := range s.Ranges {
		n += r[1] - r[0] + 1
	}
	return n
}

// String lists the ids, as in "1-40, 43".
func (s IDSet) String() string {
	texts := make([]string, len(s.Ranges))
	for i, r := range s.Ranges {
		texts[i] = strconv.FormatUint(r[0], 10)
		if r[1] > r[0] {
			texts[i] += "-" + strconv.FormatUint(r[1], 10)
		}
	}
	return strings.Join(texts, ", ")
}
