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

// source is the route.Source of an operation. A message stays in the window until its record is
// removed and the journal has counted it, so after a kill no more than one window is sent again.
type source struct {
	job     *Job
	session *broker.SessionQueue
	// readDone closes when nothing more will be delivered.
	readDone    chan struct{}
	stopReading context.CancelFunc
	settlements *mailbox.Box[broker.Settlement]

	mu sync.Mutex
	// window is in the order of delivery, and firstTag is the tag of window[0].
	window   []*windowSlot
	firstTag uint64
	bytes    int
	limit    int
	// roomChanged wakes awaitRoom.
	roomChanged *mailbox.Box[struct{}]
}

type windowSlot struct {
	entry store.Entry
	size  int
	// disposition is zero until the route has settled the message.
	disposition broker.Disposition
	// keepRecord means that the message failed again and the store refused a new record.
	keepRecord bool
}

func (s *source) Prepare(context.Context) error { return nil }

func (s *source) RetryQueues() broker.RetryQueues { return nil }

// Open is called once, since the session ends only when it is closed.
func (s *source) Open(context.Context) (broker.Session, error) {
	s.session.Serve(func() error {
		for readDone := s.readDone; ; {
			select {
			case <-s.session.Commands():
				s.applyCommands()
			case <-readDone:
				readDone = nil
				s.session.Report(broker.Exhausted{})
			case <-s.session.Closing():
				s.applyCommands()
				return nil
			}
		}
	})
	return s.session, nil
}

func (s *source) applyCommands() {
	demand, settlements := s.session.TakeCommands()
	if demand.Stop {
		s.stopReading()
	}
	s.setLimit(demand.Limit)
	s.settlements.Put(settlements...)
}

func (s *source) setLimit(n int) {
	s.mu.Lock()
	s.limit = n
	s.mu.Unlock()
	s.roomChanged.Put(struct{}{})
}

// readItems adds items to the window and delivers them, at the job's rate. It returns nil only if it reached their end.
func (s *source) readItems(ctx context.Context, items iter.Seq2[Item, error]) error {
	defer close(s.readDone)
	for item, err := range items {
		if _, unreadable := errors.AsType[*store.UnreadableError](err); unreadable {
			s.job.Skipped(err)
			continue
		}
		if err == nil {
			err = s.awaitRoom(ctx)
		}
		if err == nil {
			err = s.job.Limiter.Wait(ctx)
		}
		if err != nil {
			return err
		}
		slot, d := &windowSlot{entry: item.Entry}, item.Delivery
		if d != nil {
			slot.size = d.Message.Size()
		}
		s.mu.Lock()
		tag := s.firstTag + uint64(len(s.window))
		s.window, s.bytes = append(s.window, slot), s.bytes+slot.size
		s.mu.Unlock()
		if d == nil {
			s.settlements.Put(broker.Settlement{Tag: tag, Disposition: broker.Delivered}) // a purge sends nothing
		} else {
			d.Tag = tag
			s.session.Deliver(d)
		}
	}
	return nil
}

func (s *source) awaitRoom(ctx context.Context) error {
	for ctx.Err() == nil {
		s.mu.Lock()
		fits := len(s.window) < s.limit && s.bytes < broker.WindowBytes
		s.mu.Unlock()
		if fits {
			return nil
		}
		select {
		case <-s.roomChanged.Ready():
			s.roomChanged.Take()
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// recordSettlements records settlements as they come, and the last of them once routeDone is closed.
func (s *source) recordSettlements(ctx context.Context, routeDone <-chan struct{}) error {
	for {
		select {
		case <-s.settlements.Ready():
			if err := s.record(ctx, s.settlements.Take()); err != nil {
				return err
			}
		case <-routeDone:
			return s.record(ctx, s.settlements.Take())
		}
	}
}

// record takes settled messages out of the window. A parked message counts as done when its record is
// removed. A replayed one counts only once the cursor has passed it, because a resume repeats the rest.
func (s *source) record(ctx context.Context, settlements []broker.Settlement) error {
	if len(settlements) == 0 {
		return nil
	}
	progress := s.job.Lease.Operation().Progress
	replay := s.job.Lease.Operation().Verb == Replay
	var remove []store.Entry
	s.mu.Lock()
	for _, settled := range settlements {
		slot := s.window[settled.Tag-s.firstTag]
		slot.disposition = settled.Disposition
		if !replay {
			if !slot.keepRecord {
				remove = append(remove, slot.entry)
			}
			progress.add(slot.disposition)
		}
	}
	done, bytes := 0, 0
	for ; done < len(s.window) && s.window[done].disposition != 0; done++ {
		bytes += s.window[done].size
		if replay {
			progress.add(s.window[done].disposition)
			progress.Cursor = s.window[done].entry.ID
		}
	}
	s.mu.Unlock()

	if err := s.job.commit(ctx, remove, progress); err != nil {
		return err
	}
	s.mu.Lock()
	clear(s.window[:done])
	s.window, s.firstTag, s.bytes = s.window[done:], s.firstTag+uint64(done), s.bytes-bytes
	s.mu.Unlock()
	s.roomChanged.Put(struct{}{})
	return nil
}

// redriveParker parks the messages that fail in a redrive. If the store refuses a new record, the message
// keeps its old one. Waiting could be endless, since a full store may depend on this redrive for room.
type redriveParker struct {
	parker route.Parker
	source *source
}

func (r redriveParker) Park(ctx context.Context, u *delivery.Undelivered) broker.Evidence {
	e := r.parker.Park(ctx, u)
	if e.Outcome != broker.Rejected || e.Cause != broker.Nacked {
		return e
	}
	s := r.source
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := s.window[u.Delivery.Tag-s.firstTag]
	slot.keepRecord = true
	return broker.Evidence{Outcome: broker.Confirmed, Sent: broker.NotSent, Sequence: slot.entry.ID}
}
