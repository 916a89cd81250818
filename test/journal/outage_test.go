package journal

import (
	"context"
	"errors"
	"testing"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

// shelfWithoutObjects is a store that goes down between a record and its object.
type shelfWithoutObjects struct{ store.RecordLog }

func (shelfWithoutObjects) Object(context.Context, string) ([]byte, error) {
	return nil, &broker.OutageError{Cause: broker.Unreachable, Err: errors.New("the store is down")}
}

func TestAnOutageIsNotADamagedRecord(t *testing.T) {
	b := newBed(t)
	lot := b.lot()
	parked := lot.Park(t.Context(), &delivery.Undelivered{
		Route: "orders", Key: "large", Failure: *message.NewFailure(message.Unroutable, ""),
		Delivery: &broker.Delivery{Message: &message.Message{Body: make([]byte, 2<<20)}},
	})
	same(b, "parking", parked.Outcome, broker.Confirmed)
	unreadable := func(lot *parking.Store) (found bool) {
		for _, err := range lot.Select(t.Context(), parking.Selection{}, parking.Whole) {
			if err == nil {
				t.Fatal("the record was read")
			}
			_, found = errors.AsType[*store.UnreadableError](err)
		}
		return found
	}
	same(b, "unreadable in an outage", unreadable(&parking.Store{Log: shelfWithoutObjects{lot.Log}}), false)
	must(t, b.js.DeleteObjectStore(t.Context(), "test_bodies"))
	same(b, "unreadable without its object", unreadable(lot), true)
}
