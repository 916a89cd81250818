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

// logWithoutObjects is a store that goes down between a record and its object.
type logWithoutObjects struct{ store.RecordLog }

func (logWithoutObjects) Object(context.Context, string) ([]byte, error) {
	return nil, &broker.OutageError{Cause: broker.Unreachable, Err: errors.New("the store is down")}
}

func TestAnOutageIsNotADamagedRecord(t *testing.T) {
	s := newServer(t)
	parked := s.parkingStore()
	evidence := parked.Park(t.Context(), &delivery.Undelivered{
		Route: "orders", Key: "large", Failure: *message.NewFailure(message.Unroutable, ""),
		Delivery: &broker.Delivery{Message: &message.Message{Body: make([]byte, 2<<20)}},
	})
	expectEqual(s, "parking", evidence.Outcome, broker.Confirmed)
	unreadable := func(parked *parking.Store) (found bool) {
		for _, err := range parked.Select(t.Context(), parking.Selection{}, parking.Whole) {
			if err == nil {
				t.Fatal("the record was read")
			}
			_, found = errors.AsType[*store.UnreadableError](err)
		}
		return found
	}
	expectEqual(s, "unreadable in an outage", unreadable(&parking.Store{Log: logWithoutObjects{parked.Log}}), false)
	must(t, s.js.DeleteObjectStore(t.Context(), "test_bodies"))
	expectEqual(s, "unreadable without its object", unreadable(parked), true)
}
