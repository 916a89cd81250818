package memory

import (
	"context"
	"slices"
	"strings"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/internal/mailbox"
)

// output implements broker.Output. An address with a space is one that its protocol cannot carry.
type output struct {
	broker  *Broker
	timeout time.Duration
}

// pendingResult is a result that has not been reported yet.
type pendingResult struct {
	broker.Result
	due time.Time
	// disconnects is the server's count when the job was sent.
	disconnects int
}

func (o *output) Prepare(context.Context) error {
	o.broker.server.mu.Lock()
	defer o.broker.server.mu.Unlock()
	return o.broker.check()
}

func (o *output) Inspect(ctx context.Context) (broker.Capabilities, error) {
	return broker.Capabilities{Summary: "in-memory output", Level: config.Stored}, o.Prepare(ctx)
}

func (o *output) Publish(ctx context.Context, jobs *mailbox.Box[*broker.Job], to broker.Reporter) {
	var pending []pendingResult
	for {
		server := o.broker.server
		server.mu.Lock()
		for _, job := range jobs.Take() {
			e, wait := o.send(job)
			e.Took = wait
			pending = append(pending, pendingResult{broker.Result{Job: job, Evidence: e}, time.Now().Add(wait), server.disconnects})
		}
		changed, disconnects := server.changed, server.disconnects
		server.mu.Unlock()

		pending = reportDue(pending, disconnects, to)
		var due <-chan time.Time
		if len(pending) > 0 {
			first := slices.MinFunc(pending, func(a, b pendingResult) int { return a.due.Compare(b.due) })
			due = time.After(time.Until(first.due))
		}
		select {
		case <-jobs.Ready():
		case <-changed:
		case <-due:
		case <-ctx.Done():
			return
		}
	}
}

// send returns a job's evidence, and how long it takes to learn it. It needs the server's lock.
func (o *output) send(job *broker.Job) (broker.Evidence, time.Duration) {
	if err := o.broker.check(); err != nil {
		return broker.Unavailable(err), 0
	}
	if strings.Contains(job.Address, " ") {
		return broker.Unsent(broker.InvalidAddress, "the address has a space"), 0
	}
	server := o.broker.server
	answer := broker.Declined(broker.NoRoute, "nothing is bound to the address")
	if q := server.bindings[job.Address]; q != nil && server.fault != LosePublishes {
		answer = q.publish(job)
		server.notify()
	}
	if server.fault != NoFault || server.latency > o.timeout {
		return broker.Unknown(broker.TimedOut, "the server did not answer"), o.timeout
	}
	return answer, server.latency
}

// reportDue reports the results that are due or whose connection was lost, and returns the others.
func reportDue(pending []pendingResult, disconnects int, to broker.Reporter) (remaining []pendingResult) {
	var results []broker.Result
	for _, p := range pending {
		switch {
		case !time.Now().Before(p.due):
			results = append(results, p.Result)
		case p.disconnects != disconnects:
			results = append(results, broker.Result{Job: p.Job, Evidence: broker.Unknown(broker.Unreachable, "the connection was lost")})
		default:
			remaining = append(remaining, p)
		}
	}
	if len(results) > 0 {
		to.Results(results)
	}
	return remaining
}

// CheckAccess implements broker.Endpoint.
func (o *output) CheckAccess(ctx context.Context) error { return o.Prepare(ctx) }
