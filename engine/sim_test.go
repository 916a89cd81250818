package engine

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"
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
	var settled [fates]uint64
	for seed := first; seed <= last; seed++ {
		w := newWorld(seed)
		if err := w.history(); err != nil {
			t.Fatalf("%v\nto see it again: go test ./engine -run TestSimulation -seed %d", err, seed)
		}
		for fate, n := range w.machine.tally.Settled {
			settled[fate] += n
		}
	}
	for _, fate := range []Fate{Delivered, Parked, Retried, Dropped, Discarded, Requeued} {
		if settled[fate] == 0 && *simSeed == 0 {
			t.Errorf("no history had a message %s", fate)
		}
	}
}

func (w *world) history() error {
	for range 300 {
		w.misbehave()
		if err := w.step(); err != nil {
			return err
		}
	}
	clear(w.ailing)
	for steps := 0; slices.ContainsFunc(w.all, func(s *specimen) bool { return s.copies > 0 }) || len(w.machine.lastChance) > 0; steps++ {
		if steps == 20000 {
			return fmt.Errorf("the route is stuck with every destination well: %+v", w.machine.status())
		}
		w.recuperate()
		if err := w.step(); err != nil {
			return err
		}
	}
	return w.checkEnd()
}

// misbehave does one thing at random.
func (w *world) misbehave() {
	m := w.machine
	switch n := w.rand.IntN(100); {
	case n < 8:
		w.produce(healthy)
	case n < 12:
		w.produce(nature(w.rand.IntN(int(natures))))
	case n < 40:
		for w.deliver() && w.rand.IntN(4) > 0 {
			continue
		}
	case n < 76:
		w.answer()
	case n < 86:
		w.now = w.now.Add(time.Duration(w.rand.IntN(3000)) * time.Millisecond)
	case n < 89:
		w.ailing[[]string{"a", "b", "store", "retry"}[w.rand.IntN(4)]] = ailment(w.rand.IntN(int(ailments)))
	case n < 91:
		clear(w.ailing)
	case n < 97:
		if !m.open {
			m.opened()
		}
	case n == 97 && m.open:
		w.requeue()
		m.lost(errors.New("cut"), w.now)
	case len(m.lastChance) > 0:
		// No router can save a message from its own death during the very last delivery.
	case n == 98:
		w.requeue()
		w.boot()
	case n == 99 && w.limit == 0:
		m.drain(w.now)
	}
}

// recuperate does the next thing that a world with no faults would.
func (w *world) recuperate() {
	m := w.machine
	switch {
	case m.halt != nil && len(w.held) == 0 && len(m.lastChance) == 0:
		w.boot() // the operator resumes it
	case !m.open:
		m.opened()
	case w.deliver(), w.answer():
	default:
		// Time passes only as far as the machine asked, so a wake-up that it forgot leaves it stuck.
		next := w.wake
		for _, e := range w.ready {
			if e.due.After(w.now) {
				next = earliest(next, e.due)
			}
		}
		if next.After(w.now) {
			w.now = next
		}
		if len(m.lanes[0].aside) > 0 && len(w.ready) == 0 && w.rand.IntN(4) == 0 {
			w.produce(healthy)
		}
	}
}

// step advances the machine, and checks and carries out its orders.
func (w *world) step() error {
	m := w.machine
	if m.limit() == Stop {
		m.exhausted = true
	}
	w.wake = m.advance(w.now)
	for _, g := range m.sends {
		if err := w.checkSend(g); err != nil {
			return err
		}
		w.errands = append(w.errands, errand{leg: g, lane: g.lane})
	}
	for _, l := range m.inspections {
		w.errands = append(w.errands, errand{lane: l})
	}
	for _, s := range m.settlements {
		if err := w.settle(s); err != nil {
			return err
		}
	}
	m.reset()
	if m.live != len(w.held) {
		return fmt.Errorf("the machine counts %d unsettled deliveries, and the source %d", m.live, len(w.held))
	}
	if m.done(w.now) {
		if len(w.held) > 0 && w.now.Before(m.deadline) {
			return errors.New("a drain ended early with deliveries held")
		}
		w.requeue()
		w.boot()
	}
	return nil
}

func (w *world) checkSend(g *leg) error {
	f := g.flight
	s := w.specimen(f.Message)
	switch {
	case f.attempts > s.faults:
		return fmt.Errorf("%v is charged %d attempts", s, f.attempts)
	case f.attempts > w.rules.Attempts:
		return fmt.Errorf("%v has had %d attempts of %d", s, f.attempts, w.rules.Attempts)
	case g.lane.duty == publishing && s.confirmed[g.lane.name] && s.copies == 1 && !w.machine.void(f) && w.ledgered:
		return fmt.Errorf("%v is sent again to %s, which confirmed it", s, g.lane.name)
	case g.lane.duty != parking:
		return nil
	case f.failure.Reason == DeliveryLimit && (w.limit == 0 || f.Left > 1):
		return fmt.Errorf("%v is parked for the delivery limit with %d deliveries left", s, f.Left)
	case f.failure.Reason != DeliveryLimit && s.faults == 0:
		return fmt.Errorf("%v is parked as %s, with no fault of its own", s, f.failure.Reason)
	case f.failure.Reason.mayHeal() && f.attempts < w.rules.Attempts && !w.hasPolicy:
		return fmt.Errorf("%v is parked after %d attempts of %d", s, f.attempts, w.rules.Attempts)
	}
	return nil
}

func (w *world) settle(s Settlement) error {
	e, ok := w.held[s.Tag]
	if !ok {
		return fmt.Errorf("delivery %d is settled twice, or after its session", s.Tag)
	}
	delete(w.held, s.Tag)
	if s.Disposal == Later {
		if w.limit > 0 && w.limit-e.deliveries < 1 || e.ledger.Attempts == 0 {
			return fmt.Errorf("%v is put off on delivery %d of %d, with %d attempts saved", e, e.deliveries, w.limit, e.ledger.Attempts)
		}
		e.due = w.now.Add(s.Delay)
		w.ready = append(w.ready, e)
		w.sortReady()
		return nil
	}
	e.copies--
	if !e.safe() && e.reroutes == 0 {
		return fmt.Errorf("%v is acked, and is nowhere", e)
	}
	return nil
}

// safe reports whether the message has reached an end that the promises allow.
func (s *specimen) safe() bool {
	everywhere := !slices.ContainsFunc(s.outputs, func(output string) bool { return !s.stored[output] })
	return everywhere || s.parked != nil || s.nature == droppedByGuest || s.discardable ||
		slices.ContainsFunc(s.diversions, func(output string) bool { return s.stored[output] })
}

func (w *world) checkEnd() error {
	for _, s := range w.all {
		if !s.safe() {
			return fmt.Errorf("%v is lost", s)
		}
	}
	if w.rules.Ordered {
		for output, ids := range w.order {
			// A message that was parked or discarded may still arrive late, as the probe after a lost session.
			ids = slices.DeleteFunc(ids, func(id int) bool { return w.all[id].parked != nil || w.all[id].faults > 0 })
			if !slices.IsSorted(ids) {
				return fmt.Errorf("output %s got %v", output, ids)
			}
		}
	}
	return nil
}
