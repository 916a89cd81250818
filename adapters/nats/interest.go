package nats

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"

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
		readers = append(readers, reader{"\x00" + strconv.FormatInt(info.Created.UnixNano(), 36), filters})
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
