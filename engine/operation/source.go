package operation

import (
	"context"
	"errors"
	"iter"
	"sync"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/route"
	"wasmrouter/engine/store"
	"wasmrouter/internal/mailbox"
)

// source is the route.Source of an operation. A message stays in the window until its record is
// removed and the journal has counted it, so after a kill no more than one window is sent again.
type source struct {
	job *Job
	// name is the route whose messages these are, and route the one that sends them. That is nil in a purge.
	name        string
	route       *route.Route
	session     *broker.ReaderSession
	stopReading context.CancelFunc
	settlements *mailbox.Box[broker.Settlement]

	mu sync.Mutex
	// window is in the order of delivery, and firstTag is the tag of window[0].
	window   []*windowSlot
	firstTag uint64
	bytes    int
	limit    int
}

type windowSlot struct {
	Item
	size int
	// disposition is zero until the route has settled the message.
	disposition broker.Disposition
	// failure is set if the message failed, and parkedAs is the id of the record that has it afterwards, if one does.
	failure  *message.Failure
	parkedAs uint64
}

func (w *windowSlot) keepsRecord() bool { return w.Record != nil && w.parkedAs == w.Entry.ID }

func (s *source) Prepare(context.Context) error { return nil }

func (s *source) RetryQueues() broker.RetryQueues { return nil }

// Open is called once, since the session ends only when it is closed.
func (s *source) Open(context.Context) (broker.Session, error) {
	s.session.Start(s.applyCommands)
	return s.session, nil
}

func (s *source) applyCommands(demand broker.Demand, settlements []broker.Settlement) {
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
	s.session.RoomChanged()
}

// readItems adds items to the window and delivers them, at the job's rate. It returns nil only if it reached their end.
func (s *source) readItems(ctx context.Context, items iter.Seq2[Item, error]) error {
	defer s.session.EndReading()
	lastKept := s.job.Lease.Operation().Progress.LastKept
	for item, err := range items {
		if _, unreadable := errors.AsType[*store.UnreadableError](err); unreadable {
			s.job.Skipped(err)
			continue
		}
		if err == nil && !(Position{s.name, item.Entry.ID}).isAfter(lastKept) {
			continue
		}
		if err == nil {
			err = s.session.AwaitRoom(ctx, s.hasRoom)
		}
		if err == nil {
			err = s.job.Limiter.Wait(ctx)
		}
		if err != nil {
			return err
		}
		slot, d := &windowSlot{Item: item}, item.Delivery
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

func (s *source) hasRoom() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.window) < s.limit && s.bytes < broker.WindowBytes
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

// record takes settled messages out of the window. A parked message counts as done when its record is removed. One that
// is replayed, or keeps its record, counts only once all before it are done, because a resume repeats the rest.
func (s *source) record(ctx context.Context, settlements []broker.Settlement) error {
	if len(settlements) == 0 {
		return nil
	}
	settled := make([]*windowSlot, len(settlements))
	s.mu.Lock()
	for i, one := range settlements {
		settled[i] = s.window[one.Tag-s.firstTag]
		settled[i].disposition = one.Disposition
	}
	done, bytes := 0, 0
	for ; done < len(s.window) && s.window[done].disposition != 0; done++ {
		bytes += s.window[done].size
	}
	leaving := s.window[:done]
	s.mu.Unlock()

	if err := s.parkForOtherOutputs(ctx, settled); err != nil {
		return err
	}
	op := s.job.Lease.Operation()
	progress, results, remove := op.Progress, make([]Result, 0, len(settled)), make([]store.Entry, 0, len(settled))
	for _, slot := range settled {
		if op.Verb != Replay && !slot.keepsRecord() {
			results, remove = append(results, s.result(slot)), append(remove, slot.Entry)
		}
	}
	for _, slot := range leaving {
		switch {
		case op.Verb == Replay:
			results, progress.Cursor = append(results, s.result(slot)), slot.Entry.ID
		case slot.keepsRecord():
			results, progress.LastKept = append(results, s.result(slot)), Position{s.name, slot.Entry.ID}
		}
	}
	for i := range results {
		progress.add(&results[i])
	}
	if err := s.job.commit(ctx, results, remove, progress); err != nil {
		return err
	}
	s.mu.Lock()
	clear(s.window[:done])
	s.window, s.firstTag, s.bytes = s.window[done:], s.firstTag+uint64(done), s.bytes-bytes
	s.mu.Unlock()
	s.session.RoomChanged()
	return nil
}
