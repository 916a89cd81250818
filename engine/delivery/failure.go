package delivery

import (
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// onFailure decides what follows a message's own failure, once all its publishes have ended.
func (m *Machine) onFailure(v *delivery) {
	switch {
	case v.failure.Reason == message.DeliveryLimit:
		m.park(v) // an outage caused it, so it is no attempt
		return
	case v.diverted:
		m.park(v) // the policy has been asked already, and the attempt counted
		return
	}
	m.source.openWindow(v)
	if v.ProgressUnknown {
		m.enqueue(v.newTask(m.retry)) // to load its attempts
		return
	}
	v.attempts++
	switch {
	case v.result.ParkAtOnce:
		m.park(v)
	case m.options.HasPolicy:
		v.askedPolicy = true
		m.enqueue(v.newTask(m.policy))
	case v.failure.Reason.IsRetryable():
		m.retryOrPark(v, 0)
	default:
		m.park(v)
	}
}

// onProgress takes in the progress of a message that failed before it was known.
func (m *Machine) onProgress(s *send, p broker.Progress, unreadable *message.Failure) {
	s.destination.onAnswer(s, true)
	v := s.delivery
	if !m.isRouting(v) {
		return
	}
	v.Delivery = new(*v.Delivery) // tasks may be reading the old one
	v.Progress, v.ProgressUnknown = p, false
	v.attempts = max(v.attempts, p.Attempts)
	switch {
	case unreadable != nil:
		v.failure = unreadable
		v.attempts++
		m.park(v)
	case v.result.AssumedFirstAttempt && p.Attempts > 0 && v.turn != nil:
		m.enqueue(v.newTask(m.pipeline))
	case v.result.AssumedFirstAttempt && p.Attempts > 0 && !v.NearDeliveryLimit():
		v.retryDelay = m.rules.RequeueDelay()
		m.settle(v, broker.Retried) // it has not failed, and must go through the pipeline again
	default:
		m.onFailure(v)
	}
}

// onPolicy follows the policy's advice as far as that is safe.
func (m *Machine) onPolicy(s *send, advice pipeline.Advice) {
	s.destination.onAnswer(s, true)
	v := s.delivery
	switch {
	case !m.isRouting(v):
	case advice.Overruled != "":
		m.parkBecause(v, advice.Overruled, advice.Detail)
	case advice.Action == pipeline.Retry:
		m.retryOrPark(v, advice.Delay)
	case advice.Action == pipeline.Discard:
		m.settle(v, broker.Discarded)
	case advice.Action == pipeline.Divert:
		v.diverted, v.failure = true, nil
		m.publish(v, v.progress(), advice.Divert)
	default:
		m.park(v)
	}
}

// retryOrPark retries after the delay that is wanted, or with 0 after the next in the route's schedule.
func (m *Machine) retryOrPark(v *delivery, wanted time.Duration) {
	v.retryDelay = retryDelay(m.rules, v.attempts, wanted)
	switch {
	case v.attempts >= m.rules.Attempts:
		m.park(v)
	case v.NearDeliveryLimit():
		detail := "the source has no delivery to spare for a retry after " + v.failure.Error()
		v.failure = message.NewFailure(message.DeliveryLimit, detail).ForOutput(v.failure.Output)
		m.park(v)
	case v.turn != nil && v.LimitUnknown && m.source.gaveBackWaiting:
		// Those behind it use up a delivery each time that they have waited too long, so its key must move on.
		m.parkBecause(v, "it was not retried, so as not to use up a delivery limit that the router cannot see: set management_url or from.delivery_limit", "")
	case m.expiresTooSoon(v):
		m.parkBecause(v, expiresFirst, "")
	default:
		m.enqueue(v.newTask(m.retry))
	}
}

// retryDelay rounds a wanted delay up to a declared one, or down to the longest, as only those have retry queues.
func retryDelay(rules *config.Rules, attempts int, wanted time.Duration) time.Duration {
	if wanted <= 0 {
		return rules.Delays[min(attempts, len(rules.Delays))-1]
	}
	best := slices.Max(rules.Delays)
	for _, d := range rules.Delays {
		if d >= wanted {
			best = min(best, d)
		}
	}
	return best
}

const expiresFirst = "it was not retried, because its source could discard it before the retry"

// expiresTooSoon reports whether a message may be gone when its retry comes. The
// retry must be due within half of the time that is left, since it can come late.
func (m *Machine) expiresTooSoon(v *delivery) bool {
	return !v.Expires.IsZero() && v.Expires.Sub(m.now) < 2*v.retryDelay+time.Second
}

// parkBecause parks a message in place of a retry or of the policy's advice. why is logged. detail may quote the message, and is not.
func (m *Machine) parkBecause(v *delivery, why, detail string) {
	failure := *v.failure
	failure.Note = why
	if detail != "" {
		why += ": " + detail
	}
	failure.Detail = message.ClipDetail(message.Clip(failure.Detail, message.MaxDetail/2) + "; " + why)
	v.failure = &failure
	m.park(v)
}

func (m *Machine) park(v *delivery) {
	if v.phase != routing {
		return
	}
	v.phase = parking
	switch {
	case !m.rules.NativeDeadLetter:
	case !v.Deferred:
		m.settle(v, broker.DeadLettered)
		return
	case !v.requeueRefused && v.Failure == nil:
		// Only its source queue can dead-letter it, so it must fail there once more. That queue is known not to drop its head.
		m.withdraw(v.newTask(m.store))
		return
	}
	m.stopFetchingIfStuck(v)
	s := v.newTask(m.store)
	// A resent copy goes alone. If it overtook the first copy, that one would be taken for a separate message.
	s.isolated = v.IdentityIsContent && v.result.MaybeSent && !v.Redelivered
	m.enqueue(s)
}

// onParked takes the store's confirm. One for which nothing was sent names the record that a redriven message already had.
func (m *Machine) onParked(v *delivery, confirm *broker.Evidence) {
	v.recordID, v.keptRecord = confirm.Sequence, confirm.Sent == broker.NotSent
	switch {
	case !m.isStale(v):
		m.settle(v, broker.Parked)
	case v.phase == parking && v.IsFinal():
		v.phase = parkedAfterSession
		m.count(v, broker.Parked)
	}
}

func (m *Machine) undelivered(s *send) *Undelivered {
	v := s.delivery
	return &Undelivered{
		Route: m.rules.Name, Delivery: v.Delivery, Key: broker.DuplicateKey(m.rules.Scope("park", ""), s.job.Identity),
		Failure: *v.failure, Progress: v.progress(), Evidence: v.evidence(),
	}
}
