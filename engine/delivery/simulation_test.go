package delivery

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

var (
	simSeed      = flag.Uint64("seed", 0, "run only the simulated history with this seed")
	simHistories = flag.Uint64("histories", 3000, "how many simulated histories to run")
)

// TestSimulation drives the machine through random faults on a virtual clock,
// and checks after every step that nothing is settled too early, that no outage
// is charged to a message, and in the end that no bad message has stopped the rest.
func TestSimulation(t *testing.T) {
	first, last := uint64(1), *simHistories
	if *simSeed != 0 {
		first, last = *simSeed, *simSeed
	}
	var settled [broker.DispositionCount]uint64
	for seed := first; seed <= last; seed++ {
		w := newWorld(seed)
		if err := w.history(); err != nil {
			t.Fatalf("%v\nto see it again: go test ./engine/delivery -run TestSimulation -seed %d", err, seed)
		}
		for how, n := range w.machine.stats.Settled {
			settled[how] += n
		}
	}
	for _, how := range []broker.Disposition{broker.Delivered, broker.Parked, broker.Retried, broker.Dropped, broker.Discarded, broker.Requeued, broker.Deferred} {
		if settled[how] == 0 && *simSeed == 0 {
			t.Errorf("no history had a message %s", how)
		}
	}
}

func (w *world) history() error {
	for range 300 {
		w.actAtRandom()
		if err := w.step(); err != nil {
			return err
		}
	}
	clear(w.outages)
	for steps := 0; slices.ContainsFunc(w.all, func(m *simMessage) bool { return m.copies > 0 }) || len(w.machine.source.final) > 0; steps++ {
		if steps == 20000 {
			return fmt.Errorf("the route is stuck with every destination working: %+v", w.machine.Status())
		}
		w.actWithoutFaults()
		if err := w.step(); err != nil {
			return err
		}
	}
	return w.checkEnd()
}

func (w *world) actAtRandom() {
	switch n := w.rand.IntN(100); {
	case n < 8:
		w.produce(noFault)
	case n < 12:
		w.produce(fault(w.rand.IntN(int(faultCount))))
	case n < 40:
		for w.deliver() && w.rand.IntN(4) > 0 {
			continue
		}
	case n < 76:
		w.answer()
	case n < 86:
		w.now = w.now.Add(time.Duration(w.rand.IntN(3000)) * time.Millisecond)
	case n < 87:
		w.outages["a"+w.someSubject()] = []outageKind{full, missing}[w.rand.IntN(2)]
	case n < 89:
		w.outages[[]string{"a", "b", "store", "retry"}[w.rand.IntN(4)]] = outageKind(w.rand.IntN(int(outageKindCount)))
	case n < 91:
		clear(w.outages)
	case n < 97:
		w.openSession()
	case n == 97 && w.sessionOpen:
		w.takeBackDeliveries()
		w.sessionOpen = false
		w.tell(SessionEnded{Err: errors.New("cut")})
	case len(w.machine.source.final) > 0:
		// No router can save a message from its own death during the very last delivery.
	case n == 98:
		w.restart()
	case n == 99 && w.limit == 0:
		w.tell(DrainRequested{})
	}
}

func (w *world) actWithoutFaults() {
	m := w.machine
	switch {
	case m.source.halt != nil && len(w.held) == 0 && len(m.source.final) == 0:
		w.restart() // the operator resumes it
	case !w.sessionOpen:
		w.openSession()
	case w.deliver(), w.answer():
	default:
		// Time passes only as far as the machine asked, so a wake-up that it forgot leaves it stuck.
		next := w.wakeAt
		for _, e := range w.ready {
			if e.due.After(w.now) {
				next = earliest(next, e.due)
			}
		}
		if next.After(w.now) {
			w.now = next
		}
		if len(m.destinations[0].quarantine.sends) > 0 && len(w.ready) == 0 && w.rand.IntN(4) == 0 {
			w.produce(noFault)
		}
	}
}

// step steps the machine, and checks and carries out its effects.
func (w *world) step() error {
	m := w.machine
	if w.demand.Stop && w.sessionOpen {
		w.tell(SourceExhausted{})
	}
	effects := m.Step(w.now, w.events...)
	w.events, w.demand, w.wakeAt = nil, effects.Demand, effects.WakeAt
	var started []pending
	for _, p := range effects.Publishes {
		started = append(started, pending{send: m.inFlight[p.Job.ID], startedAt: w.now})
	}
	for _, task := range effects.Tasks {
		started = append(started, pending{send: m.inFlight[taskID(task)], task: task})
	}
	for _, p := range started {
		if err := w.checkSend(p.send); err != nil {
			return err
		}
	}
	w.pending = append(w.pending, started...)
	for _, s := range effects.Settlements {
		if err := w.settle(s); err != nil {
			return err
		}
	}
	if m.source.unsettled != len(w.held) {
		return fmt.Errorf("the machine counts %d unsettled deliveries, and the source %d", m.source.unsettled, len(w.held))
	}
	if effects.Done {
		mayGiveBack := len(m.order.retrying) > 0 || m.rates.limitedUntil().After(w.now.Add(rateHorizon))
		if len(w.held) > 0 && w.now.Before(m.source.drainDeadline) && !mayGiveBack {
			return errors.New("a drain ended early with deliveries held")
		}
		w.restart()
		return nil
	}
	if !effects.WakeAt.IsZero() && !effects.WakeAt.After(w.now) {
		return fmt.Errorf("the machine asks to be woken %s ago, and would spin", w.now.Sub(effects.WakeAt))
	}
	if len(m.order.queues) > len(w.held) || m.order.byAge.Len() > len(w.held) {
		return fmt.Errorf("the machine keeps %d keys for %d deliveries", len(m.order.queues), len(w.held))
	}
	return w.checkRates()
}

// checkRates checks that no run of publishes that ends with an output's last was faster than its rate.
func (w *world) checkRates() error {
	for _, out := range w.rules.Outputs {
		rate, times := out.Rate.Slower(w.rules.Rate), w.sentAt[out.Name]
		slices.SortFunc(times, time.Time.Compare)
		for i := max(len(times)-20, 0); rate > 0 && i < len(times); i++ {
			if n, took := len(times)-1-i, times[len(times)-1].Sub(times[i]); float64(n) > float64(rate)*(took+maxCatchUp).Seconds()+0.001 {
				return fmt.Errorf("output %s got %d more messages in %s, at a rate of %v a second", out.Name, n, took, rate)
			}
		}
	}
	return nil
}

// taskID returns 0 for a CheckOutput.
func taskID(task Task) uint64 {
	switch task := task.(type) {
	case AskPolicy:
		return task.ID
	case ScheduleRetry:
		return task.ID
	case LoadProgress:
		return task.ID
	case Reprocess:
		return task.ID
	case Park:
		return task.ID
	default:
		return 0
	}
}

func (w *world) checkSend(s *send) error {
	if s == nil {
		return nil
	}
	v, to := s.delivery, s.destination
	m := w.truthOf(v.Message)
	switch {
	case v.attempts > m.failures:
		return fmt.Errorf("%v is charged %d attempts", m, v.attempts)
	case v.attempts > w.rules.Attempts:
		return fmt.Errorf("%v has had %d attempts of %d", m, v.attempts, w.rules.Attempts)
	case to.kind == toOutput && m.confirmed[copyOf(s)] && m.copies == 1 && !w.machine.isStale(v) && w.retriesAtSource && !v.ProgressUnknown:
		return fmt.Errorf("%v is sent again to %s, which confirmed it", m, to.name)
	case to.kind != toStore:
		return nil
	case v.failure.Reason == message.DeliveryLimit && (w.limit == 0 || v.DeliveriesLeft > 1):
		return fmt.Errorf("%v is parked for the delivery limit with %d deliveries left", m, v.DeliveriesLeft)
	case v.failure.Reason != message.DeliveryLimit && m.failures == 0:
		return fmt.Errorf("%v is parked as %s, with no fault of its own", m, v.failure.Reason)
	case v.failure.Reason.IsRetryable() && v.attempts < w.rules.Attempts && !w.hasPolicy:
		return fmt.Errorf("%v is parked after %d attempts of %d", m, v.attempts, w.rules.Attempts)
	}
	return nil
}

func (w *world) settle(s broker.Settlement) error {
	e, ok := w.held[s.Tag]
	if !ok {
		return fmt.Errorf("delivery %d is settled twice, or after its session", s.Tag)
	}
	delete(w.held, s.Tag)
	if s.Action == broker.NakWithDelay {
		if w.limit > 0 && w.limit-e.deliveries < 1 || e.saved.Attempts == 0 && s.Disposition != broker.Deferred || w.rules.Ordered {
			return fmt.Errorf("%v is put off on delivery %d of %d, with %d attempts saved", e, e.deliveries, w.limit, e.saved.Attempts)
		}
		if s.Disposition == broker.Deferred && e.progressUnknown {
			clear(e.confirmed)
		}
		e.due = w.now.Add(s.Delay)
		w.ready = append(w.ready, e)
		w.sortReady()
		return nil
	}
	e.copies--
	if !e.isSafe() && e.retryCopies == 0 {
		return fmt.Errorf("%v is acked, and is nowhere", e)
	}
	return nil
}

// isSafe reports whether the message has reached an end that the promises allow.
func (m *simMessage) isSafe() bool {
	return m.parked != nil || m.discardable || slices.ContainsFunc(m.diversions, m.isWhollyAt) ||
		!slices.ContainsFunc(m.outputs, func(output string) bool { return !m.isWhollyAt(output) })
}

// isWhollyAt reports whether an output has every part that the guest does not drop.
func (m *simMessage) isWhollyAt(output string) bool {
	return !slices.ContainsFunc(m.parts, func(part string) bool {
		return !m.stored[copyAt{output, part}] && (m.fault != droppedByGuest || part != m.badPart)
	})
}

func (w *world) checkEnd() error {
	for _, m := range w.all {
		if !m.isSafe() {
			return fmt.Errorf("%v is lost", m)
		}
	}
	if !w.rules.Ordered {
		return nil
	}
	for output, ids := range w.order {
		// A message that was parked, discarded or diverted may still arrive late, as the probe after a lost session.
		ids = slices.DeleteFunc(ids, func(p place) bool {
			m := w.all[p.message]
			return m.parked != nil || m.discardable || len(m.diversions) > 0
		})
		if !slices.IsSortedFunc(ids, func(a, b place) int { return cmp.Or(a.message-b.message, a.part-b.part) }) {
			return fmt.Errorf("output %s got %v", output, ids)
		}
	}
	return nil
}
