package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/store"
)

// Backlog reads what a stream holds, and changes nothing in it. It implements broker.Backlog.
type Backlog struct {
	source *Source
	// next and stop are set by Open.
	next func() (*broker.Delivery, error, bool)
	stop func()
}

// NewBacklog returns the backlog of a route's stream.
func NewBacklog(client *natsconn.Client, route *config.Route) *Backlog {
	return &Backlog{source: &Source{client: client, conf: route.From}}
}

// Open implements broker.Backlog.
func (b *Backlog) Open(ctx context.Context, _ bool) (broker.BacklogInfo, error) {
	var info *jetstream.StreamInfo
	err := b.source.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		stream, err := c.JS.Stream(ctx, b.source.conf.Stream)
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return broker.BacklogInfo{}, fmt.Errorf("stream %q does not exist", b.source.conf.Stream)
	}
	if err != nil {
		return broker.BacklogInfo{}, fmt.Errorf("stream %q: %w", b.source.conf.Stream, err)
	}
	// Close ends the reading, which then still has to delete its consumer. Each of its calls has a deadline.
	ctx = context.WithoutCancel(ctx)
	messages := b.lookUpEach(ctx, info)
	if info.Config.Retention == jetstream.LimitsPolicy {
		messages = replay{source: b.source}.Read(ctx, store.Span{Created: info.Created, Through: info.State.LastSeq})
	}
	b.next, b.stop = iter.Pull2(messages)
	return broker.BacklogInfo{Messages: info.State.Msgs}, nil
}

// lookUpEach asks for one message after another. It is for work-queue and interest streams, from which a consumer removes what it reads.
func (b *Backlog) lookUpEach(ctx context.Context, info *jetstream.StreamInfo) iter.Seq2[*broker.Delivery, error] {
	origin := NewOrigin(info)
	return func(yield func(*broker.Delivery, error) bool) {
		var reached uint64
		err := natsconn.RetryScan(ctx, reached, func() (uint64, error) {
			for {
				var stored *natsconn.StoredMessage
				err := b.source.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) (err error) {
					stored, err = c.GetStored(ctx, info.Config.Name, natsconn.Lookup{Sequence: reached + 1, Filter: ">"})
					return err
				})
				switch {
				case errors.Is(err, jetstream.ErrMsgNotFound), err == nil && stored.Sequence > info.State.LastSeq:
					return reached, nil
				case err != nil:
					return reached, err
				}
				reached = stored.Sequence
				if d := origin.storedDelivery(stored); d != nil && !yield(d, nil) {
					return reached, nil
				}
			}
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// storedDelivery returns nil for a delete marker.
func (o Origin) storedDelivery(stored *natsconn.StoredMessage) *broker.Delivery {
	msg := &natsgo.Msg{Subject: stored.Subject, Data: stored.Data}
	var unparsable error
	if len(stored.Headers) > 0 {
		msg.Header, unparsable = natsgo.DecodeHeadersMsg(stored.Headers)
	}
	if natswire.IsDeleteMarker(msg) {
		return nil
	}
	d := o.Delivery(msg, natsconn.Position{Sequence: stored.Sequence, Stored: stored.Time.UnixNano()})
	if unparsable != nil {
		KeepRawHeaders(d, stored.Headers)
	}
	return d
}

// Fetch implements broker.Backlog.
func (b *Backlog) Fetch(ctx context.Context, most int) (batch []*broker.Delivery, _ error) {
	for bytes := 0; len(batch) < most && bytes < broker.WindowBytes/2 && ctx.Err() == nil; {
		d, err, more := b.next()
		if !more {
			return batch, io.EOF
		}
		if err != nil {
			return batch, fmt.Errorf("reading stream %q: %w", b.source.conf.Stream, err)
		}
		batch, bytes = append(batch, d), bytes+d.Message.Size()
	}
	return batch, nil
}

// Settle implements broker.Backlog. The stream keeps every message.
func (*Backlog) Settle(context.Context, []uint64, []uint64) error { return nil }

// Close implements broker.Backlog.
func (b *Backlog) Close(context.Context) error {
	b.stop()
	return nil
}
