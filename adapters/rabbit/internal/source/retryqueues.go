package source

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// retryQueueID identifies one of a source queue's retry queues, or its deferred queue.
type retryQueueID struct {
	delay time.Duration
	kind  retryKind
}

// retryKind is how messages enter a queue, and where they go from there.
type retryKind uint8

const (
	// plainRetry takes messages, and returns them to the source queue, by the default exchange.
	plainRetry retryKind = iota
	// keyedRetry keeps their routing keys: they enter by a fanout exchange with the retry
	// queue's name, and return by the source queue's return exchange.
	keyedRetry
	// deferredRetry returns them to the deferred queue.
	deferredRetry
	// deferredQueue has no delay, and the route reads it. A message that it gives up on,
	// under a policy's message-ttl or delivery-limit, goes to the source queue and is not lost.
	deferredQueue
)

var deferredQueueID = retryQueueID{kind: deferredQueue}

func (id retryQueueID) purpose() string {
	switch id.kind {
	case keyedRetry:
		return fmt.Sprintf("retry.%dms-keyed", id.delay.Milliseconds())
	case deferredRetry:
		return fmt.Sprintf("retry.%dms-deferred", id.delay.Milliseconds())
	case deferredQueue:
		return "deferred"
	default:
		return fmt.Sprintf("retry.%dms", id.delay.Milliseconds())
	}
}

func (s *Source) retryQueueName(id retryQueueID) string { return s.ownName(id.purpose()) }

// targetOf names the queue to which a queue dead-letters.
func (s *Source) targetOf(id retryQueueID) string {
	if id.kind == deferredRetry {
		return s.retryQueueName(deferredQueueID)
	}
	return s.conf.Queue
}

func (s *Source) returnExchange() string {
	return amqpwire.ReturnExchange(s.rules.Deployment, s.conf.Queue)
}

func (s *Source) bindReturnExchange(ctx context.Context) error {
	return s.client.BindFanout(ctx, s.returnExchange(), s.conf.Queue)
}

// retryQueues is what the process knows of one source queue's retry queues. It
// remembers the delays that a reload removes, as messages may still wait for them.
//
// Each queue that exists gets an idle consumer, so that no `expires` policy deletes it. One that looks
// empty does too: AMQP does not count expired messages that the source queue has yet to accept.
type retryQueues struct {
	mu   sync.Mutex
	byID map[retryQueueID]*retryQueue
	// generation is replicas.generation from when the absent queues were last checked.
	generation int
	// returnBound is cleared when the source queue may have been declared again, which loses its bindings.
	returnBound atomic.Bool
	// deferredExists follows byID.
	deferredExists atomic.Bool
}

type retryQueue struct {
	existence existence
	idle      idleSlot
}

type existence uint8

const (
	unchecked existence = iota
	absent
	existing
)

// add makes delays known.
func (q *retryQueues) add(delays ...time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, delay := range delays {
		q.entry(retryQueueID{delay: delay})
		q.entry(retryQueueID{delay: delay, kind: keyedRetry})
	}
}

// addDeferred makes known the delays for which deferred messages may wait.
func (q *retryQueues) addDeferred(delays ...time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, delay := range delays {
		q.entry(retryQueueID{delay: delay, kind: deferredRetry})
	}
}

// hasDeferredQueue does not wait for keepInUse.
func (q *retryQueues) hasDeferredQueue() bool { return q.deferredExists.Load() }

// unlock releases mu after a change of what exists.
func (q *retryQueues) unlock() {
	q.deferredExists.Store(q.byID[deferredQueueID].existence == existing)
	q.mu.Unlock()
}

// entry returns what is known of a queue. The caller holds mu.
func (q *retryQueues) entry(id retryQueueID) *retryQueue {
	if q.byID[id] == nil {
		q.byID[id] = &retryQueue{}
	}
	return q.byID[id]
}

// declared notes that a queue exists.
func (q *retryQueues) declared(s *Source, id retryQueueID) {
	q.mu.Lock()
	defer q.unlock()
	queue := q.entry(id)
	if queue.idle.state() == connection.IdleQueueDeleted {
		queue.onDeleted(s, id)
	}
	queue.existence = existing
}

// foundDeleted notes that a publish found no queue.
func (q *retryQueues) foundDeleted(s *Source, id retryQueueID) {
	q.mu.Lock()
	defer q.unlock()
	q.entry(id).onDeleted(s, id)
}

// onDeleted reports, once, that a queue that existed is gone.
func (q *retryQueue) onDeleted(s *Source, id retryQueueID) {
	if q.existence == existing {
		s.report(broker.Incident{
			Route: s.rules.Name, Kind: broker.ResourceDeleted,
			Detail: fmt.Sprintf("retry queue %q was deleted, with any messages that waited in it", s.retryQueueName(id)),
			Fix:    "have the producers send those messages again; the router declares the queue when it next needs it",
		})
	}
	q.existence = unchecked
	q.idle.clear()
}

// keepInUse gives each queue that exists an idle consumer. What fails is tried again at the next call.
func (q *retryQueues) keepInUse(ctx context.Context, s *Source, generation int) {
	q.mu.Lock()
	defer q.unlock()
	for id, queue := range q.byID {
		switch {
		case queue.idle.state() == connection.IdleQueueDeleted:
			queue.onDeleted(s, id)
		case queue.existence == absent && generation != q.generation:
			queue.existence = unchecked
		}
	}
	q.generation = generation
	for id, queue := range q.byID {
		if queue.existence == absent || !queue.idle.needsReplacing() {
			continue
		}
		name := s.retryQueueName(id)
		switch _, err := s.client.QueueCounts(ctx, name); {
		case err == nil:
			queue.existence = existing
			_ = queue.idle.replace(ctx, s.client, name, connection.ForRetryQueue)
		case connection.ReplyCode(err) == amqp.NotFound:
			queue.onDeleted(s, id)
			queue.existence = absent
		case connection.ReplyCode(err) == amqp.AccessRefused:
			queue.existence = absent
		default:
			return
		}
	}
}

// keepReturnBound binds the source queue to its return exchange if a keyed
// queue exists. Without that binding, the queue keeps its expired messages.
func (q *retryQueues) keepReturnBound(ctx context.Context, s *Source) {
	if !q.hasKeyed() {
		return
	}
	if wasBound := q.returnBound.Swap(true); wasBound {
		return
	}
	if err := s.bindReturnExchange(ctx); err != nil && !connection.IsRefusal(err) {
		q.returnBound.Store(false)
	}
}

func (q *retryQueues) hasKeyed() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for id, queue := range q.byID {
		if id.kind == keyedRetry && queue.existence == existing {
			return true
		}
	}
	return false
}

// reset ends the idle consumers and forgets all but the delays.
func (q *retryQueues) reset() {
	q.mu.Lock()
	defer q.unlock()
	for _, queue := range q.byID {
		queue.idle.clear()
		queue.existence = unchecked
	}
}

// mayExist returns the queues that may exist. Another replica may have declared one that was absent.
func (q *retryQueues) mayExist(alone bool) []retryQueueID {
	q.mu.Lock()
	defer q.mu.Unlock()
	var ids []retryQueueID
	for id, queue := range q.byID {
		if !alone || queue.existence != absent {
			ids = append(ids, id)
		}
	}
	return ids
}

// addOwnDelays makes the route's delays known.
func (s *Source) addOwnDelays() {
	s.shared.retries.add(s.rules.Delays...)
	s.shared.retries.add(s.rules.RequeueDelay())
	if s.rules.MayDefer() {
		s.shared.retries.addDeferred(config.DeferralDelays()...)
	}
	if s.shared.retries.hasDeferredQueue() {
		s.addDelaysOfDeferred()
	}
}

// addDelaysOfDeferred is for a source that has a deferred queue. An earlier file may have deferred messages, although this one does not.
func (s *Source) addDelaysOfDeferred() {
	s.shared.retries.addDeferred(config.DeferralDelays()...)
	s.shared.retries.addDeferred(s.rules.Delays...)
}

// addListedDelays makes known the delays that have a queue in the management API, such as those of an earlier file.
func (s *Source) addListedDelays(ctx context.Context) error {
	pattern := regexp.MustCompile(
		`^router\.` + regexp.QuoteMeta(s.rules.Deployment) + `\.retry\.([0-9]+)ms(-keyed|-deferred)?\.` + regexp.QuoteMeta(s.conf.Queue) + `$`)
	names, err := s.api.QueueNames(ctx, pattern)
	for _, name := range names {
		if match := pattern.FindStringSubmatch(name); match != nil {
			if millis, err := strconv.ParseUint(match[1], 10, 40); err == nil {
				add := s.shared.retries.add
				if match[2] == "-deferred" {
					add = s.shared.retries.addDeferred
				}
				add(time.Duration(millis) * time.Millisecond)
			}
		}
	}
	return err
}

// retryRisks lists the risks that the management API shows in the retry queues that exist.
func (s *Source) retryRisks(ctx context.Context) []broker.Risk {
	s.addOwnDelays()
	ids := s.shared.retries.mayExist(s.replicas.alone())
	slices.SortFunc(ids, func(a, b retryQueueID) int {
		return cmp.Or(cmp.Compare(a.delay, b.delay), cmp.Compare(a.purpose(), b.purpose()))
	})
	var risks []broker.Risk
	for _, id := range ids {
		q, err := s.api.Queue(ctx, s.retryQueueName(id))
		if err != nil {
			continue
		}
		if q.Has("expires") {
			risks = append(risks, broker.Risk{
				What: fmt.Sprintf("retry queue %q is deleted, with its messages, when no router runs for a while", q.Name), Fix: q.FixCommand("expires", ""),
			})
		}
		if id == deferredQueueID && q.Has("message-ttl") {
			risks = append(risks, broker.Risk{
				What: fmt.Sprintf("queue %q moves the deferred messages that wait too long to the source queue, which they can fill", q.Name),
				Fix:  q.FixCommand("message-ttl", ""),
			})
		}
		if !q.DeadLettersAtLeastOnce() {
			risks = append(risks, broker.Risk{
				What: fmt.Sprintf("retry queue %q may lose messages, so %s", q.Name, s.withoutRetryQueues()), Fix: q.FixCommand("overflow", ""),
			})
		}
	}
	return risks
}

// withoutRetryQueues says what the route does when it cannot use them.
func (s *Source) withoutRetryQueues() string {
	const parks = "the router parks what it would retry"
	if s.rules.MayDefer() {
		return parks + ", and the messages for a full or missing address can fill the window and stop the others"
	}
	return parks
}

// Retrying counts the messages in the source's retry queues and its deferred queue.
func (s *Source) Retrying(ctx context.Context) (uint64, error) {
	s.addOwnDelays()
	// A command has no maintenance that would have found the deferred queue.
	if slices.Contains(s.shared.retries.mayExist(s.replicas.alone()), deferredQueueID) {
		if _, err := s.client.QueueCounts(ctx, s.retryQueueName(deferredQueueID)); err == nil {
			s.addDelaysOfDeferred()
		}
	}
	var total uint64
	for _, id := range s.shared.retries.mayExist(s.replicas.alone()) {
		queue, err := s.client.QueueCounts(ctx, s.retryQueueName(id))
		if err != nil && connection.ReplyCode(err) != amqp.NotFound {
			return 0, err
		}
		total += uint64(queue.Messages)
	}
	return total, nil
}
