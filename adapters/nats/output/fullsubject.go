package output

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
)

// findFullSubjects reports the publishes that a stream with discard_new_per_subject refused.
// The server has one error code for a full stream, which is an outage, and for a full
// subject, which concerns only that subject's messages. So it counts the subject.
func (p *publisher) findFullSubjects(ctx context.Context) {
	if len(p.refused) == 0 {
		return
	}
	full := map[string]bool{}
	// Once one refusal is the stream's, the route holds and sends the rest again singly.
	streamFull := false
	for _, r := range p.refused {
		conf, subject := &r.target.conf, r.target.storedSubject(r.job.Address)
		if !full[subject] && !streamFull {
			full[subject] = p.subjectIsFull(ctx, conf.Name, subject)
			streamFull = !full[subject]
		}
		e := r.ack
		if full[subject] {
			e.Cause = broker.NoRoute
			e.Detail = fmt.Sprintf("subject %q of stream %q is at its max_msgs_per_subject of %d", subject, conf.Name, conf.MaxMsgsPerSubject)
		}
		p.results = append(p.results, broker.Result{Job: r.job, Evidence: e})
	}
	p.refused = nil
}

func (p *publisher) subjectIsFull(ctx context.Context, name, subject string) (full bool) {
	err := p.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		stream, err := c.JS.Stream(ctx, name)
		if err != nil {
			return err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(subject))
		if err != nil {
			return err
		}
		limit := info.Config.MaxMsgsPerSubject
		full = limit > 0 && info.State.Subjects[subject] >= uint64(limit)
		return nil
	})
	return err == nil && full
}
