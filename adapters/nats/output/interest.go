package output

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
)

// interestConsumer is a consumer of an interest stream. Such a stream acks a message that
// no consumer wants, keeps nothing, and still remembers its duplicate key.
type interestConsumer struct {
	// id tells the consumer from any other, even one of the same name. It is part
	// of the duplicate key, so that a resend for a new consumer is stored.
	id      string
	filters []string
	// durable is empty for an ephemeral consumer.
	durable           string
	inactiveThreshold time.Duration
}

func (t *target) hasInterestRetention() bool { return t.conf.Retention == jetstream.InterestPolicy }

func listConsumers(ctx context.Context, stream jetstream.Stream) ([]interestConsumer, error) {
	var consumers []interestConsumer
	lister := stream.ListConsumers(ctx)
	for info := range lister.Info() {
		filters := natsconn.OrEverySubject(natsconn.FiltersOf(&info.Config))
		consumers = append(consumers, interestConsumer{
			id: "\x00" + strconv.FormatInt(info.Created.UnixNano(), 36), filters: filters,
			durable: info.Config.Durable, inactiveThreshold: info.Config.InactiveThreshold,
		})
	}
	slices.SortFunc(consumers, func(a, b interestConsumer) int { return cmp.Compare(a.id, b.id) })
	return consumers, lister.Err()
}

func noConsumerText(stream, subject string) string {
	return fmt.Sprintf("stream %q has interest retention and no consumer for %q, so it would keep nothing: add a consumer", stream, subject)
}

// consumerFor returns the id of the oldest consumer that wants subject, or "".
func (t *target) consumerFor(subject string) string {
	for _, c := range t.consumers {
		if natsconn.AnyCovers(c.filters, t.storedSubject(subject)) {
			return c.id
		}
	}
	return ""
}

func (t *target) hasConsumerWithin(pattern string) bool {
	if t.transform != nil {
		return len(t.consumers) > 0 // each publish is checked by its own subject
	}
	return slices.ContainsFunc(t.consumers, func(c interestConsumer) bool { return natsconn.AnyOverlaps(c.filters, pattern) })
}

// expiryRisks lists the ways in which an interest stream can lose a consumer of the output's subjects, and with it what that has not read.
func (o *Output) expiryRisks(t *target) (risks []broker.Risk) {
	add := func(consumer string, threshold time.Duration, fix string) {
		risk := broker.Risk{Fix: fix, What: fmt.Sprintf(
			"stream %q has interest retention, and deletes %s that is unused for %s, with the messages that wait for it", t.conf.Name, consumer, threshold)}
		if !slices.Contains(risks, risk) {
			risks = append(risks, risk)
		}
	}
	if limit := t.conf.ConsumerLimits.InactiveThreshold; limit > 0 && t.hasInterestRetention() {
		// A consumer keeps the threshold that it inherited, and inherits it again while the stream has it.
		add("any consumer", limit, natsconn.ConsumerLimitFix(&t.conf, "inactive_threshold")+
			" and then from each of its consumers, or run "+natsconn.EditCommand(&t.conf, "--retention limits"))
		return risks
	}
	for _, c := range t.consumers {
		switch {
		case c.inactiveThreshold <= 0 || t.transform == nil && !o.reaches(c.filters):
		case c.durable == "":
			add("an ephemeral consumer", c.inactiveThreshold, "read the stream with a durable consumer that has no inactive_threshold")
		default:
			add(fmt.Sprintf("a consumer, %q,", c.durable), c.inactiveThreshold,
				fmt.Sprintf("nats consumer edit %s %s --inactive-threshold=-1s", broker.ShellWord(t.conf.Name), broker.ShellWord(c.durable)))
		}
	}
	return risks
}

func (t *target) stillHasConsumer(id, subject string) bool {
	subject = t.storedSubject(subject)
	return slices.ContainsFunc(t.consumers, func(c interestConsumer) bool { return c.id == id && natsconn.AnyCovers(c.filters, subject) })
}
