package deadletters

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/adapters/nats/source"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// fetchAtOnce is small, because an advisory's size says nothing of its message's.
const fetchAtOnce = 16

// clockSkew is how far the clock of a stream's leader may be ahead of its consumer's.
const clockSkew = 2 * time.Second

// advisory is the server's notice that a consumer gave up on a message.
type advisory struct {
	Type       string    `json:"type"`
	Time       time.Time `json:"timestamp"`
	Sequence   uint64    `json:"stream_seq"`
	Deliveries uint64    `json:"deliveries"`
	Reason     string    `json:"reason"`
}

// fetch replaces the first few advisories by their messages, all of them or none.
func (d *DeadLetters) fetch(ctx context.Context, deliveries []*broker.Delivery) (int, error) {
	count := min(len(deliveries), fetchAtOnce)
	if d.lastFetchFailed {
		count = 1
	}
	fetched := make([]broker.Delivery, count)
	err := d.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		askedAt := time.Now()
		stream, err := c.JS.Stream(ctx, d.of.Stream)
		if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		var group errgroup.Group
		for i := range fetched {
			fetched[i] = *deliveries[i]
			group.Go(func() error { return d.replaceAdvisory(ctx, c, stream, askedAt, &fetched[i]) })
		}
		return group.Wait()
	})
	d.lastFetchFailed = err != nil
	if err != nil {
		return 0, fmt.Errorf("fetching dead letters from stream %q: %w", d.of.Stream, err)
	}
	for i := range fetched {
		deliveries[i] = &fetched[i]
	}
	return len(fetched), nil
}

// replaceAdvisory replaces an advisory by its message, and keeps the tag that settles the advisory.
// stream is nil if it has been deleted, and askedAt is when it was looked up.
func (d *DeadLetters) replaceAdvisory(ctx context.Context, c *natsconn.Conn, stream jetstream.Stream, askedAt time.Time, into *broker.Delivery) error {
	var a advisory
	if json.Unmarshal(into.Message.Body, &a) != nil || a.Sequence == 0 || a.Time.IsZero() {
		into.Failure = message.NewFailure(message.Malformed, "it is on an advisory's subject, but is no advisory")
		into.Death = &message.Death{Consumer: d.of.DeadLettersOf, Reason: "unknown", Gone: true}
		return nil
	}
	into.Sequence = a.Sequence
	into.Death = &message.Death{Consumer: d.of.DeadLettersOf, Reason: "max_deliveries", Count: a.Deliveries}
	if strings.HasSuffix(a.Type, ".terminated") {
		into.Death.Reason, into.Death.Note = "terminated", a.Reason
		into.Death.SetError(a.Reason)
	}
	var stored *natsconn.StoredMessage
	var err error
	if stream != nil {
		if stored, err = c.GetStored(ctx, d.of.Stream, natsconn.Lookup{Sequence: a.Sequence}); err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
	}
	// A message stored after the advisory is another, at a sequence that was used again.
	if stored == nil || stored.Time.Sub(a.Time) > clockSkew || stored.Time.After(a.Time) && stream.CachedInfo().Created.After(a.Time) {
		into.Death.Gone = true
		into.Message = &message.Message{ID: into.Message.ID, Origin: d.of.Stream}
		return nil
	}
	msg := &natsgo.Msg{Subject: stored.Subject, Data: stored.Data}
	if len(stored.Headers) > 0 {
		msg.Header, err = natsgo.DecodeHeadersMsg(stored.Headers)
		if err != nil {
			msg.Header = natsgo.Header{}
		}
	}
	if natswire.IsDeleteMarker(msg) {
		into.Death = nil // for withoutMarkers
		return nil
	}
	// A retry keeps only the advisory, and fetches the message again.
	into.Expires = earliest(into.Expires, source.Expiry(stream.CachedInfo(), askedAt, stored.Time, msg.Header))
	// The identity is the message's, so two advisories for it are parked or sent once.
	original := source.NewOrigin(stream.CachedInfo()).Delivery(msg, natsconn.Position{Sequence: a.Sequence, Stored: stored.Time.UnixNano()})
	into.Message, into.Identity = original.Message, original.Identity
	if err != nil {
		source.KeepRawHeaders(into, stored.Headers)
	}
	return nil
}

// earliest returns the earlier of two expiry times, of which a zero one means never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
