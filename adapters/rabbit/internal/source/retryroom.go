package source

import (
	"context"
	"fmt"
	"time"

	"wasmrouter/engine/broker"
)

// recountInterval is how long a count of the source's messages is relied on.
const recountInterval = time.Second

// sourceRoom keeps deferred messages from overfilling a source queue that drops its head. They all return by themselves,
// even while no router runs, so they count towards its limit. They may take half of it, and the rest is the producers'.
type sourceRoom struct {
	// used is how many messages the queue and its retry queues had at countedAt, and those scheduled since.
	used      int64
	countedAt time.Time
}

// keepThoseWithRoom answers the requests for which the source queue may have no room, and returns the others.
// It refuses none unless the management API has shown the queue's limit.
func (r *retrier) keepThoseWithRoom(ctx context.Context, requests []*retryRequest) []*retryRequest {
	info := r.source.lastSeen.Load()
	if info == nil || !r.source.rules.MayDefer() {
		return requests
	}
	size := r.source.typicalSize.Load()
	for _, request := range requests {
		size = max(size, int64(len(request.message.Body)))
	}
	limit, drops := info.DropsHeadAt(size)
	if !drops {
		return requests
	}
	allowed := limit / 2
	refusal := broker.Unsent(broker.SourceFull, fmt.Sprintf("queue %q drops its oldest messages when it is full, and half of its limit is taken", info.Name))
	if time.Since(r.room.countedAt) > recountInterval || r.room.used+int64(len(requests)) > allowed {
		if err := r.recount(ctx); err != nil {
			refusal, allowed = broker.Unavailable(err), 0
		}
	}
	fit := min(max(allowed-r.room.used, 0), int64(len(requests)))
	r.room.used += fit
	for _, request := range requests[fit:] {
		request.done <- refusal
	}
	return requests[:fit]
}

// recount follows the way that messages move, so one that returns meanwhile is counted twice and is not missed.
func (r *retrier) recount(ctx context.Context) error {
	retrying, err := r.source.Retrying(ctx)
	if err != nil {
		return err
	}
	backlog, err := r.source.Backlog(ctx)
	if err != nil {
		return err
	}
	r.room = sourceRoom{used: int64(retrying + backlog), countedAt: time.Now()}
	return nil
}
