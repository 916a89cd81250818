package request

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
)

// answerGoroutineBytes is what the goroutine of an answer counts for, so that small answers are bounded too.
const answerGoroutineBytes = 8 << 10

// call is one request. One goroutine owns it at a time, and none while it is among the pendingCalls.
type call struct {
	request *message.Message
	caller  broker.Caller
	from    *listenerLink
	began   time.Time
	// size is what the call takes of the window. It is 0 while the call is not in the window.
	size     int
	deadline time.Time

	// These are set when a server is asked.
	output, exchange, address string
	to                        *askerLink
	id                        uint64
	heapIndex                 int

	// trace is nil unless the request is traced, and tracedSend until such a request is sent.
	trace      broker.Trace
	tracedSend *delivery.TracedSend
}

// Request implements broker.RequestHandler.
func (l *listenerLink) Request(request broker.Request) {
	r := l.run
	c := &call{request: request.Message, caller: request.Caller, from: l, began: time.Now()}
	if r.Tracer != nil {
		c.trace = r.Tracer.Begin(&broker.Delivery{Message: c.request})
	}
	admission := r.admit(c, request.Failure == nil)
	if admission == tooLate {
		if !r.readsQueue() { // a queue takes its request back when the listener closes
			c.caller.Fail(errorReply(r.Config, c.request, broker.ConnectionLost))
		}
		return
	}
	r.observer.RequestBegan()
	switch {
	case request.Failure != nil:
		r.fail(c, adapterFailure(request.Failure))
	case admission == noRoom:
		r.fail(c, failure{outcome: broker.Overloaded, summary: "the pending requests fill in_flight, or 16 MiB"})
	case r.steps.mayBeSlowOnRequest(c.request):
		l.unfinished.Go(func() {
			ctx, cancel := context.WithDeadline(context.Background(), c.deadline)
			defer cancel()
			r.ask(ctx, c)
		})
	default:
		r.ask(context.Background(), c)
	}
}

func (r *run) readsQueue() bool { return r.Config.From.Queue != "" }

type admission uint8

const (
	admitted admission = iota
	noRoom
	// tooLate means that the listener is being closed, and that nothing waits for the call to end.
	tooLate
)

// admit gives a call its place in the window, if it needs one, and its deadline. A request from a queue waits for room and for an output.
func (r *run) admit(c *call, needsRoom bool) admission {
	size, admittedAt := sizeOf(c.request), c.began
	r.mu.Lock()
	defer r.mu.Unlock()
	for needsRoom && r.readsQueue() && c.from.state == listening && (!r.window.hasRoom(size) || !r.hasOpenOutput()) {
		r.room.Wait()
		admittedAt = time.Now()
	}
	if c.from.state != listening {
		return tooLate
	}
	c.from.unfinished.Add(1)
	if !needsRoom || !r.window.hasRoom(size) {
		return noRoom
	}
	r.window.count++
	r.window.bytes += size
	c.size, c.deadline = size, admittedAt.Add(r.Config.Request.Timeout)
	c.applyExpiration(c.request)
	return admitted
}

// applyExpiration brings the deadline forward. An expiration of 0 only tells RabbitMQ not to queue the message, so it sets none.
func (c *call) applyExpiration(m *message.Message) {
	if m.Properties.Expiration == "" {
		return
	}
	milliseconds, err := strconv.ParseUint(m.Properties.Expiration, 10, 32)
	expires := c.began.Add(time.Duration(milliseconds) * time.Millisecond)
	if err == nil && milliseconds > 0 && expires.Before(c.deadline) {
		c.deadline = expires
	}
}

// ask runs the steps on a request, and sends it to the output that they choose.
func (r *run) ask(ctx context.Context, c *call) {
	chosen, failed := r.steps.request(ctx, c.request)
	if failed != nil {
		r.fail(c, *failed)
		return
	}
	c.output, c.exchange, c.address = r.Config.Rules.Outputs[chosen.output].Name, chosen.job.Exchange, chosen.job.Address
	c.applyExpiration(chosen.job.Message)
	if c.trace == nil {
		r.send(c, chosen, nil)
		return
	}
	traced := *chosen.job
	traced.Message = c.trace.Propagate(chosen.output, 0, traced.Message)
	c.tracedSend = &delivery.TracedSend{Output: chosen.output, Began: time.Now(), Propagated: traced.Message != chosen.job.Message, MayHaveArrived: true}
	r.send(c, chosenOutput{chosen.output, &traced}, chosen.job)
}

// send asks a server. For a traced request, untraced is the job to send if the headers of its span make it too large.
func (r *run) send(c *call, chosen chosenOutput, untraced *broker.Job) {
	question, to, failed := r.makePending(c, chosen)
	if failed != nil {
		r.fail(c, *failed)
		return
	}
	refused := to.asker.Ask(question)
	if refused == nil {
		return
	}
	if refused.Outcome != broker.RequestTooLarge || untraced == nil {
		to.Failed(question.ID, refused)
		return
	}
	if to.take(question.ID) != nil {
		c.tracedSend.Propagated = false
		r.send(c, chosenOutput{chosen.output, untraced}, nil)
	}
}

// makePending gives up the ownership of c, unless it fails.
func (r *run) makePending(c *call, chosen chosenOutput) (broker.Question, *askerLink, *failure) {
	expired := time.Until(c.deadline) <= 0
	r.mu.Lock()
	defer r.mu.Unlock()
	to := r.askers[chosen.output]
	switch {
	case expired:
		return broker.Question{}, nil, &failure{outcome: broker.NoAnswerInTime, summary: "the deadline passed before the request could be sent"}
	case to == nil || c.from.state == lost:
		return broker.Question{}, nil, &failure{outcome: broker.ConnectionLost}
	}
	c.to = to
	if c.tracedSend != nil {
		c.tracedSend.Tries++
	}
	r.pending.add(c)
	return broker.Question{ID: c.id, Job: chosen.job, Deadline: c.deadline}, to, nil
}

// take returns the call that this link was asked under an id, or nil if it is not pending.
func (l *askerLink) take(id uint64) *call {
	r := l.run
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.pending.byID[id]
	if c == nil || c.to != l {
		return nil
	}
	r.pending.remove(c)
	return c
}

// Failed implements broker.AnswerHandler.
func (l *askerLink) Failed(id uint64, f *broker.RequestFailure) {
	if c := l.take(id); c != nil {
		l.run.fail(c, adapterFailure(f))
	}
}

// Answer implements broker.AnswerHandler.
func (l *askerLink) Answer(id uint64, answer *message.Message) {
	r, c := l.run, l.take(id)
	switch {
	case c == nil:
		r.observer.AnswerDropped()
		r.log.droppedAnswer(r.Config.Rules.Outputs[l.output].Name)
	case r.steps.mayBeSlowOnAnswer(answer):
		r.replyInBackground(c, answer)
	default:
		r.reply(context.Background(), c, answer)
	}
}

func (r *run) replyInBackground(c *call, answer *message.Message) {
	size := sizeOf(answer) + answerGoroutineBytes
	if !r.reserveAnswer(size) {
		r.fail(c, failure{outcome: broker.Overloaded, summary: "the answers that wait for the edits or the guest of `reply` fill 16 MiB"})
		return
	}
	c.from.unfinished.Go(func() {
		ctx, cancel := context.WithDeadline(context.Background(), c.deadline)
		defer cancel()
		r.reply(ctx, c, answer)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.window.answerBytes -= size
	})
}

func (r *run) reserveAnswer(size int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !fits(r.window.answerBytes, size) {
		return false
	}
	r.window.answerBytes += size
	return true
}

// reply runs the steps on an answer, and sends it to the caller.
func (r *run) reply(ctx context.Context, c *call, answer *message.Message) {
	reply, failed := r.steps.reply(ctx, c.request, answer)
	if failed != nil {
		r.fail(c, *failed)
		return
	}
	r.leaveWindow(c)
	if refused := c.caller.Answer(reply); refused != nil {
		r.fail(c, adapterFailure(refused))
		return
	}
	r.finish(c, broker.Answered, nil)
}

func (r *run) fail(c *call, f failure) {
	r.leaveWindow(c)
	c.caller.Fail(errorReply(r.Config, c.request, f.outcome))
	if f.output == "" {
		f.output = c.output
	}
	r.log.failure(f)
	r.finish(c, f.outcome, &f)
}

// leaveWindow comes before the caller hears anything, or its next request could find its last one still there.
func (r *run) leaveWindow(c *call) {
	if c.size == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.window.count--
	r.window.bytes -= c.size
	c.size = 0
	r.room.Broadcast()
}

// finish takes a nil failure for a request that was answered.
func (r *run) finish(c *call, outcome broker.RequestOutcome, f *failure) {
	took := time.Since(c.began)
	r.observer.RequestEnded(outcome, took)
	if r.observer.WantsOutcomes() || c.trace != nil {
		o := c.outcome(outcome, f, took)
		r.observer.Finished(o)
		if c.trace != nil {
			r.Tracer.Finished(o)
		}
	}
	c.from.unfinished.Done()
}

func (c *call) outcome(outcome broker.RequestOutcome, f *failure, took time.Duration) *delivery.Outcome {
	o := &delivery.Outcome{At: c.began.Add(took), Message: c.request, Request: outcome, Took: took, Trace: c.trace}
	if c.tracedSend != nil && c.tracedSend.Tries > 0 {
		c.tracedSend.Ended = o.At
		o.TracedSends = []delivery.TracedSend{*c.tracedSend}
	}
	if c.output != "" {
		o.Sends = []delivery.OutcomeSend{{Output: c.output, Exchange: c.exchange, Address: c.address}}
	}
	if f != nil {
		o.Failure = &message.Failure{
			Reason: cmp.Or(f.reason, message.Reason(outcome)), Detail: cmp.Or(f.detail, f.summary, descriptions[outcome].text), Output: f.output,
		}
	}
	return o
}
