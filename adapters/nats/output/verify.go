package output

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"wasmrouter/engine/broker"
)

// answeredPublish is a publish with the answer that it got, which must be checked before it is reported.
type answeredPublish struct {
	publish
	ack broker.Evidence
}

// verifyAcks looks streams up again, to confirm the acks of interest streams and of streams that may have been replaced.
// A consumer that was there before the publish and after the ack was there in between.
func (p *publisher) verifyAcks(ctx context.Context) {
	// A new connection brings the last acks of the old one, which need a later lookup.
	for len(p.unverified) > 0 {
		acks := p.unverified
		p.unverified = nil
		failed, listErr := p.resolveAgain(ctx, acks)
		for _, a := range acks {
			e := p.verify(a, cmp.Or(listErr, failed[a.job.Address]))
			e.Took = a.ack.Took
			p.results = append(p.results, broker.Result{Job: a.job, Evidence: e})
		}
	}
}

// verify returns what an ack is worth, now that its stream has been looked up again.
func (p *publisher) verify(a answeredPublish, lookupErr error) broker.Evidence {
	if lookupErr != nil {
		e := broker.Unavailable(lookupErr)
		return broker.Unknown(e.Cause, e.Detail)
	}
	e, t := a.ack, p.streams.target(a.job.Address)
	switch {
	case t != nil && t.unfit != nil:
		return broker.Unknown(broker.Unfit, t.unfitError().Error())
	case a.consumerID != "" && (t == nil || !t.stillHasConsumer(a.consumerID, a.job.Address)):
		p.keySuffix = rand.Text()
		return broker.Unknown(broker.Unfit, fmt.Sprintf("stream %q has interest retention and lost its consumer for %q", e.Stream, a.job.Address))
	case t == nil || t.conf.Name != e.Stream || a.consumerID == "" && t.hasInterestRetention():
		return broker.Unknown(broker.Unfit, fmt.Sprintf("stream %q has been replaced", e.Stream))
	}
	e.Level = t.level
	return e
}

// resolveAgain is resolve for the jobs of acks, and uses nothing that was seen of their streams before.
func (p *publisher) resolveAgain(ctx context.Context, acks []answeredPublish) (map[string]error, error) {
	jobs := make([]*broker.Job, len(acks))
	for i, a := range acks {
		jobs[i] = a.job
		if p.streams != nil {
			p.forget(a.job.Address)
		}
	}
	return p.resolve(ctx, jobs)
}
