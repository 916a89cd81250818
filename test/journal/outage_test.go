package journal

import (
	"context"
	"errors"
	"testing"

	"wasmrouter/engine"
	"wasmrouter/engine/parking"
)

// shelfWithoutObjects is a store that goes down between a record and its object.
type shelfWithoutObjects struct{ parking.Shelf }

func (shelfWithoutObjects) Object(context.Context, string) ([]byte, error) {
	return nil, &engine.Outage{Cause: engine.Unreachable, Err: errors.New("the store is down")}
}

func TestAnOutageIsNotADamagedRecord(t *testing.T) {
	b := newBed(t)
	lot := b.lot()
	parked := lot.Park(t.Context(), &engine.Undelivered{
		Route: "orders", Key: "large", Failure: *engine.Fail(engine.Unroutable, ""),
		Delivery: &engine.Delivery{Message: &engine.Envelope{Body: make([]byte, 2<<20)}},
	})
	same(b, "parking", parked.Outcome, engine.Confirmed)
	unreadable := func(lot *parking.Lot) (found bool) {
		for _, err := range lot.Select(t.Context(), parking.Selection{}, parking.Whole) {
			if err == nil {
				t.Fatal("the record was read")
			}
			_, found = errors.AsType[*parking.UnreadableError](err)
		}
		return found
	}
	same(b, "unreadable in an outage", unreadable(&parking.Lot{Shelf: shelfWithoutObjects{lot.Shelf}}), false)
	must(t, b.js.DeleteObjectStore(t.Context(), "test_bodies"))
	same(b, "unreadable without its object", unreadable(lot), true)
}
