package operation

import (
	"context"
	"crypto/sha256"
	"fmt"
	"iter"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/route"
	"wasmrouter/engine/store"
)

// Item is one message of an operation.
type Item struct {
	// Entry is a parked record's. A replayed message has only an ID, its place in its stream.
	Entry    store.Entry
	Delivery *broker.Delivery
}

// Items yields an operation's messages for one route, in order. It goes on after an *UnreadableError.
type Items func(ctx context.Context, route string) iter.Seq2[Item, error]

func derive(format string, args ...any) message.Identity {
	sum := sha256.Sum256(fmt.Appendf(nil, format, args...))
	return message.Identity(sum[:])
}

// ParkedItems returns the parked messages of a selection, with attempts and hops reset.
// With SummaryOnly they have no Delivery.
//
// A record's identity is its own, and not the operation's or the original
// message's. So a redrive is stored although the stream remembers the original,
// and is stored once even if it is killed and begun again under another id.
func ParkedItems(l *parking.Store, s parking.Selection, depth parking.ReadMode) Items {
	return func(ctx context.Context, route string) iter.Seq2[Item, error] {
		return func(yield func(Item, error) bool) {
			ofRoute := s
			ofRoute.Route = route
			for r, err := range l.Select(ctx, ofRoute, depth) {
				var item Item
				if err == nil {
					item = Item{Entry: r.Entry}
				}
				if err == nil && depth == parking.Whole && r.Death != nil && r.Death.Gone {
					err = &store.UnreadableError{Err: fmt.Errorf("parked record %d has no body to send: purge it once you have seen it", r.ID)}
				}
				if err == nil && depth == parking.Whole {
					r.Message.Hops = 0
					item.Delivery = &broker.Delivery{
						Message: r.Message, Sequence: r.Sequence, Progress: broker.Progress{Confirmed: r.Confirmed},
						Identity: derive("redrive %s %d %d", r.Identity, r.ID, r.ParkedAt.UnixNano()), Death: r.Death, Redriven: true,
					}
				}
				if !yield(item, err) {
					return
				}
			}
		}
	}
}

// ReplayItems returns what a replay has yet to send. Identities are the
// operation's own, and the same whenever it is resumed.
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
				d.Identity = derive("replay %x %s %d", d.Identity, op.ID, op.StartedAt.UnixNano())
				if !yield(Item{Entry: store.Entry{ID: d.Sequence}, Delivery: d}, nil) {
					return
				}
			}
		}
	}
}

// SingleAttempt returns a route as an operation runs it: each message is tried once, and parked if it fails.
func SingleAttempt(live *route.Route) *route.Route {
	route, rules := *live, *live.Rules
	rules.Attempts, rules.NativeDeadLetter = 1, false
	route.Rules, route.Policy = &rules, nil
	return &route
}
