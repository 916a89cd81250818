package output

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/management"
	"wasmrouter/engine/broker"
)

// maxTemplatedQueues bounds the queues, and the exchanges, that are inspected for a templated output.
const maxTemplatedQueues = 50

// slowRisks lists the risks that take more requests than a publisher should
// wait for. It is best effort: without the management API there are none to see.
func (o *Output) slowRisks(ctx context.Context) []broker.Risk {
	var queues []*management.Queue
	var risks []broker.Risk
	if seen := o.lastSeen.Load(); seen != nil {
		queues = slices.DeleteFunc(slices.Clone(seen.Queues), seen.IsExtraCopy)
	} else if o.isTemplated() {
		queues = o.possibleQueues(ctx)
		for _, q := range queues {
			risks = append(risks, q.Risks()...)
		}
	}
	for _, q := range queues {
		if age, ok := q.Text("max-age"); ok && q.Type == amqp.QueueTypeStream {
			risks = append(risks, broker.Risk{
				What: fmt.Sprintf("queue %q is a stream that discards messages older than %s, read or not", q.Name, age),
				Fix:  q.FixCommand("max-age", ""),
			})
		}
	}
	for _, q := range queues {
		risk, found, err := o.deadLetterRisk(ctx, q)
		if err != nil {
			break
		}
		if found {
			risks = append(risks, risk)
		}
	}
	return risks
}

// possibleQueues returns, in the order of their names, some of the queues that a templated output may reach.
func (o *Output) possibleQueues(ctx context.Context) []*management.Queue {
	find := o.templatedQueues
	if o.conf.Exchange != "" {
		find = o.queuesOfTemplatedExchanges
	}
	queues := find(ctx)
	slices.SortFunc(queues, func(a, b *management.Queue) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(queues, func(a, b *management.Queue) bool { return a.Name == b.Name })
}

// queuesOfTemplatedExchanges is templatedQueues for the queues behind the exchanges that match.
func (o *Output) queuesOfTemplatedExchanges(ctx context.Context) []*management.Queue {
	matcher, ok := o.conf.ExchangeTemplate.Names()
	if !ok {
		return nil
	}
	names, _ := o.api.ExchangeNames(ctx)
	names = slices.DeleteFunc(names, func(name string) bool { return !matcher.MatchString(name) })
	var queues []*management.Queue
	for _, name := range names[:min(len(names), maxTemplatedQueues)] {
		if found, err := o.api.Destinations(ctx, name, o.fixedKey()); err == nil {
			queues = append(queues, slices.DeleteFunc(slices.Clone(found.Queues), found.IsExtraCopy)...)
		}
		if len(queues) >= maxTemplatedQueues {
			return queues[:maxTemplatedQueues]
		}
	}
	return queues
}

// templatedQueues returns the queues whose names match the output's template. A
// template with no literal text matches every queue, so for such a template it returns none.
func (o *Output) templatedQueues(ctx context.Context) []*management.Queue {
	matcher, ok := o.conf.Address.Names()
	if !ok {
		return nil
	}
	listed, _ := o.api.AllQueues(ctx)
	var queues []*management.Queue
	for _, entry := range listed {
		if !matcher.MatchString(entry.Name) || len(queues) == maxTemplatedQueues {
			continue
		}
		// The list leaves out the definitions of policies.
		if q, err := o.api.Queue(ctx, entry.Name); err == nil {
			queues = append(queues, q)
		}
	}
	return queues
}

// deadLetterRisk finds a queue that would dead-letter this output's messages to where no queue takes them.
func (o *Output) deadLetterRisk(ctx context.Context, q *management.Queue) (risk broker.Risk, found bool, err error) {
	exchange, deadLetters := q.Text("dead-letter-exchange")
	if !deadLetters {
		return risk, false, nil
	}
	key := o.deadLetterKey(q)
	if exchange == "" && key == nil {
		return risk, false, nil // the queue depends on the message
	}
	if hasQueue, err := o.api.HasQueueFor(ctx, exchange, key); hasQueue || err != nil {
		return risk, false, err
	}
	risk.What = fmt.Sprintf("queue %q dead-letters to exchange %q, where no queue takes this output's messages", q.Name, exchange)
	switch {
	case key == nil:
		risk.Fix = fmt.Sprintf("bind a queue to exchange %q", exchange)
	case exchange == "":
		risk.Fix = fmt.Sprintf("declare a queue named %q", *key)
	default:
		risk.Fix = fmt.Sprintf("have exchange %q route the key %q to a queue", exchange, *key)
	}
	return risk, true, nil
}

// deadLetterKey returns the key with which a queue dead-letters this output's messages, or nil if that varies.
func (o *Output) deadLetterKey(q *management.Queue) *string {
	if key, ok := q.Text("dead-letter-routing-key"); ok {
		return &key
	}
	switch {
	case o.conf.Exchange == "" && !o.route.From.DeadLetters:
		return &q.Name
	case o.conf.Exchange != "" && o.conf.Address.Fixed():
		return new(o.conf.Address.String())
	default:
		return nil
	}
}
