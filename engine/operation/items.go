package operation

import (
	"context"
	"crypto/sha256"
	"fmt"
	"iter"
	"slices"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/route"
	"wasmrouter/engine/store"
)

// Item is one message of an operation.
type Item struct {
	// Entry locates a parked record. For a replayed message it has only an ID, which is the sequence in its stream.
	Entry store.Entry
	// Record is nil for a replayed message.
	Record   *parking.Record
	Delivery *broker.Delivery
}

// Items yields an operation's messages for one route, in order. It goes on after an *UnreadableError.
type Items func(ctx context.Context, route string) iter.Seq2[Item, error]

func deriveIdentity(format string, args ...any) message.Identity {
	sum := sha256.Sum256(fmt.Appendf(nil, format, args...))
	return message.Identity(sum[:])
}

// ParkedItems returns the parked messages of a selection, with attempts and hops reset.
// With SummaryOnly they have no Delivery.
func ParkedItems(parked *parking.Store, selection parking.Selection, mode parking.ReadMode) Items {
	return func(ctx context.Context, route string) iter.Seq2[Item, error] {
		return func(yield func(Item, error) bool) {
			ofRoute := selection
			ofRoute.Route = route
			for r, err := range parked.Select(ctx, ofRoute, mode) {
				var item Item
				if err == nil {
					item.Entry, item.Record = r.Entry, r
				}
				if err == nil && mode == parking.Whole {
					item.Delivery, err = redriveDelivery(r)
				}
				if !yield(item, err) {
					return
				}
			}
		}
	}
}

// redriveDelivery derives the identity from the record, and not from the operation or from the
// original message alone. So a stream stores the redriven message although it remembers the
// original, and stores it once even if the redrive is killed and begun again under another id.
func redriveDelivery(r *parking.Record) (*broker.Delivery, error) {
	if r.Death != nil && r.Death.Gone {
		return nil, &store.UnreadableError{Err: fmt.Errorf("parked record %d has no body to send: purge it once you have seen it", r.ID)}
	}
	r.Message.Hops = 0
	return &broker.Delivery{
		Message: r.Message, Sequence: r.Sequence, Progress: broker.Progress{Confirmed: r.Confirmed, ConfirmedParts: r.ConfirmedParts},
		Identity: deriveIdentity("redrive %s %d %d", r.Identity, r.ID, r.ParkedAt.UnixNano()), Death: r.Death, Redriven: true,
	}, nil
}

// ReplayItems returns what a replay has yet to send. The identities differ
// from one operation to the next, and stay the same when one is resumed.
func ReplayItems(archive store.Archive, op *Operation) Items {
	return func(ctx context.Context, _ string) iter.Seq2[Item, error] {
		return func(yield func(Item, error) bool) {
			span := *op.Selection.Span
			span.After = max(span.After, op.Progress.Cursor)
			for d, err := range archive.Read(ctx, span) {
				if err != nil {
					yield(Item{}, err)
					return
				}
				d.Identity = deriveIdentity("replay %x %s %d", d.Identity, op.ID, op.StartedAt.UnixNano())
				if !yield(Item{Entry: store.Entry{ID: d.Sequence}, Delivery: d}, nil) {
					return
				}
			}
		}
	}
}

// SingleAttempt returns a route as an operation runs it: each message is tried once, and parked if it fails.
func SingleAttempt(live *route.Route) *route.Route {
	single, rules := *live, *live.Rules
	rules.Attempts, rules.NativeDeadLetter, rules.Outputs = 1, false, slices.Clone(rules.Outputs)
	rules.MaxInFlight = 0 // a kill repeats at most in_flight messages
	for i := range rules.Outputs {
		rules.Outputs[i].WaitsForMissing = false
	}
	single.Rules, single.Guests.Policy = &rules, nil
	return &single
}
