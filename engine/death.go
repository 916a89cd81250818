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
		text += ": " + Clip(d.Note, maxDetail/2)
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

// attemptsHeader carries a dead letter's count round the application. It is an
// ordinary header, so that every other route on the way keeps it too.
const attemptsHeader = "Dead-Letter-Attempts"

// decideDead routes another application's dead letter. It arrives failed, and
// goes to the outputs only when it comes back from a retry, or is redriven.
// retry.attempts bounds its rounds, and not maxHops.
func (r *Route) decideDead(ctx context.Context, f *flight) (err error) {
	m := *f.Message
	m.Hops = 0
	attempts := f.Progress.Attempts
	if f.Death.Gone || attempts == 0 && !f.Redriven {
		r.Rules.mark(&m, &f.decision)
		f.decision.Failure = f.Death.failure()
		if value, ok := m.Headers.Get(attemptsHeader); ok && attempts == 0 {
			count, err := strconv.ParseUint(value.String(), 10, 30)
			if f.Progress.Attempts = int(count); err != nil {
				f.Failure = Fail(Malformed, "its "+attemptsHeader+" header is not a count; "+f.Death.String())
				f.Progress.Attempts, f.decision.Failure = 0, f.Failure
			}
		}
		attempts = f.Progress.Attempts + 1 // for a divert
	} else {
		err = r.Rules.Decide(ctx, r.Classifier, &m, &f.decision)
	}
	f.decision.Message.Headers = f.decision.Message.Headers.With(Header{attemptsHeader, Text(strconv.Itoa(attempts))})
	return err
}
