package source

import (
	"cmp"
	"slices"

	"wasmrouter/adapters/nats/natsconn"
)

// finishedRange says that the route has finished each of its messages from one
// sequence through another. One message that waits for a retry keeps the consumer's
// ack floor low, and these ranges keep a new consumer from repeating all above it.
type finishedRange struct {
	From    uint64 `json:"from"`
	Through uint64 `json:"through"`
	// Stored is when the newest of them was stored, in Unix nanoseconds. A
	// message stored later is another one, at a sequence that was used again.
	Stored int64 `json:"stored"`
}

func (r finishedRange) has(at natsconn.Position) bool {
	return r.From <= at.Sequence && at.Sequence <= r.Through && at.Stored <= r.Stored
}

// without returns what is left of the range without some sequences, which are in ascending order.
func (r finishedRange) without(sequences []uint64) (parts []finishedRange) {
	first, _ := slices.BinarySearch(sequences, r.From)
	for _, sequence := range sequences[first:] {
		if sequence > r.Through {
			break
		}
		if sequence > r.From {
			parts = append(parts, finishedRange{r.From, sequence - 1, r.Stored})
		}
		r.From = sequence + 1
	}
	if r.From <= r.Through {
		parts = append(parts, r)
	}
	return parts
}

// compactFinished drops the ranges that the floor or another range covers. Beyond
// maxRanges it drops the shortest too, whose messages a new consumer would repeat.
func compactFinished(ranges []finishedRange, floor uint64) (kept []finishedRange) {
	slices.SortFunc(ranges, func(a, b finishedRange) int {
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(b.Through, a.Through), cmp.Compare(b.Stored, a.Stored))
	})
	for _, r := range ranges {
		if r.Through > floor && (len(kept) == 0 || !kept[len(kept)-1].has(natsconn.Position{Sequence: r.Through, Stored: r.Stored})) {
			kept = append(kept, r)
		}
	}
	if len(kept) > maxRanges {
		slices.SortStableFunc(kept, func(a, b finishedRange) int { return cmp.Compare(b.Through-b.From, a.Through-a.From) })
		return compactFinished(kept[:maxRanges], floor)
	}
	return kept
}

// finishedUnder joins the ranges of a checkpoint, which may be nil, and of a session. A
// range says nothing about other subjects, so those made under another filter are left out.
func finishedUnder(filters []string, floor uint64, cp *checkpoint, session sessionReport) []finishedRange {
	var ranges []finishedRange
	if cp != nil && natsconn.SameSet(cp.Filters.Current.Subjects, filters) {
		ranges = append(ranges, cp.Finished...)
	}
	if cp != nil && natsconn.SameSet(session.filters, filters) && closeInTime(session.streamCreated, cp.StreamCreated) {
		ranges = append(ranges, session.finished...)
	}
	return compactFinished(ranges, floor)
}

func (c *comparison) mergeFinished() {
	if c.source.conf.Consumer == "" { // whoever creates a named consumer again decides what it delivers
		c.next.Finished = finishedUnder(c.snapshot.filters(), c.next.Floor, c.previous, c.session)
	}
}
