package source

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/store"
	"wasmrouter/internal/wait"
)

const (
	// quietPeriod is the time between two looks at a consumer that show whether anyone else pulls from it.
	quietPeriod = 250 * time.Millisecond
	// competitorLooks is how many looks in a row must show others, which outlasts the last pull of a router that has stopped.
	competitorLooks = 6
)

// deliversOneAtATime reports whether the server keeps the order itself, however many clients pull.
func deliversOneAtATime(conf *jetstream.ConsumerConfig) bool { return conf.MaxAckPending == 1 }

// othersPull compares two looks at a consumer, between which the caller had no pull open.
func othersPull(before, after *jetstream.ConsumerInfo) bool {
	return after.NumWaiting > 0 || after.Delivered.Consumer > before.Delivered.Consumer
}

func (s *Source) competitorsError() error {
	return natsconn.ConfigErrorf(s.rules.OrderKeyPath(),
		"other clients pull from consumer %q, and would overtake the route: stop them, give the route a consumer of its own, or remove this key", s.consumerName())
}

// checkCompetitors refuses an ordered route whose consumer others pull from. If they may be
// routers that run this route, as during a reload, it is left to the session to wait for them.
func (s *Source) checkCompetitors(ctx context.Context, info *jetstream.ConsumerInfo) error {
	if !s.rules.Ordered || info == nil {
		return nil
	}
	keepsOrder := deliversOneAtATime(&info.Config) || s.conf.Consumer == "" && s.rules.InFlight == 1
	unused := info.NumWaiting == 0 && (info.Delivered.Last == nil || info.TimeStamp.Sub(*info.Delivered.Last) > pullExpiry)
	if keepsOrder || unused || s.mayRunElsewhere(ctx) {
		return nil
	}
	for range competitorLooks {
		if !wait.Sleep(ctx, quietPeriod) {
			return ctx.Err()
		}
		next, err := s.consumerInfo(ctx)
		if err != nil || !othersPull(info, next) {
			return err
		}
		info = next
	}
	if s.mayRunElsewhere(ctx) {
		return nil // a replica that started at the same time
	}
	return s.competitorsError()
}

// mayRunElsewhere is true if the route has read this consumer and a router is running, or if the store cannot say.
func (s *Source) mayRunElsewhere(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	saved, _, err := s.readCheckpoint(ctx)
	if err != nil || saved == nil {
		return err != nil
	}
	reports, err := s.store.Bucket(store.StatusBucket).Keys(ctx, store.ReportPrefix)
	return err != nil || len(reports) > 0
}
