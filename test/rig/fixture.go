package rig

import (
	"fmt"
	"maps"
	"testing"
)

// Fixture is a Rig that remembers where each message must end, for tests that
// cause a fault and then account for every message. A package embeds it and adds
// its own routes and links.
type Fixture struct {
	*Rig
	T *testing.T
	// Router is the running router, for tests that have one at a time.
	Router *Router
	// Sent holds the messages that must arrive.
	Sent []Message
	// MustPark holds the messages that must be parked.
	MustPark Reasons
	batches  int
}

// NewFixture returns a fixture that expects no messages yet.
func NewFixture(t *testing.T, r *Rig) *Fixture {
	return &Fixture{Rig: r, T: t, MustPark: Reasons{}}
}

// Batch returns n messages with ids that the fixture has not used.
func (f *Fixture) Batch(n, size int) []Message {
	f.batches++
	return Messages(fmt.Sprint("batch", f.batches), n, size)
}

// Expect notes that the messages must arrive, except those in MustPark. It returns them all.
func (f *Fixture) Expect(messages []Message) []Message {
	for _, m := range messages {
		if f.MustPark[m.ID] == "" {
			f.Sent = append(f.Sent, m)
		}
	}
	return messages
}

// CheckArrived requires that arrived has every expected message intact, no other, and at most so many extra copies.
func (f *Fixture) CheckArrived(arrived []Message, duplicates int) {
	f.T.Helper()
	diff := Account(f.Sent, arrived)
	f.T.Logf("of %d messages: %d missing, %d duplicated", len(f.Sent), len(diff.Missing), len(diff.Duplicated))
	if !diff.Within(duplicates) {
		f.T.Errorf("%s; at most %d may be duplicated", diff, duplicates)
	}
}

// CheckParked requires that exactly these messages are parked, once each.
func (f *Fixture) CheckParked(want Reasons) {
	f.T.Helper()
	parked := f.Parked()
	if !maps.Equal(ReasonsOf(f.T, parked), want) {
		f.T.Errorf("%d messages are parked, want %v: %+v", len(parked), want, parked[:min(len(parked), 10)])
	}
}

// Reasons maps the id of each parked message to its reason.
type Reasons = map[string]string

// ReasonsOf returns the reasons in a listing. No message may be parked twice.
func ReasonsOf(tb testing.TB, parked []Parked) Reasons {
	tb.Helper()
	byID := Reasons{}
	for _, p := range parked {
		byID[p.MessageID] = p.Reason
	}
	Equal(tb, "parked records", len(parked), len(byID))
	return byID
}
