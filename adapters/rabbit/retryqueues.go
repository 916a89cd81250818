package rabbit

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine"
)

func retryPurpose(delay time.Duration) string { return fmt.Sprintf("retry.%dms", delay.Milliseconds()) }

func (s *Source) retryQueueName(delay time.Duration) string { return s.ownName(retryPurpose(delay)) }

// retryQueues is what the process knows of one source queue's retry queues. It
// remembers the delays that a reload removes, as messages may still wait for them.
//
// Each queue that exists gets an idle consumer, so that no `expires` policy deletes it. One that looks
// empty does too: AMQP does not count expired messages that the source queue has yet to accept.
type retryQueues struct {
	mu      sync.Mutex
	byDelay map[time.Duration]*retryQueue
	// generation is that of the replicas when the missing queues were last looked for.
	generation int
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
		q.entry(delay)
	}
}

// entry returns a delay's queue. The caller holds mu.
func (q *retryQueues) entry(delay time.Duration) *retryQueue {
	if q.byDelay[delay] == nil {
		q.byDelay[delay] = &retryQueue{}
	}
	return q.byDelay[delay]
}

// declared notes that a queue exists.
func (q *retryQueues) declared(s *Source, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue := q.entry(delay)
	if queue.idle.state() == idleQueueDeleted {
		queue.deleted(s, delay)
	}
	queue.existence = existing
}

// foundDeleted notes that a publish found no queue.
func (q *retryQueues) foundDeleted(s *Source, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.entry(delay).deleted(s, delay)
}

// deleted reports the end of a queue, once.
func (q *retryQueue) deleted(s *Source, delay time.Duration) {
	if q.existence == existing {
		s.broker.report(engine.Incident{
			Route: s.rules.Name, Kind: engine.ResourceDeleted,
			Detail: fmt.Sprintf("retry queue %q was deleted, with any messages that waited in it", s.retryQueueName(delay)),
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
	for delay, queue := range q.byDelay {
		switch {
		case queue.idle.state() == idleQueueDeleted:
			queue.deleted(s, delay)
		case queue.existence == absent && generation != q.generation:
			queue.existence = unchecked
		}
	}
	q.generation = generation
	for delay, queue := range q.byDelay {
		if queue.existence == absent || !queue.idle.needsReplacing() {
			continue
		}
		name := s.retryQueueName(delay)
		switch _, err := s.broker.peek(ctx, name); {
		case err == nil:
			queue.existence = existing
			_ = queue.idle.replace(ctx, s.broker, name, forRetryQueue)
		case code(err) == amqp.NotFound:
			queue.deleted(s, delay)
			queue.existence = absent
		case code(err) == amqp.AccessRefused:
			queue.existence = absent
		default:
			return
		}
	}
}

// reset ends the idle consumers and forgets all but the delays.
func (q *retryQueues) reset() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, queue := range q.byDelay {
		queue.idle.clear()
		queue.existence = unchecked
	}
}

// delays returns the delays whose queues may exist. Another replica may have declared one that was absent.
func (q *retryQueues) delays(alone bool) []time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	var delays []time.Duration
	for delay, queue := range q.byDelay {
		if !alone || queue.existence != absent {
			delays = append(delays, delay)
		}
	}
	return delays
}

// addOwnDelays makes the route's delays known.
func (s *Source) addOwnDelays() {
	s.shared.retries.add(s.rules.Delays...)
	s.shared.retries.add(s.rules.RequeueDelay())
}

// addListedDelays makes the delays known that have a queue in the management API, such as those of an earlier file.
func (s *Source) addListedDelays(ctx context.Context) error {
	pattern := regexp.MustCompile(
		`^router\.` + regexp.QuoteMeta(s.rules.Deployment) + `\.retry\.([0-9]+)ms\.` + regexp.QuoteMeta(s.conf.Queue) + `$`)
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
func (s *Source) retryRisks(ctx context.Context) []engine.Risk {
	s.addOwnDelays()
	delays := s.shared.retries.delays(s.broker.replicas.alone())
	slices.Sort(delays)
	var risks []engine.Risk
	for _, delay := range delays {
		q, err := s.broker.management.queue(ctx, s.retryQueueName(delay))
		if err != nil {
			continue
		}
		if q.has("expires") {
			risks = append(risks, engine.Risk{
				What: fmt.Sprintf("retry queue %q is deleted, with its messages, when no router runs for a while", q.Name), Mend: q.mend("expires", ""),
			})
		}
		if !q.deadLettersAtLeastOnce() {
			risks = append(risks, engine.Risk{
				What: fmt.Sprintf("retry queue %q may lose messages, so the router parks what it would retry", q.Name), Mend: q.mend("overflow", ""),
			})
		}
	}
	return risks
}

// Retrying counts the messages in the source's retry queues.
func (s *Source) Retrying(ctx context.Context) (uint64, error) {
	s.addOwnDelays()
	var total uint64
	for _, delay := range s.shared.retries.delays(s.broker.replicas.alone()) {
		queue, err := s.broker.peek(ctx, s.retryQueueName(delay))
		if err != nil && code(err) != amqp.NotFound {
			return 0, err
		}
		total += uint64(queue.Messages)
	}
	return total, nil
}
