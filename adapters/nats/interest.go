package nats

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
)

// reader is a consumer of an interest stream. Such a stream acks a message that
// no consumer wants, keeps nothing, and still remembers its duplicate key.
type reader struct {
	// mark tells the consumer from any other, even one of the same name. It is part
	// of the duplicate key, so that a resend for a new consumer is stored.
	mark    string
	filters []string
	// durable is empty for an ephemeral consumer.
	durable           string
	inactiveThreshold time.Duration
}

// unproved is an ack that counts only if the publish's reader is still there.
type unproved struct {
	publish
	ack broker.Evidence
}

func (t *target) byInterest() bool { return t.conf.Retention == jetstream.InterestPolicy }

func listReaders(ctx context.Context, stream jetstream.Stream) ([]reader, error) {
	var readers []reader
	lister := stream.ListConsumers(ctx)
	for info := range lister.Info() {
		filters := filtersOf(&info.Config)
		if len(filters) == 0 {
			filters = []string{">"}
		}
		readers = append(readers, reader{
			mark: "\x00" + strconv.FormatInt(info.Created.UnixNano(), 36), filters: filters,
			durable: info.Config.Durable, inactiveThreshold: info.Config.InactiveThreshold,
		})
	}
	slices.SortFunc(readers, func(a, b reader) int { return cmp.Compare(a.mark, b.mark) })
	return readers, lister.Err()
}

// readerOf returns the mark of the oldest consumer that wants subject, or "".
func (t *target) readerOf(subject string) string {
	for _, r := range t.readers {
		if anyCovers(r.filters, t.storedSubject(subject)) {
			return r.mark
		}
	}
	return ""
}

func (t *target) wantsSome(pattern string) bool {
	if t.transform != nil {
		return len(t.readers) > 0 // each publish is checked by its own subject
	}
	return slices.ContainsFunc(t.readers, func(r reader) bool { return anyOverlaps(r.filters, pattern) })
}

// expiryRisks lists the ways in which an interest stream can lose a consumer of pattern, and with it what that has not read.
func (t *target) expiryRisks(pattern string) (risks []broker.Risk) {
	add := func(consumer string, threshold time.Duration, fix string) {
		risk := broker.Risk{Fix: fix, What: fmt.Sprintf(
			"stream %q has interest retention, and deletes %s that is unused for %s, with the messages that wait for it", t.conf.Name, consumer, threshold)}
		if !slices.Contains(risks, risk) {
			risks = append(risks, risk)
		}
	}
	if limit := t.conf.ConsumerLimits.InactiveThreshold; limit > 0 && t.byInterest() {
		// A consumer keeps the threshold that it inherited, and inherits it again while the stream has it.
		add("any consumer", limit, "remove inactive_threshold from the stream's consumer_limits and then from each of its consumers, or use limits retention")
		return risks
	}
	for _, r := range t.readers {
		switch {
		case r.inactiveThreshold <= 0 || t.transform == nil && !anyOverlaps(r.filters, pattern):
		case r.durable == "":
			add("an ephemeral consumer", r.inactiveThreshold, "read the stream with a durable consumer that has no inactive_threshold")
		default:
			add(fmt.Sprintf("a consumer, %q,", r.durable), r.inactiveThreshold,
				fmt.Sprintf("nats consumer edit %s %s --inactive-threshold=-1s", broker.ShellWord(t.conf.Name), broker.ShellWord(r.durable)))
		}
	}
	return risks
}

// prove looks at the streams after their acks. A consumer that was there before
// the publish and after the ack was there in between.
func (p *publisher) prove(ctx context.Context) {
	// A new connection brings the last acks of the old one, which need a later look.
	for len(p.unproved) > 0 {
		acks := p.unproved
		p.unproved = nil
		err := p.refresh(ctx)
		for _, a := range acks {
			e := a.ack
			if err != nil {
				e = broker.Unavailable(err)
				e = broker.Unknown(e.Cause, e.Detail)
			} else if t := p.view.target(a.job.Address); t == nil || !t.stillReads(a.reader, a.job.Address) {
				e = broker.Unknown(broker.Unfit, fmt.Sprintf("stream %q has interest retention and lost its consumer for %q", e.Stream, a.job.Address))
				p.salt = rand.Text()
			}
			e.Took = a.ack.Took
			p.results = append(p.results, broker.Result{Job: a.job, Evidence: e})
		}
	}
}

func (t *target) stillReads(mark, subject string) bool {
	subject = t.storedSubject(subject)
	return slices.ContainsFunc(t.readers, func(r reader) bool { return r.mark == mark && anyCovers(r.filters, subject) })
}
