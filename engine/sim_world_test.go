package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

// This file is the simulated world around the machine: a source, outputs, a
// store and guests. sim_test.go runs it and checks the promises.

// nature is what is wrong with a simulated message.
type nature uint8

const (
	healthy       nature = iota
	lateBinding          // unroutable twice, then fine
	noBinding            // always unroutable
	oversized            // refused before sending
	channelKiller        // closes the channel, and everything in flight with it
	forbidden            // its address alone is denied
	guestCrasher
	refusedByGuest
	droppedByGuest
	natures
)

// specimen is the truth about one message.
type specimen struct {
	id     int
	nature nature
	// outputs are the ones that the guest names. The first is where it may fail.
	outputs []string
	// faults counts the failures that were truly its own.
	faults int
	// stored has the outputs that keep it, and confirmed those that this process knows of.
	stored, confirmed map[string]bool
	// discardable and diversions are what the policy has allowed.
	discardable bool
	diversions  []string
	parked      *Failure
	// copies counts its entries at the source, wherever they are.
	copies int
	ledger Progress
}

// entry is a message at the source.
type entry struct {
	*specimen
	progress   Progress
	deliveries int
	due        time.Time
	// reroutes counts the retry copies that were made of this delivery.
	reroutes int
}

type ailment uint8

const (
	well ailment = iota
	full
	cut   // nothing is sent
	lossy // stored or not, and never confirmed
	ailments
)

// errand is a leg or an inspection that the world has yet to answer.
type errand struct {
	leg  *leg
	lane *lane
	// casualty is set for a publish that was in flight when the channel closed.
	casualty bool
}

type world struct {
	rand  *rand.Rand
	now   time.Time
	rules *Rules
	// ledgered is a JetStream source. limit is how many deliveries it allows, or 0.
	ledgered, hasPolicy bool
	limit               int
	// limitUnknown means that the router only assumes the limit.
	limitUnknown bool

	all     []*specimen
	ready   []*entry
	held    map[uint64]*entry
	lastTag uint64
	// ailing is by lane name.
	ailing  map[string]ailment
	errands []errand
	order   map[string][]int

	machine *machine
	wake    time.Time
}

func newWorld(seed uint64) *world {
	r := rand.New(rand.NewPCG(seed, 0))
	w := &world{
		rand: r, now: time.Unix(0, 0), ledgered: r.IntN(2) == 0, hasPolicy: r.IntN(3) == 0,
		held: map[uint64]*entry{}, ailing: map[string]ailment{}, order: map[string][]int{},
		rules: &Rules{
			Name: "r", Attempts: 1 + r.IntN(4), Delays: []time.Duration{time.Second, 10 * time.Second},
			InFlight: []int{1, 4, 16}[r.IntN(3)], DrainTimeout: 25 * time.Second,
		},
	}
	w.rules.Ordered = w.rules.InFlight == 1
	w.ledgered = w.ledgered || w.rules.Ordered
	if r.IntN(2) == 0 {
		w.limit = w.rules.Attempts + 1 + r.IntN(4)
	}
	w.limitUnknown = !w.ledgered && r.IntN(2) == 0
	address, err := ParseTemplate("{subject}", SubjectSyntax)
	if err != nil {
		panic(err)
	}
	for _, name := range []string{"a", "b", "c"} {
		w.rules.Outputs = append(w.rules.Outputs, OutputRule{Name: name, Address: address})
	}
	w.boot()
	return w
}

// boot starts a new process, which knows nothing.
func (w *world) boot() {
	w.machine, w.errands = newMachine(w.rules, w.hasPolicy), nil
	w.machine.hasDelayer = !w.ledgered
	for _, s := range w.all {
		clear(s.confirmed)
	}
}

func (w *world) produce(n nature) {
	// Only other traffic can expose a forbidden address, so such messages, and the
	// copies that lost confirms make of them, must not fill the window.
	if n == forbidden && (w.rules.InFlight < 16 || slices.ContainsFunc(w.all, func(s *specimen) bool { return s.nature == forbidden })) {
		n = healthy
	}
	s := &specimen{id: len(w.all), nature: n, stored: map[string]bool{}, confirmed: map[string]bool{}, copies: 1}
	s.outputs = [][]string{{"a"}, {"a", "b"}, {"b", "a"}}[w.rand.IntN(3)]
	if n == forbidden {
		s.outputs = []string{"a"}
	}
	w.all = append(w.all, s)
	w.ready = append(w.ready, &entry{specimen: s})
}

func (w *world) specimen(m *Envelope) *specimen {
	id, _ := strconv.Atoi(m.ID)
	return w.all[id]
}

func (*world) Digest() string { return "" }

func (w *world) Classify(_ context.Context, m *Envelope) (Verdict, error) {
	switch s := w.specimen(m); s.nature {
	case guestCrasher:
		s.faults++
		return Verdict{}, Fail(GuestFailed, "trap")
	case refusedByGuest:
		s.faults++
		return Verdict{Choice: Refuse}, nil
	case droppedByGuest:
		return Verdict{Choice: Drop}, nil
	default:
		return Verdict{Outputs: s.outputs}, nil
	}
}

// deliver hands the machine one message, if the source has one and may.
func (w *world) deliver() bool {
	m := w.machine
	i := slices.IndexFunc(w.ready, func(e *entry) bool { return !e.due.After(w.now) })
	if !m.open || m.exhausted || len(w.held) >= m.limit() || i < 0 || w.rules.Ordered && i > 0 {
		return false
	}
	e := w.ready[i]
	w.ready = slices.Delete(w.ready, i, i+1)
	e.deliveries++
	e.reroutes = 0
	w.lastTag++
	w.held[w.lastTag] = e
	d := &Delivery{
		Message: &Envelope{ID: strconv.Itoa(e.id), Subject: "s"}, Tag: w.lastTag, Progress: e.progress,
		Redelivered: e.deliveries > 1, Limited: w.limit > 0, Left: w.limit - e.deliveries,
		LimitUnknown: w.limit > 0 && w.limitUnknown && e.deliveries > 1,
	}
	if w.ledgered {
		d.LedgerKey[0], d.Progress = 1, e.ledger
	}
	f := &flight{Delivery: d, attemptsAtSource: d.Progress.Attempts}
	if err := w.rules.Decide(context.Background(), w, d.Message, &f.decision); err != nil {
		panic(err)
	}
	m.arrived(f)
	return true
}

// requeue takes back every delivery, as the end of a session does.
func (w *world) requeue() {
	for tag, e := range w.held {
		if e.deliveries == w.limit {
			e.copies-- // the broker gives up on it
		} else {
			w.ready = append(w.ready, e)
		}
		clear(e.confirmed) // the new delivery knows only the progress that was saved
		delete(w.held, tag)
	}
	w.sortReady()
}

func (w *world) sortReady() {
	slices.SortStableFunc(w.ready, func(a, b *entry) int {
		return cmp.Or(a.id-b.id, a.progress.Attempts-b.progress.Attempts, a.deliveries-b.deliveries, a.due.Compare(b.due))
	})
}

// answer finishes one errand, in any order.
func (w *world) answer() bool {
	if len(w.errands) == 0 {
		return false
	}
	i := w.rand.IntN(len(w.errands))
	e := w.errands[i]
	w.errands = slices.Delete(w.errands, i, i+1)
	switch m := w.machine; {
	case e.leg == nil && w.ailing[e.lane.name] == cut:
		m.inspected(e.lane, errors.New("down"), w.now)
	case e.leg == nil:
		m.inspected(e.lane, nil, w.now)
	case e.lane.duty == ruling:
		r, err := w.rule(w.specimen(e.leg.flight.Message))
		m.ruled(e.leg, r, err)
	default:
		m.answered(e.leg, w.evidence(e), w.now)
	}
	return true
}

func (w *world) rule(s *specimen) (Ruling, error) {
	if w.rand.IntN(8) == 0 {
		return Ruling{Action: Discard}, Fail(GuestFailed, "trap")
	}
	r := []Ruling{
		{Action: Park}, {Action: Retry}, {Action: Retry, Delay: time.Hour}, {Action: Discard},
		{Action: Divert, Output: "c"}, {Action: Divert, Output: "b"}, {Action: Divert, Output: "nowhere"},
	}[w.rand.IntN(7)]
	s.discardable = s.discardable || r.Action == Discard
	s.diversions = append(s.diversions, r.Output)
	return r, nil
}

func (w *world) evidence(e errand) Evidence {
	switch ailing := w.ailing[e.lane.name]; {
	case ailing == full:
		return Declined(Nacked, "full")
	case ailing == cut:
		return Unsent(Unreachable, "down")
	case ailing == lossy, e.casualty:
		if w.rand.IntN(2) == 0 && w.fault(e) == "" {
			w.keep(e)
		}
		if e.casualty {
			return Unknown(Suspect, "closed")
		}
		return Unknown(TimedOut, "silent")
	}
	s := w.specimen(e.leg.flight.Message)
	switch cause := w.fault(e); {
	case e.lane.duty == requeuing && w.rand.IntN(4) == 0:
		return Unsent(Denied, "no retry queue")
	case cause == "":
		w.keep(e)
		if e.lane.duty == publishing && !w.machine.void(e.leg.flight) {
			s.confirmed[e.lane.name] = true
		}
		return Evidence{Outcome: Confirmed, Sent: WasSent}
	case cause == Denied:
		s.faults++
		return Evidence{Outcome: Rejected, Sent: WasSent, Cause: Denied, Narrow: Unroutable}
	case s.nature == channelKiller && w.closeChannel(e.lane):
		return Unknown(Suspect, "closed")
	case s.nature == oversized:
		s.faults++
		return Unsent(cause, "")
	default:
		s.faults++
		return Declined(cause, "")
	}
}

// closeChannel reports whether other publishes were in flight.
func (w *world) closeChannel(l *lane) (others bool) {
	for i, e := range w.errands {
		if e.lane == l && e.leg != nil {
			w.errands[i].casualty, others = true, true
		}
	}
	return others
}

// fault is the cause for which a working destination refuses this message.
func (w *world) fault(e errand) Cause {
	s := w.specimen(e.leg.flight.Message)
	switch {
	case e.lane.duty != publishing, e.lane.name != s.outputs[0]:
		return ""
	case s.nature == noBinding, s.nature == lateBinding && s.faults < 2:
		return NoRoute
	case s.nature == oversized, s.nature == channelKiller:
		return Oversized
	case s.nature == forbidden:
		return Denied
	}
	return ""
}

// keep makes the destination store what it was sent.
func (w *world) keep(e errand) {
	f := e.leg.flight
	s := w.specimen(f.Message)
	switch {
	case e.lane.duty == publishing && !s.stored[e.lane.name]:
		s.stored[e.lane.name] = true
		w.order[e.lane.name] = append(w.order[e.lane.name], s.id)
	case e.lane.duty == parking:
		s.parked = f.failure
	case e.lane.duty == delaying && w.ledgered:
		s.ledger = f.progress()
	case e.lane.duty == delaying, e.lane.duty == requeuing:
		s.copies++
		copied := &entry{specimen: s, progress: f.progress(), due: w.now.Add(f.delay)}
		if e.lane.duty == requeuing {
			copied.progress, copied.due = f.requeueProgress(), w.now.Add(w.rules.RequeueDelay())
		}
		w.ready = append(w.ready, copied)
		if held, ok := w.held[f.Tag]; ok {
			held.reroutes++
		}
	}
}

func (s *specimen) String() string {
	return fmt.Sprintf("message %d (nature %d, outputs %v, stored %v, faults %d, parked %v)", s.id, s.nature, s.outputs, s.stored, s.faults, s.parked)
}
