package operation

import (
	"context"
	"errors"
	"iter"
	"sync"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/route"
	"wasmrouter/engine/store"
	"wasmrouter/internal/mailbox"
)

// source is the source of an operation's route. A message stays in its window
// until it is removed from the store and the journal has it, so a kill repeats
// no more than the window.
type source struct {
	job     *Job
	session *broker.SessionQueue
	// loaded closes when nothing more will be delivered.
	loaded      chan struct{}
	stopLoading context.CancelFunc
	settlements *mailbox.Box[broker.Settlement]

	mu sync.Mutex
	// belt holds the window, oldest first. first is the tag of belt[0].
	belt  []*windowItem
	first uint64
	bytes int
	limit int
	room  chan struct{}
}

type windowItem struct {
	entry store.Entry
	size  int
	// fate is zero until the route has settled the message.
	fate broker.Disposition
	// keepRecord means that the message failed again and the store refused a new record.
	keepRecord bool
}

func (c *source) Prepare(context.Context) error { return nil }

func (c *source) Retrier() broker.RetryQueues { return nil }

// Open is called once, since the session ends only when it is closed.
func (c *source) Open(context.Context) (broker.Session, error) {
	c.session.Serve(func() error {
		for loaded := c.loaded; ; {
			select {
			case <-c.session.Commands():
				c.applyCommands()
			case <-loaded:
				loaded = nil
				c.session.Report(broker.Exhausted{})
			case <-c.session.Closing():
				c.applyCommands()
				return nil
			}
		}
	})
	return c.session, nil
}

func (c *source) applyCommands() {
	demand, settlements := c.session.TakeCommands()
	if demand.Stop {
		c.stopLoading()
	}
	c.setLimit(demand.Limit)
	c.settlements.Put(settlements...)
}

func (c *source) setLimit(n int) {
	c.mu.Lock()
	c.limit = n
	c.mu.Unlock()
	c.makeRoom()
}

func (c *source) makeRoom() {
	select {
	case c.room <- struct{}{}:
	default:
	}
}

// load puts items on the belt, at the job's pace. It returns nil only if it reached their end.
func (c *source) load(ctx context.Context, items iter.Seq2[Item, error]) error {
	defer close(c.loaded)
	for item, err := range items {
		if _, unreadable := errors.AsType[*store.UnreadableError](err); unreadable {
			c.job.Skipped(err)
			continue
		}
		if err == nil {
			err = c.awaitRoom(ctx)
		}
		if err == nil {
			err = c.job.Limiter.Wait(ctx)
		}
		if err != nil {
			return err
		}
		p, d := &windowItem{entry: item.Entry}, item.Delivery
		if d != nil {
			p.size = d.Message.Size()
		}
		c.mu.Lock()
		tag := c.first + uint64(len(c.belt))
		c.belt, c.bytes = append(c.belt, p), c.bytes+p.size
		c.mu.Unlock()
		if d == nil {
			c.settlements.Put(broker.Settlement{Tag: tag, Disposition: broker.Delivered}) // a purge sends nothing
		} else {
			d.Tag = tag
			c.session.Deliver(d)
		}
	}
	return nil
}

func (c *source) awaitRoom(ctx context.Context) error {
	for ctx.Err() == nil {
		c.mu.Lock()
		fits := len(c.belt) < c.limit && c.bytes < broker.WindowBytes
		c.mu.Unlock()
		if fits {
			return nil
		}
		select {
		case <-c.room:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// unload records settlements as they come, and what is left of them once last is closed.
func (c *source) unload(ctx context.Context, last <-chan struct{}) error {
	for {
		select {
		case <-c.settlements.Ready():
			if err := c.record(ctx, c.settlements.Take()); err != nil {
				return err
			}
		case <-last:
			return c.record(ctx, c.settlements.Take())
		}
	}
}

// record takes settled messages off the belt. A parked one counts as soon as it is
// removed. A replayed one counts only behind the cursor, as a resume repeats the rest.
func (c *source) record(ctx context.Context, settlements []broker.Settlement) error {
	if len(settlements) == 0 {
		return nil
	}
	progress := c.job.Lease.Operation().Progress
	replay := c.job.Lease.Operation().Verb == Replay
	var remove []store.Entry
	c.mu.Lock()
	for _, s := range settlements {
		p := c.belt[s.Tag-c.first]
		if p.fate = s.Disposition; !replay {
			if !p.keepRecord {
				remove = append(remove, p.entry)
			}
			progress.count(p.fate)
		}
	}
	done, bytes := 0, 0
	for ; done < len(c.belt) && c.belt[done].fate != 0; done++ {
		if bytes += c.belt[done].size; replay {
			progress.count(c.belt[done].fate)
			progress.Cursor = c.belt[done].entry.ID
		}
	}
	c.mu.Unlock()

	if err := c.job.commit(ctx, remove, progress); err != nil {
		return err
	}
	c.mu.Lock()
	clear(c.belt[:done])
	c.belt, c.first, c.bytes = c.belt[done:], c.first+uint64(done), c.bytes-bytes
	c.mu.Unlock()
	c.makeRoom()
	return nil
}

// redriveParker parks the messages that fail in a redrive. If the store refuses a
// new record, the message keeps its old one: only this redrive may be able to make room.
type redriveParker struct {
	store    route.Parker
	conveyor *source
}

func (r redriveParker) Park(ctx context.Context, u *delivery.Undelivered) broker.Evidence {
	e := r.store.Park(ctx, u)
	if e.Outcome != broker.Rejected || e.Cause != broker.Nacked {
		return e
	}
	c := r.conveyor
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.belt[u.Delivery.Tag-c.first]
	p.keepRecord = true
	return broker.Evidence{Outcome: broker.Confirmed, Sent: broker.NotSent, Sequence: p.entry.ID}
}

func (p *Progress) count(fate broker.Disposition) {
	p.Done++
	switch fate {
	case broker.Delivered:
	case broker.Parked:
		p.Parked++
	default:
		p.Dropped++
	}
}
