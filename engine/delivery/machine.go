// Package delivery is the state machine that decides when a source message is settled.
// [Event] values go in by [Machine.Step], and [Effects] come out. It does no I/O, reads
// no clock and starts no goroutine, so a seeded simulation can drive it through any history.
//
// Start with settle in settle.go, which is the only place that decides to ack a source message.
// destination.go says when a hold begins and ends, and source.go how much is fetched. A delivery
// can also wait for its key (order.go), for a rate (rate.go) or for its address (address.go).
//
// It may import message, config, broker and pipeline.
package delivery

import (
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// MaxTasks bounds how many messages one route parks at once, and likewise its retries and its calls of the policy.
const MaxTasks = 64

// maxDeferring bounds how many messages it defers or requeues at once. A whole backlog may go that way, and each waits for a write to disk.
const maxDeferring = 512

// Options say what a route has besides its rules.
type Options struct {
	HasPolicy, HasClassifier bool
	// HasRetryQueues means that the source can take a copy of a message at its tail.
	HasRetryQueues bool
	// Random must differ for every Machine. It makes duplicate keys that no other message has.
	Random [8]byte
}

// Machine settles the deliveries of one route. One goroutine uses it at a time.
type Machine struct {
	rules   *config.Rules
	options Options
	// now is the time of the current Step.
	now time.Time

	source source
	// destinations has one for each output, in order, and then the five below.
	destinations                             []*destination
	policy, retry, store, requeues, pipeline *destination
	// inFlight has the sends whose answers are awaited, by their ID.
	inFlight    map[uint64]*send
	lastID      uint64
	keys        duplicateKeys
	afterFreeze afterFreeze
	order       order
	rates       rates
	deferred    deferredCount

	stats   Stats
	window  window
	effects Effects
	// wantsOutcomes is set while somebody watches the route.
	wantsOutcomes bool
}

// New returns the machine of a route that has no session yet.
func New(rules *config.Rules, options Options) *Machine {
	m := &Machine{rules: rules, options: options, inFlight: map[uint64]*send{}}
	m.window = window{size: rules.InFlight, bytes: broker.WindowBytes, share: broker.LargestWindow}
	m.window.share.Messages = max(m.window.share.Messages, rules.InFlight)
	m.source.limited = map[uint64]*delivery{}
	m.keys = duplicateKeys{uses: map[destinationKey]keyUse{}, random: options.Random}
	add := func(kind destinationKind, name string, maxWindow int) *destination {
		d := &destination{kind: kind, name: name, index: len(m.destinations), window: maxWindow, maxWindow: maxWindow}
		m.destinations = append(m.destinations, d)
		return d
	}
	for _, out := range rules.Outputs {
		add(toOutput, out.Name, rules.InFlight)
	}
	m.policy = add(toPolicy, "guest", MaxTasks)
	m.retry = add(toRetry, "retry", MaxTasks)
	m.store = add(toStore, "store", MaxTasks)
	m.requeues = add(toQueueTail, "retry", maxDeferring)
	m.pipeline = add(toPipeline, "guest", MaxTasks)
	m.order = order{queues: map[pipeline.OrderKey][]*delivery{}, interrupted: map[message.Identity]time.Time{}}
	m.setUpRates()
	return m
}

// Step takes in events, in order, and returns what is to be done. The caller
// must carry out all of it before the next Step, which reuses the Effects.
func (m *Machine) Step(now time.Time, events ...Event) *Effects {
	m.now = now
	m.effects.reset()
	for _, event := range events {
		m.handle(event)
	}
	answersDueAt := m.passOnKeptAnswers()
	m.adjustWindow()
	drainStepAt := m.parkFinalBeforeDrainEnds()
	workAt := earliest(m.startWork(), answersDueAt)
	m.effects.Demand = m.demand()
	m.effects.WakeAt = earliest(earliest(workAt, drainStepAt), m.changesAt())
	m.effects.Done = m.isDone(workAt)
	if m.effects.Done {
		m.finish()
	}
	return &m.effects
}

// startWork starts all that may start now. It returns when more may start without an event, or the zero time.
func (m *Machine) startWork() (workAt time.Time) {
	for first := true; first || len(m.order.ready) > 0; first = false {
		m.startReady()
		m.releasePaced()
		workAt = m.startDueRetries()
		for _, d := range m.destinations {
			workAt = earliest(workAt, m.advanceAddresses(d))
		}
	}
	for _, d := range m.destinations {
		m.advance(d)
		workAt = earliest(workAt, d.wakeAt())
	}
	return earliest(workAt, m.rates.wakeAt(m.now, m.source.isDraining()))
}

// changesAt returns when the demand or the status changes by itself, or the zero time.
func (m *Machine) changesAt() (at time.Time) {
	for _, t := range [...]time.Time{m.fetchAt(), m.rates.limitedUntil()} {
		if t.After(m.now) {
			at = earliest(at, t)
		}
	}
	if m.deferred.count(m.now) > 0 {
		at = earliest(at, m.now.Truncate(time.Second).Add(time.Second))
	}
	for _, d := range m.destinations {
		at = earliest(at, d.addresses.sweep(m.now))
	}
	return at
}

func (m *Machine) handle(event Event) {
	switch e := event.(type) {
	case Received:
		for _, result := range e.Results {
			m.onDelivery(result)
		}
	case Published:
		for i := range e.Results {
			m.onAnswer(e.Results[i].Job.ID, &e.Results[i].Evidence)
		}
	case TaskAnswered:
		m.onAnswer(e.ID, &e.Evidence)
	case PolicyAnswered:
		m.onPolicy(m.takeInFlight(e.ID), e.Advice)
	case ProgressLoaded:
		m.onProgress(m.takeInFlight(e.ID), e.Progress, e.Failure)
	case Reprocessed:
		m.onReprocessed(m.takeInFlight(e.ID), e.Result)
	case ReplicasCounted:
		m.shareRates(e.Replicas)
	case ShareChanged:
		m.window.share = e.Share
	case ProcessWoke:
		m.afterFreeze.until = e.At.Add(sessionEndWait)
	case OutputBlocked:
		m.startHold(m.destinations[e.Output], e.Cause)
	case OutputChecked:
		m.onOutputChecked(m.destinations[e.Output], e.Err)
	case SessionOpened:
		m.source.onOpened()
	case DeliveredAgain:
		m.onDeliveredAgain(e.Tag, e.DeliveriesLeft)
	case SourceInterrupted:
		m.source.onInterrupted(e.On, e.Err, m.now)
	case SourceRecovered:
		m.source.interruption = nil
	case SourceExhausted:
		m.source.session = sessionExhausted
	case SessionEnded:
		m.onSessionEnded(e.Err)
	case DrainRequested:
		m.onDrain()
	}
}

func (m *Machine) takeInFlight(id uint64) *send {
	s := m.inFlight[id]
	delete(m.inFlight, id)
	return s
}

// advance starts the sends that a destination allows now, and ends its hold or checks it when that is due.
func (m *Machine) advance(d *destination) {
	d.releaseQuarantined(m.now)
	for s := m.nextSend(d); s != nil; s = m.nextSend(d) {
		m.start(s)
	}
	switch {
	case d.holdIsOver():
		d.endHold()
	case d.needsCheck(m.now):
		d.state = checking
		m.effects.Tasks = append(m.effects.Tasks, CheckOutput{Output: d.index})
	}
}

// start turns a send into the effect that carries it out.
func (m *Machine) start(s *send) {
	m.lastID++
	id, v := m.lastID, s.delivery
	s.job.ID, m.inFlight[id] = id, s
	var task Task
	switch kind := s.destination.kind; {
	case kind == toOutput:
		if s.traced != nil {
			s.traced.onTry(m.now)
		}
		m.effects.Publishes = append(m.effects.Publishes, Publish{Output: s.destination.index, Job: &s.job})
		return
	case kind == toPolicy:
		task = AskPolicy{ID: id, Result: v.result, Failure: *v.failure, Attempts: v.attempts}
	case kind == toStore:
		task = Park{ID: id, Message: m.undelivered(s), Classified: v.result.Classified, AskedPolicy: v.askedPolicy}
	case kind == toPipeline:
		again := *v.Delivery
		again.Redelivered = true // an output may have it from the last attempt
		task = Reprocess{ID: id, Delivery: &again}
	case kind == toQueueTail && v.deferred:
		task = ScheduleRetry{ID: id, Copy: !v.RetriesAtSource(), Delivery: s.copyToRetry(), Progress: v.requeueProgress(), Delay: v.retryDelay}
	case kind == toQueueTail:
		task = ScheduleRetry{ID: id, Copy: true, Delivery: s.copyToRetry(), Progress: v.requeueProgress(), Delay: m.rules.RequeueDelay()}
	case v.ProgressUnknown:
		task = LoadProgress{ID: id, Delivery: v.Delivery}
	case v.RetriesAtSource():
		task = ScheduleRetry{ID: id, Delivery: v.Delivery, Progress: v.progress(), Delay: v.retryDelay}
	default:
		task = ScheduleRetry{ID: id, Copy: true, Delivery: s.copyToRetry(), Progress: v.progress(), Delay: v.retryDelay}
	}
	m.effects.Tasks = append(m.effects.Tasks, task)
}

// earliest treats the zero time as never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
