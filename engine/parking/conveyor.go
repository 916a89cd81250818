package parking

import (
	"context"
	"errors"
	"io"
	"iter"
	"sync"

	"wasmrouter/engine"
	"wasmrouter/engine/mailbox"
)

// conveyor is the source of an operation's route. A message stays in its window
// until it is removed from the store and the journal has it, so a kill repeats
// no more than the window.
type conveyor struct {
	job *Job
	// loaded closes when nothing more will be put in deliveries.
	deliveries  *mailbox.Box[*engine.Delivery]
	loaded      chan struct{}
	stopLoading context.CancelFunc
	exhausted   bool
	settlements *mailbox.Box[engine.Settlement]

	mu sync.Mutex
	// belt holds the window, oldest first. first is the tag of belt[0].
	belt  []*parcel
	first uint64
	bytes int
	limit int
	room  chan struct{}
}

type parcel struct {
	entry Entry
	size  int
	// fate is zero until the route has settled the message.
	fate engine.Fate
	// keepRecord means that the message failed again and the store refused a new record.
	keepRecord bool
}

func (c *conveyor) Prepare(context.Context) error                { return nil }
func (c *conveyor) Open(context.Context) (engine.Session, error) { return c, nil }
func (c *conveyor) Settle(batch []engine.Settlement)             { c.settlements.Put(batch...) }
func (c *conveyor) Close(context.Context)                        {}

func (c *conveyor) Receive(ctx context.Context) ([]*engine.Delivery, error) {
	for loaded := c.loaded; ; {
		if batch := c.deliveries.Take(); len(batch) > 0 {
			return batch, nil
		}
		if loaded == nil && !c.exhausted {
			c.exhausted = true
			return nil, io.EOF
		}
		select {
		case <-c.deliveries.Ready():
		case <-loaded:
			loaded = nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *conveyor) Limit(n int) {
	if n == engine.Stop {
		c.stopLoading()
		return
	}
	c.mu.Lock()
	c.limit = n
	c.mu.Unlock()
	c.makeRoom()
}

func (c *conveyor) makeRoom() {
	select {
	case c.room <- struct{}{}:
	default:
	}
}

// load puts items on the belt, at the job's pace. It returns nil only if it reached their end.
func (c *conveyor) load(ctx context.Context, items iter.Seq2[Item, error]) error {
	defer close(c.loaded)
	for item, err := range items {
		if _, unreadable := errors.AsType[*UnreadableError](err); unreadable {
			c.job.Skipped(err)
			continue
		}
		if err == nil {
			err = c.awaitRoom(ctx)
		}
		if err == nil {
			err = c.job.Pace.Wait(ctx)
		}
		if err != nil {
			return err
		}
		p, d := &parcel{entry: item.Entry}, item.Delivery
		if d != nil {
			p.size = d.Message.Size()
		}
		c.mu.Lock()
		tag := c.first + uint64(len(c.belt))
		c.belt, c.bytes = append(c.belt, p), c.bytes+p.size
		c.mu.Unlock()
		if d == nil {
			c.settlements.Put(engine.Settlement{Tag: tag, Fate: engine.Delivered}) // a purge sends nothing
		} else {
			d.Tag = tag
			c.deliveries.Put(d)
		}
	}
	return nil
}

func (c *conveyor) awaitRoom(ctx context.Context) error {
	for ctx.Err() == nil {
		c.mu.Lock()
		fits := len(c.belt) < c.limit && c.bytes < engine.WindowBytes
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
func (c *conveyor) unload(ctx context.Context, last <-chan struct{}) error {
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
func (c *conveyor) record(ctx context.Context, settlements []engine.Settlement) error {
	if len(settlements) == 0 {
		return nil
	}
	progress := c.job.Lease.Operation().Progress
	replay := c.job.Lease.Operation().Verb == Replay
	var remove []Entry
	c.mu.Lock()
	for _, s := range settlements {
		p := c.belt[s.Tag-c.first]
		if p.fate = s.Fate; !replay {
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
	store    engine.Parker
	conveyor *conveyor
}

func (r redriveParker) Park(ctx context.Context, u *engine.Undelivered) engine.Evidence {
	e := r.store.Park(ctx, u)
	if e.Outcome != engine.Rejected || e.Cause != engine.Nacked {
		return e
	}
	c := r.conveyor
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.belt[u.Delivery.Tag-c.first]
	p.keepRecord = true
	return engine.Evidence{Outcome: engine.Confirmed, Sent: engine.NotSent, Sequence: p.entry.ID}
}

func (p *Progress) count(fate engine.Fate) {
	p.Done++
	switch fate {
	case engine.Delivered:
	case engine.Parked:
		p.Parked++
	default:
		p.Dropped++
	}
}
