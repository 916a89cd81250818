package delivery

import "wasmrouter/engine/broker"

// settle is the only place that decides to ack, nak or reject a source message. The session sends the result. Its callers are:
// finishOne, when every output has confirmed; onParked and onConfirmed, when the store or a retry queue has;
// onDelivery, onPolicy and park, where a rule of the user's says so; and onProgress and leaveWindow, which only nak.
func (m *Machine) settle(v *delivery, how broker.Disposition) {
	if m.isStale(v) {
		return
	}
	v.phase = settled
	s := broker.Settlement{Tag: v.Tag, Action: broker.Ack, Disposition: how}
	switch {
	case how == broker.DeadLettered:
		s.Action = broker.Reject
	case (how == broker.Retried || how == broker.Deferred) && v.RetriesAtSource():
		s.Action, s.Delay = broker.NakWithDelay, v.retryDelay
	case v.RetriesAtSource() && (!v.Progress.IsZero() || v.ProgressUnknown):
		m.effects.Forget = append(m.effects.Forget, v.ProgressKey)
	}
	m.effects.Settlements = append(m.effects.Settlements, s)
	m.source.onSettled(v, m.now)
	if how == broker.Delivered {
		m.window.delivered = m.window.delivered.Plus(broker.Window{Messages: v.rateCost(), Bytes: v.size.Bytes})
	}
	if v.turn != nil {
		m.order.remove(v)
	}
	if how == broker.Deferred {
		m.deferred.add(m.now, v.retryDelay)
		m.rates.giveBackTurn(v)
	}
	m.count(v, how)
}

func (m *Machine) count(v *delivery, how broker.Disposition) {
	m.stats.Settled[how]++
	if m.wantsOutcomes || v.result.Trace != nil {
		m.effects.Outcomes = append(m.effects.Outcomes, v.outcome(how, m.now))
	}
	if how == broker.Delivered || how == broker.Dropped {
		m.stats.Parts += uint64(v.result.Parts)
		m.stats.DroppedParts += uint64(v.result.DroppedParts)
	}
	if v.failure == nil || how == broker.Requeued || how == broker.Deferred {
		return
	}
	m.effects.Failures = append(m.effects.Failures, Failure{
		Failure: *v.failure, Disposition: how, MessageID: v.Message.ID, Progress: v.progress(),
		Evidence: v.evidence()[v.failure.Output], RetryDelay: v.retryDelay, RecordID: v.recordID, KeptRecord: v.keptRecord,
	})
}

// isStale reports whether a delivery can no longer be settled, because it has been or its session has ended.
func (m *Machine) isStale(v *delivery) bool {
	return v.phase == settled || v.session != m.source.endedSessions
}

// isRouting reports whether an answer from an output, the policy or a retry still counts for v.
func (m *Machine) isRouting(v *delivery) bool { return v.phase == routing && !m.isStale(v) }

// isNeeded reports whether a send must still go through. After its session has ended,
// that is so only for the parking of a message that the broker will not deliver again.
func (m *Machine) isNeeded(s *send) bool {
	v := s.delivery
	return !m.isStale(v) || s.destination.kind == toStore && v.phase == parking && v.IsFinal()
}
