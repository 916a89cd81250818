package delivery

import (
	"cmp"
	"fmt"
	"slices"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// maxFailuresAlone is how often an isolated send must fail before an unclear fault counts as its message's.
const maxFailuresAlone = 3

func (m *Machine) onDelivery(result *pipeline.Result) {
	v := &delivery{Delivery: result.Delivery, attempt: attempt{result: result, attempts: result.Attempts}, session: m.source.endedSessions}
	v.size = broker.Window{Messages: 1 + result.Growth.Messages, Bytes: v.Message.Size() + result.Growth.Bytes}
	m.source.unsettled++
	m.source.inMemory = m.source.inMemory.Plus(v.size)
	m.source.movedAt = m.now
	m.window.sourceTrip = broker.Quickest(m.window.sourceTrip, v.RoundTrip)
	if v.Limited {
		m.watchDeliveryLimit(v)
	}
	if v.Limited && v.DeliveriesLeft < 0 {
		m.stats.PastLimit++
	}
	if len(result.OrderKeys) > 0 && result.Dropped == 0 {
		m.order.add(v, m.now)
	} else {
		m.begin(v)
	}
}

// begin acts on what the pipeline made of a delivery.
func (m *Machine) begin(v *delivery) {
	switch result := v.result; {
	case result.Failure != nil:
		v.failure = result.Failure
		m.onFailure(v)
	case result.Dropped != 0:
		m.settle(v, result.Dropped)
	default:
		m.publishAtRate(v)
	}
}

// publish queues the messages and parts that earlier attempts have not got confirmed.
func (m *Machine) publish(v *delivery, earlier broker.Progress, outputs ...pipeline.Output) {
	v.unfinished++ // so that the delivery cannot finish before its last send is queued
	for _, out := range outputs {
		to := m.destinations[out.Index]
		if slices.Contains(earlier.Confirmed, to.name) {
			continue
		}
		// A divert tries it afresh.
		v.publishes = slices.DeleteFunc(v.publishes, func(s *send) bool { return s.destination == to && s.evidence.Outcome != broker.Confirmed })
		m.queueMessages(v, to, out.Unconfirmed(earlier.ConfirmedParts))
	}
	m.finishOne(v)
}

// queueMessages queues them all, or on an ordered route the first of each key. Each of the others then follows the confirm of the one before it.
func (m *Machine) queueMessages(v *delivery, to *destination, messages []pipeline.Outgoing) {
	if m.rules.Ordered && len(messages) > 1 {
		messages = slices.Clone(messages)
		slices.SortStableFunc(messages, func(a, b pipeline.Outgoing) int { return cmp.Compare(a.Part.OrderKey, b.Part.OrderKey) })
	}
	for len(messages) > 0 {
		n := 1
		for m.rules.Ordered && n < len(messages) && messages[n].Part.OrderKey == messages[0].Part.OrderKey {
			n++
		}
		m.queueFirst(v, to, messages[:n])
		messages = messages[n:]
	}
}

// queueFirst queues the first of some messages that must go one after another.
func (m *Machine) queueFirst(v *delivery, to *destination, messages []pipeline.Outgoing) {
	s := v.newSend(to, messages[0].Job)
	s.outgoing, s.later = &messages[0], messages[1:]
	v.publishes = append(v.publishes, s)
	v.unfinished++
	if failure := s.outgoing.Failure; failure != nil {
		s.evidence = broker.Unsent(broker.InvalidAddress, failure.Detail)
		m.finishPublish(s, failure)
		return
	}
	s.propagateTrace()
	m.enqueue(s)
}

// enqueue puts a send in its destination's queue, unless its address is on hold, or the source's delivery limit forbids waiting there.
func (m *Machine) enqueue(s *send) {
	switch held := s.destination.addresses.byAddress[addressOf(s)]; {
	case m.mustRequeue(s):
		m.endProbe(s)
		m.withdraw(s)
	case m.mustParkNow(s):
		m.endProbe(s)
		m.giveUp(s, s.destination.hold.Cause, s.destination.hold.Detail)
	case held != nil && s.probes == nil && m.isRouting(s.delivery):
		s.destination.addresses.add(held, s, m.now)
	default:
		s.destination.waiting = append(s.destination.waiting, s)
	}
}

// verdict is what one answer from a broker means.
type verdict uint8

const (
	confirmed verdict = iota
	// messageFault means that sending the same message again now will not help.
	messageFault
	// traceFault means that the message may be too large only because of the traceparent that the router gave it.
	traceFault
	// unclearFault is the destination's fault, or concerns this message alone. Other messages will show which.
	unclearFault
	// addressFault means that one address of the output is full or missing.
	addressFault
	// outage is the destination's fault. Whatever is not recognised counts as one.
	outage
)

func (m *Machine) judge(s *send) verdict {
	switch kind, e := s.destination.kind, &s.evidence; {
	case e.Outcome == broker.Confirmed:
		return confirmed
	case s.mayFitWithoutTrace():
		return traceFault
	case m.isAddressFault(s) && s.holdsOutput:
		return outage
	case m.isAddressFault(s):
		return addressFault
	case kind == toStore:
		return outage // a message that the store refuses cannot be parked, so it must wait
	case e.IsMessageFault():
		return messageFault
	case kind != toOutput && (e.Cause == broker.Denied || e.Cause == broker.Unfit):
		return messageFault // waiting will not make retries possible
	case e.MaybeMessageFault != "":
		return unclearFault
	default:
		return outage
	}
}

// onResult takes in the answer to a publish, a retry or a parking.
func (m *Machine) onResult(s *send, e broker.Evidence) {
	s.evidence = e
	if s.traced != nil {
		s.traced.onAnswer(&e, m.now)
	}
	if e.Outcome == broker.Ambiguous || e.Partial || e.Resent {
		s.markMaybeSent()
	}
	verdict := m.judge(s)
	if verdict != addressFault {
		m.endProbe(s)
	}
	switch verdict {
	case addressFault:
		s.destination.onAnswer(s, true)
		m.onAddressFault(s)
	case confirmed:
		s.destination.onAnswer(s, true)
		s.destination.addresses.confirmedAt = m.now
		s.destination.quickestConfirm = broker.Quickest(s.destination.quickestConfirm, e.Took)
		m.onConfirmed(s)
	case messageFault:
		s.destination.onAnswer(s, e.Sent == broker.WasSent)
		if s.isolated && e.Cause == broker.Oversized {
			m.endLongIsolation(s.destination)
		}
		m.onRejected(s)
	case traceFault:
		s.destination.onAnswer(s, e.Sent == broker.WasSent)
		m.sendWithoutTrace(s)
	case unclearFault:
		s.destination.onAnswer(s, true)
		m.onUnclearFault(s)
	case outage:
		s.destination.onAnswer(s, false)
		m.onOutage(s)
	}
}

func (m *Machine) onConfirmed(s *send) {
	v := s.delivery
	if m.isNeeded(s) {
		sendAgain := m.keys.onConfirmed(s)
		if sendAgain {
			m.sendUnderOwnKey(s)
			return
		}
	}
	if s.evidence.Duplicate {
		m.stats.Deduplicated++
	}
	switch kind := s.destination.kind; {
	case kind == toStore:
		m.onParked(v, &s.evidence)
	case kind == toQueueTail && v.deferred:
		m.settle(v, broker.Deferred)
	case kind == toQueueTail:
		m.settle(v, broker.Requeued)
	case !m.isRouting(v):
	case kind == toOutput:
		m.finishPublish(s, nil)
	case m.expiresTooSoon(v):
		m.parkBecause(v, expiresFirst, "") // the store took so long that the retry is now too late
	case v.turn != nil && v.RetriesAtSource():
		m.retryInPlace(v)
	default:
		m.settle(v, broker.Retried)
	}
}

func (m *Machine) onRejected(s *send) {
	v, e := s.delivery, s.evidence
	switch kind := s.destination.kind; {
	case !m.isRouting(v):
	case kind == toOutput:
		m.finishPublish(s, message.NewFailure(message.Reason(e.Cause), e.Detail))
	case kind == toQueueTail:
		m.onRequeueRefused(v)
	default:
		m.parkBecause(v, "it cannot be retried", e.Detail)
	}
}

// onUnclearFault keeps a hold from hiding a bad message. The fault is the message's once it
// has failed three times alone, and something that was sent after it has been confirmed.
func (m *Machine) onUnclearFault(s *send) {
	v, e := s.delivery, s.evidence
	if !m.isRouting(v) {
		return
	}
	m.source.openWindow(v)
	if s.isolated {
		s.failuresAlone++
	}
	s.isolated = true
	switch {
	case s.failuresAlone >= maxFailuresAlone && s.destination.confirmedLaterThan(s):
		m.finishPublish(s, message.NewFailure(e.MaybeMessageFault, e.Detail))
	case v.NearDeliveryLimit():
		m.giveUp(s, e.Cause, e.Detail)
	default:
		s.destination.quarantineSend(s, m.now)
	}
}

// onOutage holds a send whose destination failed. It will be sent again unchanged, and uses no attempt.
func (m *Machine) onOutage(s *send) {
	to, e := s.destination, s.evidence
	if e.Cause == broker.ChannelClosed {
		s.isolated = true // to find the publish that closed it
	} else {
		s.firstTry = 0 // what was confirmed before this outage says nothing about the message
	}
	if to.kind == toOutput && (e.Outcome == broker.Ambiguous || e.Partial) {
		m.stats.MaybeDuplicated++
	}
	if to.state == healthy || to.sentSinceFailure(s) {
		m.startHold(to, e)
	}
	if to.kind == toStore {
		m.stopFetchingIfStuck(s.delivery)
	}
	// It goes to the back, so that the probes take turns. A send that is no longer needed stays only as the one probe.
	if m.isNeeded(s) || to.isIdle() {
		m.enqueue(s)
	}
}

// startHold begins or prolongs a destination's hold, and moves on the sends that cannot wait for its end.
func (m *Machine) startHold(to *destination, cause broker.Evidence) {
	if to.state == healthy {
		m.stats.Holds++
	}
	to.startHold(cause, m.now)
	for _, s := range to.remove(func(s *send) bool { return m.mustRequeue(s) || m.mustParkNow(s) }) {
		m.enqueue(s)
	}
}

func (m *Machine) onOutputChecked(to *destination, err error) {
	if err != nil {
		to.state = probing
		m.startHold(to, broker.Unavailable(err))
		return
	}
	// A full queue passes the check too, so only one delivery is risked on it.
	to.state, to.window = recovering, 1
	m.source.narrowWindow()
}

// giveUp ends a send whose message is about to run out of deliveries, so that the message is parked.
func (m *Machine) giveUp(s *send, cause broker.Cause, detail string) {
	failure := message.NewFailure(message.DeliveryLimit,
		fmt.Sprintf("the source is about to give up on it, and %q is unavailable: %s: %s", s.destination.name, cause, detail))
	if s.destination.kind == toOutput {
		m.finishPublish(s, failure)
		return
	}
	s.delivery.withdrawn, s.delivery.failure = nil, failure
	m.park(s.delivery)
}

// finishPublish ends a send to an output, with the message's failure if there was one.
func (m *Machine) finishPublish(s *send, failure *message.Failure) {
	if failure != nil {
		s.delivery.addFailure(s.outgoing.Part.Blame(failure).ForOutput(s.destination.name))
	} else if len(s.later) > 0 {
		m.queueFirst(s.delivery, s.destination, s.later)
	}
	m.finishOne(s.delivery)
}

// finishOne counts off one of a delivery's publishes. After the last, it decides what becomes of the delivery.
func (m *Machine) finishOne(v *delivery) {
	v.unfinished--
	switch {
	case v.unfinished > 0, v.phase != routing:
	case len(v.withdrawn) > 0:
		m.leaveWindow(v)
	case v.failure != nil:
		m.onFailure(v)
	default:
		m.settle(v, broker.Delivered)
	}
}
