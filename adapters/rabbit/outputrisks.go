package rabbit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
)

// maxTemplatedQueues bounds the queues that are inspected for a templated output.
const maxTemplatedQueues = 50

// furtherRisks lists the risks that take more requests than a publisher should
// wait for. It is best effort: without the management API there are none to see.
func (o *Output) furtherRisks(ctx context.Context) []broker.Risk {
	var queues []*queueInfo
	var risks []broker.Risk
	if seen := o.lastSeen.Load(); seen != nil {
		queues = seen.queues
	} else if o.conf.Exchange == "" && !o.conf.Address.Fixed() {
		queues = o.templatedQueues(ctx)
		for _, q := range queues {
			risks = append(risks, q.risks()...)
		}
	}
	for _, q := range queues {
		if age, ok := q.text("max-age"); ok && q.Type == amqp.QueueTypeStream {
			risks = append(risks, broker.Risk{
				What: fmt.Sprintf("queue %q is a stream that discards messages older than %s, read or not", q.Name, age),
				Fix:  "remove max-age from its arguments and its policy, or keep its consumers within that age",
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

// templatePart matches an escaped brace, a placeholder, or a run of literal text.
var templatePart = regexp.MustCompile(`\{\{|\}\}|\{[^}]*\}|[^{}]+`)

// templatedQueues returns the queues whose names fit the output's template. A
// template with no literal text fits every queue, which says nothing, so it has none.
func (o *Output) templatedQueues(ctx context.Context) []*queueInfo {
	hasLiteral := false
	pattern := templatePart.ReplaceAllStringFunc(o.conf.Address.String(), func(part string) string {
		switch {
		case part == "{{", part == "}}":
			part = part[:1]
		case part[0] == '{':
			return ".+"
		}
		hasLiteral = true
		return regexp.QuoteMeta(part)
	})
	fits, err := regexp.Compile("^" + pattern + "$")
	if err != nil || !hasLiteral {
		return nil
	}
	listed, _ := get[[]queueInfo](ctx, o.broker.management, "queues", "", "")
	var queues []*queueInfo
	for _, entry := range listed {
		if !fits.MatchString(entry.Name) || len(queues) == maxTemplatedQueues {
			continue
		}
		// The list leaves out the definitions of policies.
		if q, err := o.broker.management.queue(ctx, entry.Name); err == nil {
			queues = append(queues, q)
		}
	}
	slices.SortFunc(queues, func(a, b *queueInfo) int { return cmp.Compare(a.Name, b.Name) })
	return queues
}

// deadLetterRisk finds a queue that would dead-letter this output's messages to where no queue takes them.
func (o *Output) deadLetterRisk(ctx context.Context, q *queueInfo) (risk broker.Risk, found bool, err error) {
	exchange, deadLetters := q.text("dead-letter-exchange")
	if !deadLetters {
		return risk, false, nil
	}
	key := o.deadLetterKey(q)
	switch {
	case exchange != "":
		var r *reach
		r, err = o.broker.management.reach(ctx, exchange, key)
		found = len(r.queues) == 0
	case key != nil:
		_, err = o.broker.management.queue(ctx, *key)
		found = err != nil
	}
	if !found || err != nil && !errors.Is(err, errNotListed) {
		return risk, false, err
	}
	risk.What = fmt.Sprintf("queue %q dead-letters to exchange %q, where no queue takes this output's messages", q.Name, exchange)
	risk.Fix = fmt.Sprintf("bind a queue to exchange %q", exchange)
	if key != nil {
		risk.Fix = fmt.Sprintf("have exchange %q route the key %q to a queue", exchange, *key)
	}
	return risk, true, nil
}

// deadLetterKey returns the key with which a queue dead-letters this output's messages, or nil if that varies.
func (o *Output) deadLetterKey(q *queueInfo) *string {
	if key, ok := q.text("dead-letter-routing-key"); ok {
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
