package delivery

import (
	"container/list"
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// On an ordered route, a delivery starts only when every earlier one with the same key is settled. A retry
// cannot go back to the source, where later messages would overtake it, so it waits here and holds back its key.
//
// That keeps the order as long as each session delivers the unacked messages in the source's order, with none
// left out. It does not depend on there being one replica: whoever sends a message has seen all before it confirmed.

// order has the unsettled deliveries of an ordered route's session.
type order struct {
	// queues has those of each key, oldest first. A key with none has no entry.
	queues map[pipeline.OrderKey][]*delivery
	// byAge has them all, oldest first.
	byAge list.List
	// ready are first in all their queues, and have yet to start.
	ready []*delivery

	// retrying wait for their retries, of which the first is due at nextRetryAt.
	retrying    []*delivery
	nextRetryAt time.Time
	// interrupted has the times of the retries that were waiting when a session ended, by progress key.
	interrupted map[message.Identity]time.Time
}

// turn is a delivery's place in the order.
type turn struct {
	keys []pipeline.OrderKey
	// behind counts the keys for which an earlier delivery is unsettled.
	behind    int
	byAge     *list.Element
	arrivedAt time.Time
	retryAt   time.Time
}

func (o *order) add(v *delivery, now time.Time) {
	v.turn = &turn{keys: v.result.OrderKeys, byAge: o.byAge.PushBack(v), arrivedAt: now}
	for _, key := range v.turn.keys {
		queue := o.queues[key]
		if len(queue) > 0 {
			v.turn.behind++
		}
		o.queues[key] = append(queue, v)
	}
	if v.turn.behind == 0 {
		o.ready = append(o.ready, v)
	}
}

// remove takes out a delivery that is settled, and releases its keys.
func (o *order) remove(v *delivery) {
	o.byAge.Remove(v.turn.byAge)
	for _, key := range v.turn.keys {
		switch queue := o.queues[key]; {
		case len(queue) == 1:
			delete(o.queues, key)
		case queue[0] != v: // it was parked while it waited
			o.queues[key] = slices.DeleteFunc(queue, func(other *delivery) bool { return other == v })
		default:
			next := queue[1]
			queue[0], o.queues[key] = nil, queue[1:]
			next.turn.behind--
			if next.turn.behind == 0 {
				o.ready = append(o.ready, next)
			}
		}
	}
}

// startReady starts the deliveries whose turn has come. One of them can be settled at once, and so make another ready.
func (m *Machine) startReady() {
	o := &m.order
	for i := 0; i < len(o.ready); i++ {
		v := o.ready[i]
		retryAt := o.interrupted[v.ProgressKey]
		delete(o.interrupted, v.ProgressKey)
		switch {
		case !m.isRouting(v):
		case retryAt.After(m.now) && !v.NearDeliveryLimit():
			m.source.openWindow(v)
			o.waitForRetry(v, retryAt)
		default:
			m.begin(v)
		}
	}
	clear(o.ready)
	o.ready = o.ready[:0]
}

// retryInPlace follows the saving of a delivery's progress.
func (m *Machine) retryInPlace(v *delivery) {
	m.count(v, broker.Retried)
	progress := v.progress()
	v.Delivery = new(*v.Delivery) // tasks may be reading the old one
	v.Progress = progress
	m.order.waitForRetry(v, m.now.Add(v.retryDelay))
}

func (o *order) waitForRetry(v *delivery, at time.Time) {
	v.turn.retryAt = at
	o.retrying, o.nextRetryAt = append(o.retrying, v), earliest(o.nextRetryAt, at)
}

// startDueRetries sends the deliveries whose retries are due through the pipeline again. A drain starts none, and gives them back.
func (m *Machine) startDueRetries() (wakeAt time.Time) {
	o := &m.order
	if len(o.retrying) == 0 || m.source.isDraining() {
		return time.Time{}
	}
	if m.now.Before(o.nextRetryAt) {
		return o.nextRetryAt
	}
	retrying := o.retrying
	o.retrying, o.nextRetryAt = nil, time.Time{}
	for _, v := range retrying {
		switch {
		case !m.isRouting(v):
		case m.now.Before(v.turn.retryAt):
			o.waitForRetry(v, v.turn.retryAt)
		default:
			m.enqueue(v.newTask(m.pipeline))
		}
	}
	return o.nextRetryAt
}

// onReprocessed begins a delivery's next attempt. It keeps the keys of its first.
func (m *Machine) onReprocessed(s *send, result *pipeline.Result) {
	s.destination.onAnswer(s, true)
	v := s.delivery
	if m.isRouting(v) {
		v.attempt = attempt{result: result, attempts: result.Attempts}
		m.begin(v)
	}
}

// onSessionEnded forgets the deliveries, which come again, but not when their retries are due. It returns when the first of those is.
func (o *order) onSessionEnded(now time.Time) (firstRetryAt time.Time) {
	for _, v := range o.retrying {
		o.interrupted[v.ProgressKey] = v.turn.retryAt
	}
	for key, at := range o.interrupted {
		if !at.After(now) {
			delete(o.interrupted, key)
		}
	}
	firstRetryAt = o.nextRetryAt
	*o = order{queues: map[pipeline.OrderKey][]*delivery{}, interrupted: o.interrupted}
	return firstRetryAt
}

// longestWait describes the oldest unsettled delivery.
func (o *order) longestWait() KeyWait {
	if o.byAge.Len() == 0 {
		return KeyWait{}
	}
	v := o.byAge.Front().Value.(*delivery)
	wait := KeyWait{Sequence: v.Sequence, MessageID: v.Message.ID, Since: v.turn.arrivedAt, Attempts: v.attempts}
	for _, key := range v.turn.keys {
		wait.Behind = max(wait.Behind, len(o.queues[key])-1)
	}
	return wait
}
