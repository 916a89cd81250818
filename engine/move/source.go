package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/pipeline"
	"wasmrouter/engine/route"
	"wasmrouter/internal/display"
	"wasmrouter/internal/mailbox"
)

// fetchTimeout is how long a source that has messages may send none.
const fetchTimeout = 30 * time.Second

// source is the route's Source, Parker and RetryQueues. It passes the selected messages to the route, and tells
// the backlog what became of each. What a route would park or requeue stays at the source.
//
// One goroutine reads, one settles with the backlog, and one serves the session. The session
// is never opened again, since the messages that a lost one had held would come a second time.
type source struct {
	move    *Move
	backlog broker.Backlog
	info    broker.BacklogInfo
	session *broker.ReaderSession
	// file is the destination, unless its path is empty.
	file *fileOutput
	// stop ends the move for a reason.
	stop context.CancelCauseFunc
	// finished has the items that have their outcome.
	finished *mailbox.Box[*item]

	// Only the reader uses these. whereFailures counts the messages for which the condition has failed.
	selected, whereFailures uint64
	firstWhereFailure       error
	passedOverInLastBatch   int
	// Only the settler uses these.
	counts            Counts
	destinationLength *lengthCheck

	mu sync.Mutex
	// routed has the items that the route has not settled, by tag, and demand is how many it allows.
	routed map[uint64]*item
	demand int
	// unsettled and bytes count what the backlog has handed over and has not been told about.
	unsettled, bytes int
}

// item is a message between Fetch and Settle.
type item struct {
	tag     uint64
	size    int
	outcome Outcome
}

func newSource(m *Move, backlog broker.Backlog, info broker.BacklogInfo) *source {
	return &source{
		move: m, backlog: backlog, info: info, session: broker.NewReaderSession(),
		finished: mailbox.New[*item](), routed: map[uint64]*item{}, counts: Counts{Total: info.Messages},
	}
}

// run returns when every message that was fetched is settled with the backlog.
func (s *source) run(ctx context.Context, r *route.Route) error {
	ctx, s.stop = context.WithCancelCause(ctx)
	defer s.stop(nil)
	var readErr, settleErr error
	var group sync.WaitGroup
	routeDone := make(chan struct{})
	if s.move.DryRun {
		s.demand = r.Rules.InFlight
	}
	group.Go(func() { readErr = s.read(ctx) })
	group.Go(func() { settleErr = s.settleAll(context.WithoutCancel(ctx), routeDone) })
	var stats delivery.Stats
	if !s.move.DryRun {
		stats = s.runRoute(ctx, r)
	}
	s.session.AwaitEndOfReading()
	for _, tag := range slices.Sorted(maps.Keys(s.routed)) {
		s.routed[tag].outcome.Result = Left
		s.finished.Put(s.routed[tag])
	}
	close(routeDone)
	group.Wait()
	s.counts.Deduplicated = stats.Deduplicated

	if s.whereFailures > 0 {
		s.move.Watcher.Warn(fmt.Sprintf("--where failed for %s, which it therefore passed over. The first: %v",
			display.Plural(s.whereFailures, "message"), s.firstWhereFailure))
	}
	if errors.Is(readErr, io.EOF) && s.counts.Read < s.counts.Total {
		s.move.Watcher.Warn(fmt.Sprintf("%d of the source's messages were gone before the move came to them", s.counts.Total-s.counts.Read))
	}
	stalled, _ := errors.AsType[*stalledError](context.Cause(ctx))
	switch {
	case settleErr != nil:
		return settleErr
	case stalled != nil:
		return stalled
	case errors.Is(readErr, context.Canceled), s.counts.Left > 0:
		return errInterrupted
	case errors.Is(readErr, io.EOF):
		return nil
	default:
		return readErr
	}
}

func (s *source) runRoute(ctx context.Context, r *route.Route) delivery.Stats {
	watch := &stallWatch{maxWait: s.move.MaxWait, warn: s.move.Watcher.Warn, giveUp: s.stop}
	defer watch.end()
	r.Source, r.Parker, r.Observer = s, s, watch
	return r.Run(ctx)
}

// read returns io.EOF at the end of the backlog, and nil at the limit.
func (s *source) read(ctx context.Context) error {
	defer s.session.EndReading()
	dryRun := pipeline.New(&s.move.Plan.Route().Rules, pipeline.Guests{})
	// A dry run must leave the order as it was.
	readsAll := s.move.DryRun && s.info.Keeping == broker.ByCopy
	for readsAll || !s.isAtLimit() {
		most, err := s.awaitRoom(ctx)
		if err != nil {
			return err
		}
		if s.move.Limit > 0 && !readsAll {
			most = int(min(uint64(most), s.move.Limit-s.selected))
		}
		// A long run of messages that the condition passes over is read in ever larger batches.
		most = min(most+2*s.passedOverInLastBatch, s.move.Plan.Route().Rules.InFlight/2)
		fetching, cancel := context.WithTimeout(ctx, fetchTimeout)
		batch, err := s.backlog.Fetch(fetching, most)
		cancel()
		s.dispatch(context.WithoutCancel(ctx), batch, dryRun)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *source) isAtLimit() bool { return s.move.Limit > 0 && s.selected == s.move.Limit }

// awaitRoom waits until half of what the route allows is free, and returns how much is.
func (s *source) awaitRoom(ctx context.Context) (room int, err error) {
	err = s.session.AwaitRoom(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		room = min(s.demand-len(s.routed), s.move.Plan.Route().Rules.InFlight-s.unsettled)
		return room > 0 && room >= s.demand/2 && s.bytes < broker.WindowBytes
	})
	return room, err
}

// dispatch gives the route the selected messages of a batch. The others, and all in a dry run, are finished at once.
func (s *source) dispatch(ctx context.Context, batch []*broker.Delivery, dryRun *pipeline.Pipeline) {
	var deliveries []*broker.Delivery
	var routed, finished []*item
	bytes := 0
	s.passedOverInLastBatch = 0
	for _, d := range batch {
		it := &item{tag: d.Tag, size: d.Message.Size(), outcome: Outcome{MessageID: d.Message.ID, Subject: d.Message.Subject, Position: d.Sequence}}
		bytes += it.size
		if !s.selects(d) {
			s.passedOverInLastBatch++
			finished = append(finished, it)
			continue
		}
		s.selected++
		d.Message.Hops = 0 // as in a redrive: an operator's move is no loop
		if s.move.DryRun {
			predict(ctx, dryRun, d, &it.outcome)
			finished = append(finished, it)
		} else {
			s.file.noteDeath(d)
			deliveries, routed = append(deliveries, d), append(routed, it)
		}
	}
	s.mu.Lock()
	s.unsettled, s.bytes = s.unsettled+len(batch), s.bytes+bytes
	for _, it := range routed {
		s.routed[it.tag] = it
	}
	s.mu.Unlock()
	s.finished.Put(finished...)
	s.session.Deliver(deliveries...)
}

// selects is true for a message that could not be read, so that it is listed.
func (s *source) selects(d *broker.Delivery) bool {
	switch {
	case s.isAtLimit():
		return false
	case s.move.Where == nil || d.Failure != nil:
		return true
	}
	matches, err := s.move.Where.Matches(expr.NewInput(d.Message, d.Death))
	if err != nil {
		s.whereFailures++
		s.firstWhereFailure = cmp.Or(s.firstWhereFailure, err)
	}
	return matches && err == nil
}

// predict fills in the outcome of a message in a dry run.
func predict(ctx context.Context, p *pipeline.Pipeline, d *broker.Delivery, into *Outcome) {
	result, _ := p.Process(ctx, d) // it fails only for a guest, or when ctx ends
	failure := result.Failure
	if failure == nil {
		sent := result.Outputs[0].Messages[0]
		failure, into.Address, into.Exchange = sent.Failure, sent.Job.Address, sent.Job.Exchange
	}
	into.Result = WouldMove
	if failure != nil {
		into.Result, into.Reason, into.Detail = Failed, string(failure.Reason), failure.Detail
	}
}

// settleAll settles items as they finish, and the last of them once routeDone is closed. Its first error stops the move.
func (s *source) settleAll(ctx context.Context, routeDone <-chan struct{}) (first error) {
	for last := false; !last; {
		select {
		case <-s.finished.Ready():
		case <-routeDone:
			last = true
		}
		if err := s.settle(ctx, s.finished.Take()); err != nil {
			first = cmp.Or(first, err)
			s.stop(err)
		}
		s.session.RoomChanged()
	}
	return first
}

func (s *source) settle(ctx context.Context, items []*item) error {
	if len(items) == 0 {
		return nil
	}
	confirmed := 0
	for _, it := range items {
		if it.outcome.Result == Moved {
			confirmed++
		}
	}
	shortfall := s.destinationLength.afterConfirms(ctx, confirmed)
	var moved, kept []uint64
	outcomes := make([]Outcome, 0, len(items))
	bytes := 0
	for _, it := range items {
		if it.outcome.Result == Moved && shortfall != nil {
			it.outcome.Result = Left
		}
		if it.outcome.Result == Moved {
			moved = append(moved, it.tag)
		} else {
			kept = append(kept, it.tag)
		}
		if it.outcome.Result != notSelected {
			outcomes = append(outcomes, it.outcome)
		}
		s.counts.add(it.outcome.Result)
		bytes += it.size
	}
	err := errors.Join(shortfall, s.backlog.Settle(ctx, moved, kept), s.move.Watcher.Settled(outcomes, s.counts))
	if err == nil { // otherwise nothing more may be fetched
		s.mu.Lock()
		s.unsettled, s.bytes = s.unsettled-len(items), s.bytes-bytes
		s.mu.Unlock()
	}
	return err
}

// Prepare implements route.Source.
func (s *source) Prepare(context.Context) error { return nil }

// Open implements route.Source. It is called once, since the session ends only when it is closed.
func (s *source) Open(context.Context) (broker.Session, error) {
	s.session.Start(s.applyCommands)
	return s.session, nil
}

func (s *source) applyCommands(demand broker.Demand, settlements []broker.Settlement) {
	items := make([]*item, len(settlements))
	s.mu.Lock()
	s.demand = demand.Limit
	for i, settled := range settlements {
		items[i] = s.routed[settled.Tag]
		delete(s.routed, settled.Tag)
		items[i].outcome.Result = Failed
		if settled.Disposition == broker.Delivered {
			items[i].outcome.Result = Moved
		}
	}
	s.mu.Unlock()
	s.finished.Put(items...)
	s.session.RoomChanged()
}

// Park implements route.Parker.
func (s *source) Park(_ context.Context, u *delivery.Undelivered) broker.Evidence {
	return s.noteFailure(u.Delivery.Tag, string(u.Failure.Reason), u.Failure.Detail)
}

// RetryQueues implements route.Source. The route asks for a requeue when a message that may be near its delivery limit would have to wait.
func (s *source) RetryQueues() broker.RetryQueues { return s }

// Schedule implements broker.RetryQueues.
func (s *source) Schedule(_ context.Context, d *broker.Delivery, _ broker.Progress, _ time.Duration) broker.Evidence {
	return s.noteFailure(d.Tag, "delivery_limit", "the destination was unavailable, and a message that may be near its delivery limit cannot wait for it")
}

// Close implements broker.RetryQueues.
func (s *source) Close() {}

// noteFailure confirms at once, because the settlement that follows does not take the message from the source.
func (s *source) noteFailure(tag uint64, reason, detail string) broker.Evidence {
	s.mu.Lock()
	defer s.mu.Unlock()
	if it := s.routed[tag]; it != nil {
		it.outcome.Reason, it.outcome.Detail = reason, detail
	}
	return broker.Evidence{Outcome: broker.Confirmed, Sent: broker.NotSent}
}
