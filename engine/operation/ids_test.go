package operation

import "testing"

func TestIDsMergeAndStayWithinTheirBound(t *testing.T) {
	set := IDSet{}.with([]uint64{5, 1, 9}).with([]uint64{2, 5, 4, 3})
	if got := set.String(); got != "1-5, 9" || set.Incomplete {
		t.Errorf("got %q, incomplete: %t", got, set.Incomplete)
	}
	var scattered []uint64
	for i := range uint64(MaxIDRanges - 2) {
		scattered = append(scattered, 11+2*i)
	}
	full := set.with(scattered)
	over := full.with([]uint64{1 << 40})
	if full.Incomplete || !over.Incomplete || over.Count() != MaxIDRanges+4 || set.Count() != 6 {
		t.Errorf("at the bound: %t; past it: %t with %d ids; the first set has %d", full.Incomplete, over.Incomplete, over.Count(), set.Count())
	}
}
