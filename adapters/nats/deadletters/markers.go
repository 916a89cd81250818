package deadletters

import (
	"context"

	"wasmrouter/engine/broker"
)

// withoutMarkers acks the advisories that name a stream's own delete markers, and passes the others on.
// An application may well give up on a marker, which it cannot parse. A delivery with a nil Death is such an advisory.
type withoutMarkers struct{ broker.Session }

func (s withoutMarkers) Receive(ctx context.Context) (broker.SessionEvent, error) {
	for {
		event, err := s.Session.Receive(ctx)
		received, ok := event.(broker.Received)
		if !ok {
			return event, err
		}
		kept := received.Deliveries[:0]
		for _, d := range received.Deliveries {
			if d.Death == nil {
				s.Settle([]broker.Settlement{{Tag: d.Tag, Action: broker.Ack}})
			} else {
				kept = append(kept, d)
			}
		}
		if len(kept) > 0 {
			return broker.Received{Deliveries: kept}, nil
		}
	}
}
