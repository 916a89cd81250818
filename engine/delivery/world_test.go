package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// This file is the simulated world around the machine: a source, outputs, a
// store and guests. simulation_test.go runs it and checks the promises.

// fault is what is wrong with a simulated message.
type fault uint8

const (
	noFault       fault = iota
	lateBinding         // unroutable twice, then fine
	noBinding           // always unroutable
	oversized           // refused before sending
	closesChannel       // and so fails everything in flight with it
	deniedAddress
	crashesGuest
	refusedByGuest
	droppedByGuest
	faultCount
)

// simMessage is the truth about one message.
type simMessage struct {
	id    int
	fault fault
	// subject is its key on a route with order_by, and its address at each output.
	subject string
	// outputs are the ones that the guest names. The first is where it may fail.
	outputs []string
	// failures counts those that were truly its own.
	failures int
	// parts has the id of each of its parts, or only its own. badPart is the one that its fault concerns.
	parts   []string
	badPart string
	// stored has the copies that outputs keep, and confirmed those that this process knows of.
	stored, confirmed map[copyAt]bool
	// discardable and diversions are what the policy has allowed.
	discardable bool
	diversions  []string
	parked      *message.Failure
	// copies counts its entries at the source, wherever they are.
	copies int
	// saved is its progress in the store.
	saved broker.Progress
}

// copyAt is one part, or a whole message, at one output.
type copyAt struct{ output, part string }

func copyOf(s *send) copyAt { return copyAt{s.destination.name, s.job.Message.ID} }

// entry is a message at the source.
type entry struct {
	*simMessage
	progress   broker.Progress
	deliveries int
	due        time.Time
	// retryCopies counts the copies that were made of this delivery.
	retryCopies int
	// progressUnknown means that the store was down when it was last delivered.
	progressUnknown bool
}

type outageKind uint8

const (
	working outageKind = iota
	full
	missing     // only for one address
	unreachable // nothing is sent
	silent      // stored or not, and never confirmed
	outageKindCount
)

// pending is an effect that the world has yet to answer. A publish has no task, and a CheckOutput no send.
type pending struct {
	send *send
	task Task
	// channelClosed is set for a publish that was in flight when another closed the channel.
	channelClosed bool
	startedAt     time.Time
}

// place is where a part stands in the source's order.
type place struct{ message, part int }

type world struct {
	rand  *rand.Rand
	now   time.Time
	rules *config.Rules
	// retriesAtSource is a JetStream source. limit is how many deliveries the source allows, or 0.
	retriesAtSource, hasPolicy bool
	limit                      int
	// limitUnknown means that the router only assumes the limit.
	limitUnknown bool

	all         []*simMessage
	ready       []*entry
	held        map[uint64]*entry
	lastTag     uint64
	sessionOpen bool
	// outages is by the destination's name, or by an output's name and an address.
	outages map[string]outageKind
	pending []pending
	// order has the first copies of each key at each output. sentAt has the times of this process's confirmed publishes to each output.
	order  map[string][]place
	sentAt map[string][]time.Time

	pipeline *pipeline.Pipeline
	machine  *Machine
	events   []Event
	demand   broker.Demand
	wakeAt   time.Time
}

func newWorld(seed uint64) *world {
	r := rand.New(rand.NewPCG(seed, 0))
	w := &world{
		rand: r, now: time.Unix(0, 0), retriesAtSource: r.IntN(2) == 0, hasPolicy: r.IntN(3) == 0,
		held: map[uint64]*entry{}, outages: map[string]outageKind{}, order: map[string][]place{},
		rules: &config.Rules{
			Name: "r", Attempts: 1 + r.IntN(4), Delays: []time.Duration{time.Second, 10 * time.Second},
			InFlight: []int{1, 4, 16}[r.IntN(3)], DrainTimeout: 25 * time.Second,
		},
	}
	w.rules.Ordered = w.rules.InFlight == 1 || r.IntN(3) == 0
	if !w.rules.Ordered && seed%2 == 0 {
		w.rules.MaxInFlight = 4 * w.rules.InFlight
	}
	if w.rules.Ordered && r.IntN(4) > 0 {
		w.rules.OrderBy, _ = expr.Compile("subject")
	}
	someRate := func() config.Rate { return []config.Rate{0, 0, 0, 0, 0, 0.1, 2, 50}[r.IntN(8)] }
	w.rules.Rate = someRate()
	hold, waitsForMissing := config.HoldOutput, false
	if r.IntN(2) == 0 {
		hold, waitsForMissing = config.HoldAddress, r.IntN(2) == 0
	}
	w.retriesAtSource = w.retriesAtSource || w.rules.Ordered
	if r.IntN(2) == 0 {
		w.limit = w.rules.Attempts + 1 + r.IntN(4)
	}
	w.limitUnknown = !w.retriesAtSource && r.IntN(2) == 0
	address, err := expr.ParseTemplate("{subject}", expr.SubjectSyntax)
	if err != nil {
		panic(err)
	}
	for _, name := range []string{"a", "b", "c"} {
		w.rules.Outputs = append(w.rules.Outputs, config.OutputRule{Name: name, Address: address, Rate: someRate(), Hold: hold, WaitsForMissing: waitsForMissing})
	}
	w.pipeline = pipeline.New(w.rules, pipeline.Guests{Transform: w, Classifier: w, Policy: w})
	w.restart()
	return w
}

func (w *world) tell(e Event) { w.events = append(w.events, e) }

// restart replaces the process with a new one, which knows nothing.
func (w *world) restart() {
	w.takeBackDeliveries()
	w.machine = New(w.rules, Options{HasPolicy: w.hasPolicy, HasClassifier: true, HasRetryQueues: !w.retriesAtSource})
	w.sentAt = map[string][]time.Time{}
	w.pending, w.events, w.sessionOpen, w.demand = nil, nil, false, broker.Demand{}
	for _, m := range w.all {
		clear(m.confirmed)
	}
}

func (w *world) openSession() {
	if !w.sessionOpen {
		w.sessionOpen = true
		w.tell(SessionOpened{})
	}
}

func (w *world) produce(f fault) {
	// Only other traffic can expose a denied address, so such messages, and the
	// copies that lost confirms make of them, must not fill the window.
	if f == deniedAddress && (w.machine.rates.window < 16 || w.rules.Ordered || slices.ContainsFunc(w.all, func(m *simMessage) bool { return m.fault == deniedAddress })) {
		f = noFault
	}
	if w.rules.Outputs[0].WaitsForMissing && (f == noBinding || f == lateBinding) {
		f = noFault // it would wait for ever
	}
	m := &simMessage{id: len(w.all), fault: f, subject: w.someSubject(), stored: map[copyAt]bool{}, confirmed: map[copyAt]bool{}, copies: 1}
	m.parts = []string{strconv.Itoa(m.id)}
	if w.rand.IntN(3) == 0 {
		m.parts = []string{m.parts[0] + "#1", m.parts[0] + "#2", m.parts[0] + "#3"}
	}
	m.badPart = m.parts[w.rand.IntN(len(m.parts))]
	m.outputs = [][]string{{"a"}, {"a", "b"}, {"b", "a"}}[w.rand.IntN(3)]
	if f == deniedAddress {
		m.outputs = []string{"a"}
	}
	w.all = append(w.all, m)
	w.ready = append(w.ready, &entry{simMessage: m})
}

func (w *world) someSubject() string { return "k" + strconv.Itoa(w.rand.IntN(3)) }

func (w *world) truthOf(m *message.Message) *simMessage {
	whole, _, _ := strings.Cut(m.ID, "#")
	id, _ := strconv.Atoi(whole)
	return w.all[id]
}

func (*world) Digest() string { return "" }

// Transform makes parts that differ only in their place.
func (w *world) Transform(_ context.Context, msg *message.Message) ([]pipeline.Transformed, error) {
	return slices.Repeat([]pipeline.Transformed{{KeepBody: true}}, len(w.truthOf(msg).parts)), nil
}

func (w *world) Classify(_ context.Context, msg *message.Message) (pipeline.Verdict, error) {
	switch m := w.truthOf(msg); {
	case m.fault == crashesGuest && msg.ID == m.badPart:
		m.failures++
		return pipeline.Verdict{}, message.NewFailure(message.GuestFailed, "trap")
	case m.fault == refusedByGuest && msg.ID == m.badPart:
		m.failures++
		return pipeline.Verdict{Choice: pipeline.Refuse}, nil
	case m.fault == droppedByGuest && msg.ID == m.badPart:
		return pipeline.Verdict{Choice: pipeline.Drop}, nil
	default:
		return pipeline.Verdict{Outputs: m.outputs}, nil
	}
}

func (w *world) Decide(_ context.Context, failed pipeline.FailedMessage) (pipeline.PolicyDecision, error) {
	if w.rand.IntN(8) == 0 {
		return pipeline.PolicyDecision{Action: pipeline.Discard}, message.NewFailure(message.GuestFailed, "trap")
	}
	d := []pipeline.PolicyDecision{
		{Action: pipeline.Park}, {Action: pipeline.Retry}, {Action: pipeline.Retry, Delay: time.Hour}, {Action: pipeline.Discard},
		{Action: pipeline.Divert, Output: "c"}, {Action: pipeline.Divert, Output: "b"}, {Action: pipeline.Divert, Output: "nowhere"},
	}[w.rand.IntN(7)]
	m := w.truthOf(failed.Message)
	m.discardable = m.discardable || d.Action == pipeline.Discard
	if d.Action == pipeline.Divert {
		m.diversions = append(m.diversions, d.Output)
	}
	return d, nil
}

// deliver passes one message to the machine, if the source has one and may.
func (w *world) deliver() bool {
	i := slices.IndexFunc(w.ready, func(e *entry) bool { return !e.due.After(w.now) })
	if !w.sessionOpen || len(w.held) >= w.demand.Limit || i < 0 || w.rules.Ordered && i > 0 {
		return false
	}
	e := w.ready[i]
	w.ready = slices.Delete(w.ready, i, i+1)
	e.deliveries++
	e.retryCopies = 0
	w.lastTag++
	w.held[w.lastTag] = e
	d := &broker.Delivery{
		Message: &message.Message{ID: strconv.Itoa(e.id), Subject: e.subject}, Tag: w.lastTag, Progress: e.progress,
		Redelivered: e.deliveries > 1, Limited: w.limit > 0, DeliveriesLeft: w.limit - e.deliveries,
		LimitUnknown: w.limit > 0 && w.limitUnknown && e.deliveries > 1,
	}
	if w.retriesAtSource {
		d.ProgressKey, d.Progress = message.Identity{1, byte(e.id), byte(e.id >> 8)}, e.saved
	}
	if w.retriesAtSource && d.Redelivered && w.outages["retry"] == unreachable {
		d.Progress, d.ProgressUnknown = broker.Progress{}, true
	}
	e.progressUnknown = d.ProgressUnknown
	result, err := w.pipeline.Process(context.Background(), d)
	if err != nil {
		panic(err)
	}
	w.tell(Received{Results: []*pipeline.Result{result}})
	return true
}

// takeBackDeliveries does what the end of a session does.
func (w *world) takeBackDeliveries() {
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

// answer finishes one pending effect, in any order.
func (w *world) answer() bool {
	if len(w.pending) == 0 {
		return false
	}
	i := w.rand.IntN(len(w.pending))
	p := w.pending[i]
	w.pending = slices.Delete(w.pending, i, i+1)
	w.tell(w.answerTo(p))
	return true
}

func (w *world) answerTo(p pending) Event {
	switch task := p.task.(type) {
	case CheckOutput:
		if w.outages[w.rules.Outputs[task.Output].Name] == unreachable {
			return OutputChecked{Output: task.Output, Err: errors.New("down")}
		}
		return OutputChecked{Output: task.Output}
	case AskPolicy:
		advice, _ := w.pipeline.AskPolicy(context.Background(), task.Result, task.Failure, task.Attempts)
		return PolicyAnswered{ID: task.ID, Advice: advice}
	case Reprocess:
		result, _ := w.pipeline.Process(context.Background(), task.Delivery)
		return Reprocessed{ID: task.ID, Result: result}
	case LoadProgress:
		if w.outages["retry"] == unreachable {
			return TaskAnswered{ID: task.ID, Evidence: down}
		}
		return ProgressLoaded{ID: task.ID, Progress: w.truthOf(task.Delivery.Message).saved}
	default:
		return answerTo(p.send, w.evidence(p))
	}
}

func (w *world) evidence(p pending) broker.Evidence {
	to, v := p.send.destination, p.send.delivery
	switch state := cmp.Or(w.outages[to.name], w.outages[to.name+p.send.job.Address]); {
	case state == missing && to.kind == toOutput && w.rules.Outputs[0].WaitsForMissing:
		return broker.Declined(broker.NoRoute, "no such tenant")
	case state == full, state == missing:
		return nack
	case state == unreachable:
		return down
	case state == silent, p.channelClosed:
		if w.rand.IntN(2) == 0 && w.refusal(p) == "" {
			w.keep(p)
		}
		if p.channelClosed {
			return broker.Unknown(broker.ChannelClosed, "closed")
		}
		return broker.Unknown(broker.TimedOut, "silent")
	}
	m := w.truthOf(v.Message)
	switch cause := w.refusal(p); {
	case to.kind == toQueueTail && w.rand.IntN(4) == 0:
		return broker.Unsent(broker.Denied, "no retry queue")
	case cause == "":
		w.keep(p)
		if to.kind == toOutput {
			w.sentAt[to.name] = append(w.sentAt[to.name], p.startedAt)
		}
		if to.kind == toOutput && !w.machine.isStale(v) {
			m.confirmed[copyOf(p.send)] = true
		}
		return confirm
	case cause == broker.Denied:
		m.failures++
		return broker.Evidence{Outcome: broker.Rejected, Sent: broker.WasSent, Cause: broker.Denied, MaybeMessageFault: message.Unroutable}
	case m.fault == closesChannel && w.closeChannel(to):
		return broker.Unknown(broker.ChannelClosed, "closed")
	case m.fault == oversized:
		m.failures++
		return broker.Unsent(cause, "")
	default:
		m.failures++
		return broker.Declined(cause, "")
	}
}

// closeChannel reports whether other publishes were in flight.
func (w *world) closeChannel(to *destination) (others bool) {
	for i, p := range w.pending {
		if p.send != nil && p.send.destination == to {
			w.pending[i].channelClosed, others = true, true
		}
	}
	return others
}

// refusal is the cause for which a working destination refuses this message.
func (w *world) refusal(p pending) broker.Cause {
	to, m := p.send.destination, w.truthOf(p.send.delivery.Message)
	switch {
	case to.kind != toOutput, to.name != m.outputs[0], p.send.job.Message.ID != m.badPart:
		return ""
	case m.fault == noBinding, m.fault == lateBinding && m.failures < 2:
		return broker.NoRoute
	case m.fault == oversized, m.fault == closesChannel:
		return broker.Oversized
	case m.fault == deniedAddress:
		return broker.Denied
	}
	return ""
}

// keep makes the destination store what it was sent.
func (w *world) keep(p pending) {
	m, name := w.truthOf(p.send.delivery.Message), p.send.destination.name
	switch task := p.task.(type) {
	case Park:
		m.parked = &task.Message.Failure
	case ScheduleRetry:
		if !task.Copy {
			m.saved = task.Progress
			return
		}
		m.copies++
		w.ready = append(w.ready, &entry{simMessage: m, progress: task.Progress, due: w.now.Add(task.Delay)})
		if held, ok := w.held[task.Delivery.Tag]; ok {
			held.retryCopies++
		}
	default:
		if at := copyOf(p.send); !m.stored[at] {
			m.stored[at] = true
			if w.rules.OrderBy != nil {
				name += " " + m.subject
			}
			w.order[name] = append(w.order[name], place{m.id, slices.Index(m.parts, at.part)})
		}
	}
}

func (m *simMessage) String() string {
	return fmt.Sprintf("message %d (fault %d, outputs %v, stored %v, failures %d, parked %v)", m.id, m.fault, m.outputs, m.stored, m.failures, m.parked)
}
