package engine

import (
	"context"
	"fmt"
	"strconv"
)

// Death is how another application gave up on a message.
type Death struct {
	// Consumer is set on NATS, and the next three on RabbitMQ.
	Consumer string `json:"consumer,omitempty"`
	Queue    string `json:"queue,omitempty"`
	Exchange string `json:"exchange,omitempty"`
	Key      string `json:"key,omitempty"`
	// Reason is the broker's word, such as max_deliveries, terminated or rejected.
	// Note is what the application said when it terminated the message.
	Reason string `json:"reason"`
	Note   string `json:"note,omitempty"`
	// Count is the deliveries on NATS, and the deaths in that queue on RabbitMQ.
	Count uint64 `json:"count"`
	// Gone means that the stream no longer had the message.
	Gone bool `json:"gone,omitempty"`
}

func (d *Death) String() string {
	text := fmt.Sprintf("consumer %q gave up after %d deliveries: %s", d.Consumer, d.Count, d.Reason)
	if d.Consumer == "" {
		text = fmt.Sprintf("died in queue %q, from exchange %q with key %q, count %d: %s", d.Queue, d.Exchange, d.Key, d.Count, d.Reason)
	}
	if d.Note != "" {
		text += ": " + clipTo(d.Note, maxDetail/2)
	}
	if d.Gone {
		text += "; the stream no longer had the message, so its body is gone"
	}
	return text
}

func (d *Death) failure() *Failure {
	if d.Consumer != "" {
		return Fail(ConsumerExhausted, d.String())
	}
	return Fail(DeadLetter, d.String())
}

// shownTo returns m with the headers by which a policy sees the death.
func (d *Death) shownTo(m *Envelope) *Envelope {
	shown := *m
	for _, h := range [][2]string{
		{"Consumer", d.Consumer}, {"Queue", d.Queue}, {"Exchange", d.Exchange}, {"Key", d.Key},
		{"Reason", d.Reason}, {"Note", d.Note}, {"Count", strconv.FormatUint(d.Count, 10)},
	} {
		if h[1] != "" {
			shown.Headers = shown.Headers.With(Header{"Router-Death-" + h[0], Text(h[1])})
		}
	}
	return &shown
}

// decideDead routes another application's dead letter. It arrives failed, and
// goes to the outputs only when it comes back from a retry, or is redriven.
//
// Its hops count its attempts, so that the count comes round the application
// with it. retry.attempts bounds such a loop, and not maxHops.
func (r *Route) decideDead(ctx context.Context, f *flight) error {
	m := *f.Message
	if f.Death.Gone || f.Progress.Attempts == 0 && !f.Redriven {
		if m.Route != r.Rules.Name {
			m.Hops = 0
		}
		f.Progress.Attempts = max(f.Progress.Attempts, m.Hops)
		r.Rules.mark(&m, &f.decision)
		f.decision.Failure = f.Death.failure()
		return nil
	}
	m.Hops = 0
	err := r.Rules.Decide(ctx, r.Classifier, &m, &f.decision)
	f.decision.Message.Hops = f.Progress.Attempts
	return err
}

// Examined returns a session whose deliveries first pass through examine. That
// fails only when ctx ends, or with an error that is worth another try.
func Examined(s Session, examine func(ctx context.Context, deliveries []*Delivery) (done int, err error)) Session {
	return &examined{Session: s, examine: examine}
}

type examined struct {
	Session
	examine func(ctx context.Context, deliveries []*Delivery) (int, error)
	// waiting have been received, and not yet examined.
	waiting []*Delivery
	failed  bool
}

func (e *examined) Receive(ctx context.Context) ([]*Delivery, error) {
	if e.failed && !pause(ctx, reopenWait) {
		return nil, ctx.Err()
	}
	if len(e.waiting) == 0 {
		var err error
		if e.waiting, err = e.Session.Receive(ctx); len(e.waiting) == 0 {
			return nil, err
		}
	}
	done, err := e.examine(ctx, e.waiting)
	if e.failed = err != nil; e.failed {
		return nil, &Interruption{Err: err}
	}
	batch := e.waiting[:done]
	e.waiting = e.waiting[done:]
	return batch, nil
}
