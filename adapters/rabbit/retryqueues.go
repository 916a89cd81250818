package rabbit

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

	"wasmrouter/engine/broker"
)

// retryQueueID identifies one of a source queue's retry queues.
type retryQueueID struct {
	delay time.Duration
	// keyed means that messages keep their routing keys: they enter by a fanout exchange with the retry
	// queue's name, and return by the source queue's home exchange. Otherwise both are the default exchange.
	keyed bool
}

func (id retryQueueID) purpose() string {
	if id.keyed {
		return fmt.Sprintf("retry.%dms-keyed", id.delay.Milliseconds())
	}
	return fmt.Sprintf("retry.%dms", id.delay.Milliseconds())
}

func (s *Source) retryQueueName(id retryQueueID) string { return s.ownName(id.purpose()) }

func (s *Source) homeExchange() string { return homeExchange(s.rules.Deployment, s.conf.Queue) }

func (s *Source) bindHome(ctx context.Context) error {
	return s.broker.bindFanout(ctx, s.homeExchange(), s.conf.Queue)
}

// retryQueues is what the process knows of one source queue's retry queues. It
// remembers the delays that a reload removes, as messages may still wait for them.
//
// Each queue that exists gets an idle consumer, so that no `expires` policy deletes it. One that looks
// empty does too: AMQP does not count expired messages that the source queue has yet to accept.
type retryQueues struct {
	mu   sync.Mutex
	byID map[retryQueueID]*retryQueue
	// generation is that of the replicas when the missing queues were last looked for.
	generation int
	// homeBound is cleared when the source queue may have been declared again, which loses its bindings.
	homeBound atomic.Bool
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
		q.entry(retryQueueID{delay: delay, keyed: true})
	}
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
	defer q.mu.Unlock()
	queue := q.entry(id)
	if queue.idle.state() == idleQueueDeleted {
		queue.deleted(s, id)
	}
	queue.existence = existing
}

// foundDeleted notes that a publish found no queue.
func (q *retryQueues) foundDeleted(s *Source, id retryQueueID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.entry(id).deleted(s, id)
}

// deleted reports the end of a queue, once.
func (q *retryQueue) deleted(s *Source, id retryQueueID) {
	if q.existence == existing {
		s.broker.report(broker.Incident{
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
	defer q.mu.Unlock()
	for id, queue := range q.byID {
		switch {
		case queue.idle.state() == idleQueueDeleted:
			queue.deleted(s, id)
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
		switch _, err := s.broker.peek(ctx, name); {
		case err == nil:
			queue.existence = existing
			_ = queue.idle.replace(ctx, s.broker, name, forRetryQueue)
		case code(err) == amqp.NotFound:
			queue.deleted(s, id)
			queue.existence = absent
		case code(err) == amqp.AccessRefused:
			queue.existence = absent
		default:
			return
		}
	}
}

// keepHomeBound binds the source queue to its home exchange if a keyed
// queue exists. Without that binding, the queue keeps its expired messages.
func (q *retryQueues) keepHomeBound(ctx context.Context, s *Source) {
	if !q.hasKeyed() || q.homeBound.Swap(true) {
		return
	}
	if err := s.bindHome(ctx); err != nil && !isRefusal(err) {
		q.homeBound.Store(false)
	}
}

func (q *retryQueues) hasKeyed() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for id, queue := range q.byID {
		if id.keyed && queue.existence == existing {
			return true
		}
	}
	return false
}

// reset ends the idle consumers and forgets all but the delays.
func (q *retryQueues) reset() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, queue := range q.byID {
		queue.idle.clear()
		queue.existence = unchecked
	}
}

// possible returns the queues that may exist. Another replica may have declared one that was absent.
func (q *retryQueues) possible(alone bool) []retryQueueID {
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
}

// addListedDelays makes the delays known that have a queue in the management API, such as those of an earlier file.
func (s *Source) addListedDelays(ctx context.Context) error {
	pattern := regexp.MustCompile(
		`^router\.` + regexp.QuoteMeta(s.rules.Deployment) + `\.retry\.([0-9]+)ms(?:-keyed)?\.` + regexp.QuoteMeta(s.conf.Queue) + `$`)
	names, err := s.broker.management.queueNames(ctx, pattern)
	for _, name := range names {
		if match := pattern.FindStringSubmatch(name); match != nil {
			if millis, err := strconv.ParseUint(match[1], 10, 40); err == nil {
				s.shared.retries.add(time.Duration(millis) * time.Millisecond)
			}
		}
	}
	return err
}

// retryRisks lists what the management API shows against the retry queues that exist.
func (s *Source) retryRisks(ctx context.Context) []broker.Risk {
	s.addOwnDelays()
	ids := s.shared.retries.possible(s.broker.replicas.alone())
	slices.SortFunc(ids, func(a, b retryQueueID) int {
		return cmp.Or(cmp.Compare(a.delay, b.delay), cmp.Compare(a.purpose(), b.purpose()))
	})
	var risks []broker.Risk
	for _, id := range ids {
		q, err := s.broker.management.queue(ctx, s.retryQueueName(id))
		if err != nil {
			continue
		}
		if q.has("expires") {
			risks = append(risks, broker.Risk{
				What: fmt.Sprintf("retry queue %q is deleted, with its messages, when no router runs for a while", q.Name), Fix: q.mend("expires", ""),
			})
		}
		if !q.deadLettersAtLeastOnce() {
			risks = append(risks, broker.Risk{
				What: fmt.Sprintf("retry queue %q may lose messages, so the router parks what it would retry", q.Name), Fix: q.mend("overflow", ""),
			})
		}
	}
	return risks
}

// Retrying counts the messages in the source's retry queues.
func (s *Source) Retrying(ctx context.Context) (uint64, error) {
	s.addOwnDelays()
	var total uint64
	for _, id := range s.shared.retries.possible(s.broker.replicas.alone()) {
		queue, err := s.broker.peek(ctx, s.retryQueueName(id))
		if err != nil && code(err) != amqp.NotFound {
			return 0, err
		}
		total += uint64(queue.Messages)
	}
	return total, nil
}
