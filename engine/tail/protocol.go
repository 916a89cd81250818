// Package tail is a replica's side of `router tail`, and the messages that it exchanges with a watcher. The
// watcher's side is in engine/admin. A watcher repeats its [Request] to all replicas, and each sends it [Update]s for as long as it does.
//
// It may import message, expr, broker, store, delivery and export.
package tail

import (
	"context"
	"errors"
	"strings"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/store"
	"wasmrouter/internal/wait"
)

const (
	// RequestTopic is where every replica hears requests.
	RequestTopic = "watch"
	// RenewInterval is how often a watcher repeats its request, and a replica sends at least one update.
	RenewInterval = time.Second
	// watchLife is how long a replica keeps a watch whose request is not repeated.
	watchLife = 10 * time.Second
	// maxWatches bounds the watches of one replica, over all routes.
	maxWatches = 8
	// SamplesPerSecond is the top rate of one watch on one replica, and also the most that it sends at once.
	SamplesPerSecond = 100
	// MaxWhere bounds the bytes of a condition.
	MaxWhere = 8 << 10
)

// Request asks every replica to begin a watch, to keep it, or to end it.
type Request struct {
	Version int `json:"version"`
	// Watch is the watcher's random id, from crypto/rand.Text.
	Watch string `json:"watch"`
	Route string `json:"route"`
	Where string `json:"where,omitempty"`
	// By names the watcher in the replica's log.
	By  string `json:"by"`
	End bool   `json:"end,omitempty"`
}

// UpdateTopic returns where the updates of a watch go.
func UpdateTopic(watch string) string { return "updates." + watch }

// isWatchID reports whether id is one plain word. It is all that a request contributes to where a replica publishes.
func isWatchID(id string) bool {
	const base32 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	return len(id) >= 26 && len(id) <= 64 && strings.Trim(id, base32) == ""
}

// Update is one message from a replica to a watcher.
type Update struct {
	Version int `json:"version"`
	// ID and Replica are as in the replica's report.
	ID      string `json:"id"`
	Replica string `json:"replica"`
	// Refused says why the replica has not begun the watch.
	Refused string `json:"refused,omitempty"`
	// Counts are totals since the replica began the watch at Began, so a lost update loses no count.
	Began  time.Time `json:"began,omitzero"`
	Counts Counts    `json:"counts"`
	Sample *Sample   `json:"sample,omitempty"`
	// Ended marks the last update.
	Ended bool `json:"ended,omitempty"`
}

// Counts say what became of the messages that a route settled during a watch. Each is in one of them.
type Counts struct {
	// Matched counts those for which the condition holds, or all if there is none. The samples are among them.
	Matched   uint64 `json:"matched"`
	Unmatched uint64 `json:"unmatched"`
	// Unjudged counts those on which the condition failed, and Unexamined those that came too fast for it to be tried.
	Unjudged   uint64 `json:"unjudged"`
	Unexamined uint64 `json:"unexamined"`
}

// AddGrowth adds by how much one replica's counts have grown.
func (c *Counts) AddGrowth(before, after Counts) {
	c.Matched += after.Matched - before.Matched
	c.Unmatched += after.Unmatched - before.Unmatched
	c.Unjudged += after.Unjudged - before.Unjudged
	c.Unexamined += after.Unexamined - before.Unexamined
}

// IsDenied reports whether the broker's user may not use the topics.
func IsDenied(err error) bool {
	outage, ok := errors.AsType[*broker.OutageError](err)
	return ok && outage.Cause == broker.Denied
}

// deniedWait is the pause after a denial. Each try is a line in the broker's log.
const deniedWait = time.Minute

// KeepSubscribed subscribes again whenever the subscription is lost, until ctx ends.
// It calls changed with nil each time that it has subscribed, and with the error each time that it is not subscribed.
func KeepSubscribed(ctx context.Context, topics store.Topics, topic string, handle func([]byte), changed func(error)) {
	for {
		subscription, err := topics.Subscribe(ctx, topic, handle)
		if err == nil {
			changed(nil)
			select {
			case <-subscription.Done():
			case <-ctx.Done():
			}
			err = subscription.Err()
			subscription.Close()
		}
		if ctx.Err() != nil {
			return
		}
		changed(err)
		pause := RenewInterval / 2
		if IsDenied(err) {
			pause = deniedWait
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}
