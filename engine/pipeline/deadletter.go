package pipeline

import (
	"context"
	"strconv"

	"wasmrouter/engine/message"
)

// attemptsHeader carries a dead letter's attempts through the application and back.
// It is an ordinary header, so that every other route on the way keeps it too.
const attemptsHeader = "Dead-Letter-Attempts"

// routeDeadLetter is the step for another application's dead letter. It arrives as a failure,
// and goes to the outputs only when it comes back from a retry or is redriven.
func (p *Pipeline) routeDeadLetter(ctx context.Context, r *Result) error {
	if err := p.findOrigin(r); err != nil {
		return err
	}
	d := r.Delivery
	// retry.attempts bounds how often it goes round, and not maxHops.
	m := *d.Message
	m.Hops, r.hops = 0, 1
	if !d.Death.Gone && (r.Attempts > 0 || d.Redriven) {
		r.setAttemptsHeader(r.Attempts)
		return p.route(ctx, r, &m)
	}
	r.Failure, r.ParkAtOnce = deathFailure(d.Death), d.Death.Gone
	r.AssumedFirstAttempt = d.ProgressUnknown && !d.Death.Gone
	if value, ok := m.Headers.Get(attemptsHeader); ok && r.Attempts == 0 {
		count, err := strconv.ParseUint(value.String(), 10, 30)
		if err != nil {
			r.Failure = message.NewFailure(message.Malformed, "its "+attemptsHeader+" header is not a count; "+d.Death.String())
			r.ParkAtOnce = true
			return nil
		}
		r.Attempts = int(count)
	}
	r.setAttemptsHeader(r.Attempts + 1) // in case the policy diverts it
	return nil
}

func (r *Result) setAttemptsHeader(attempts int) {
	r.ownHeaders = []message.Header{{Name: attemptsHeader, Value: message.Text(strconv.Itoa(attempts))}}
}

func deathFailure(d *message.Death) *message.Failure {
	reason := message.DeadLetter
	if d.Consumer != "" {
		reason = message.ConsumerExhausted
	}
	failure := message.NewFailure(reason, d.String())
	failure.Summary = d.Summary()
	return failure
}

// withDeathHeaders returns m with the headers that tell a policy where and why the application gave up on it.
func withDeathHeaders(m *message.Message, d *message.Death) *message.Message {
	shown := *m
	for _, h := range [][2]string{
		{"Consumer", d.Consumer}, {"Queue", d.Queue}, {"Exchange", d.Exchange}, {"Key", d.Key},
		{"Reason", d.Reason}, {"Note", d.Note}, {"Error", d.Error}, {"Count", strconv.FormatUint(d.Count, 10)},
	} {
		if h[1] != "" {
			shown.Headers = shown.Headers.With(message.Header{Name: "Router-Death-" + h[0], Value: message.Text(h[1])})
		}
	}
	return &shown
}
