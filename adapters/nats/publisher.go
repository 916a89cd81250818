package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/internal/mailbox"
)

const (
	// sweepInterval is how often publishes are checked for their timeout.
	sweepInterval = 100 * time.Millisecond
	// doubtLife is how long a view is reason enough not to send a message.
	doubtLife = 250 * time.Millisecond
)

// publisher is one call of Output.Publish. It uses plain requests with one
// inbox, because the client's async publish costs a timer for each message and
// resends by itself, out of order.
type publisher struct {
	*Output
	// view is nil when the streams must be looked at again.
	view *view
	// doubted means that the view kept a message from being sent, and may be out of date.
	doubted bool
	// served is every subject filter that has had a stream. A subject under one
	// has lost its stream, which is an outage, and is not a bad address.
	served []string

	conn    *conn
	detach  func()
	inbox   string
	replies chan *natsgo.Msg
	denied  *mailbox.Box[string]

	serial  uint64
	pending map[uint64]publish
	// unproved are acks from interest streams that wait for prove.
	unproved []unproved
	// refused are publishes that wait for findFullSubjects.
	refused []unproved
	// salt changes when such an ack proves empty, because the stream remembers the key all the same.
	salt    string
	results []broker.Result
	election
}

type publish struct {
	job    *broker.Job
	msg    *natsgo.Msg
	target *target
	// reader is the consumer for whose sake an interest stream should keep the message.
	reader string
	at     time.Time
	// resent means that it was published again while its ack was awaited.
	resent bool
}

// Publish implements broker.Output.
func (o *Output) Publish(ctx context.Context, jobs *mailbox.Box[*broker.Job], to broker.Reporter) {
	p := &publisher{Output: o, pending: map[uint64]publish{}, denied: mailbox.New[string]()}
	defer p.release()
	var sweep <-chan time.Time
	for {
		var lost <-chan struct{}
		if p.conn != nil {
			lost = p.conn.life.Done()
		}
		if sweep == nil && len(p.pending) > 0 {
			sweep = time.After(sweepInterval)
		}
		select {
		case <-jobs.Ready():
			p.send(ctx, jobs.Take())
		case reply := <-p.replies:
			p.acked(reply, time.Now())
		case <-p.denied.Ready():
			p.deny(p.denied.Take())
		case <-sweep:
			sweep = nil
			p.expire()
			p.nudge(time.Now())
		case <-lost:
			p.release()
		case <-ctx.Done():
			return
		}
		p.readReplies()
		p.prove(ctx)
		p.findFullSubjects(ctx)
		to.Results(p.results)
		clear(p.results)
		p.results = p.results[:0]
	}
}

func (p *publisher) send(ctx context.Context, jobs []*broker.Job) {
	if len(jobs) == 0 {
		return
	}
	err := p.ready(ctx, jobs)
	now := time.Now()
	for _, job := range jobs {
		if err != nil {
			p.results = append(p.results, broker.Result{Job: job, Evidence: broker.Unavailable(err)})
		} else if e, sent := p.sendOne(job, now); !sent {
			p.results = append(p.results, broker.Result{Job: job, Evidence: e})
		}
	}
}

// ready looks at the streams again unless the last look still serves for these jobs.
func (p *publisher) ready(ctx context.Context, jobs []*broker.Job) error {
	if p.view != nil && p.conn.Alive() && !slices.ContainsFunc(jobs, p.needsLook) {
		return nil
	}
	return p.refresh(ctx)
}

func (p *publisher) refresh(ctx context.Context) error {
	p.view, p.doubted = nil, false
	v, err := p.lookSoon(ctx)
	if err != nil {
		return err
	}
	if v.conn != p.conn {
		p.release()
		if err := p.attach(v.conn); err != nil {
			return err
		}
	}
	p.view = v
	for _, t := range v.streams {
		for _, filter := range t.conf.Subjects {
			if !anyCovers(p.served, filter) {
				p.served = append(p.served, filter)
			}
		}
	}
	return nil
}

func (p *publisher) needsLook(job *broker.Job) bool {
	return p.view.target(job.Address) == nil || p.doubted && time.Since(p.view.at) > doubtLife
}

func (p *publisher) attach(c *conn) error {
	// Twice the window: a core subscriber may answer a publish as well as the stream.
	p.inbox, p.replies = c.NewInbox()+".", make(chan *natsgo.Msg, 2*p.window+16)
	sub, err := c.ChanSubscribe(p.inbox+"*", p.replies)
	if err != nil {
		return err
	}
	stop := c.onDenied(func(subject string) { p.denied.Put(subject) })
	p.conn, p.detach = c, func() {
		stop()
		_ = sub.Unsubscribe() // fails only on a closed connection
	}
	return nil
}

// release lets go of the connection. What it has not answered, it never will.
func (p *publisher) release() {
	if p.conn == nil {
		return
	}
	p.detach()
	p.readReplies()
	p.resolveIf(func(publish) bool { return true }, broker.Unknown(broker.Unreachable, errLost.Error()))
	p.conn, p.view = nil, nil
}

func (p *publisher) sendOne(job *broker.Job, now time.Time) (refusal broker.Evidence, sent bool) {
	t := p.view.target(job.Address)
	switch {
	case t == nil && p.conf.Stream == "" && anyCovers(p.served, job.Address):
		return p.narrow(broker.Unsent(broker.Missing, fmt.Sprintf("the stream that took %q is gone", job.Address))), false
	case t == nil:
		return broker.Unsent(broker.NoRoute, fmt.Sprintf("no stream of this output takes subject %q", job.Address)), false
	}
	reader := t.readerOf(job.Address)
	if t.byInterest() && reader == "" {
		p.doubted = true
		return p.narrow(broker.Unsent(broker.Unfit, unwanted(t.conf.Name, job.Address))), false
	}
	keyed := *job
	if reader != "" {
		keyed.Scope += reader + p.salt
	}
	m := job.Message
	if t.transform != nil {
		m = m.MarkedFor(t.storedSubject(job.Address))
	}
	var header natsgo.Header
	var failure *message.Failure
	if panicked := message.CatchPanic(func() { header, failure = natswire.Encode(m, keyed.Key()) }); panicked != nil {
		failure = panicked
	}
	if failure != nil {
		return broker.Unsent(broker.Cause(failure.Reason), failure.Detail), false
	}
	if limit := t.conf.MaxBytes; limit > 0 && storedSize(job, header) > limit {
		// A stream that discards old messages would ack this one, and then drop it and all the others.
		// The fault is narrow because a limit that nothing fits under is an outage.
		p.doubted = true
		e := broker.Unsent(broker.Nacked, fmt.Sprintf("the message is larger than the max_bytes of stream %q, %d", t.conf.Name, limit))
		e.MaybeMessageFault = message.TooLarge
		return e, false
	}
	p.serial++
	msg := &natsgo.Msg{Subject: job.Address, Reply: p.inbox + strconv.FormatUint(p.serial, 36), Header: header, Data: job.Message.Body}
	switch err := p.conn.PublishMsg(msg); {
	case err == nil:
		p.pending[p.serial] = publish{job: job, msg: msg, target: t, reader: reader, at: now}
		return broker.Evidence{}, true
	case errors.Is(err, natsgo.ErrMaxPayload):
		return broker.Unsent(broker.Oversized, fmt.Sprintf("its body of %d bytes and its headers exceed the server's max_payload of %d",
			len(job.Message.Body), p.conn.MaxPayload())), false
	case errors.Is(err, natsgo.ErrBadSubject):
		return broker.Unsent(broker.InvalidAddress, fmt.Sprintf("%q is not a subject", job.Address)), false
	case errors.Is(err, natsgo.ErrConnectionClosed):
		return broker.Unsent(broker.Unreachable, errLost.Error()), false
	default:
		return broker.Unknown(broker.Unreachable, err.Error()), false
	}
}

// storedSize is what a file stream counts for a message. One in memory counts a little less.
func storedSize(job *broker.Job, header natsgo.Header) int64 {
	const record = 34
	size := record + len("NATS/1.0\r\n\r\n") + len(job.Address) + len(job.Message.Body)
	for name, values := range header {
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
		}
	}
	return int64(size)
}

// narrow marks a fault that goes by the subject.
func (p *publisher) narrow(e broker.Evidence) broker.Evidence {
	if !p.conf.Address.Fixed() {
		e.MaybeMessageFault = message.Unroutable
	}
	return e
}

func (p *publisher) readReplies() {
	now := time.Now()
	for range len(p.replies) {
		p.acked(<-p.replies, now)
	}
}

func (p *publisher) acked(reply *natsgo.Msg, now time.Time) {
	serial, _ := strconv.ParseUint(reply.Subject[len(p.inbox):], 36, 64)
	sent, ok := p.pending[serial]
	if !ok {
		return
	}
	e, ok := weigh(reply, sent.target)
	if !ok {
		return
	}
	if e.Cause == broker.Missing || e.Cause == broker.Unfit {
		p.view = nil
	}
	p.doubted = p.doubted || e.Cause == broker.Nacked // max_bytes may have been lowered
	e.Took, e.Resent = now.Sub(sent.at), sent.resent
	delete(p.pending, serial)
	p.heard(serial, e, now)
	if e.Outcome == broker.Confirmed && sent.reader != "" {
		p.unproved = append(p.unproved, unproved{sent, e})
		return
	}
	if e.Cause == broker.Nacked && sent.target.conf.DiscardNewPerSubject && !p.conf.Address.Fixed() {
		p.refused = append(p.refused, unproved{sent, e})
		return
	}
	p.results = append(p.results, broker.Result{Job: sent.job, Evidence: e})
}

// weigh reads the answer to a publish. It reports false for one that is not JetStream's, or decides nothing.
func weigh(reply *natsgo.Msg, t *target) (broker.Evidence, bool) {
	if len(reply.Data) == 0 && reply.Header.Get("Status") == "503" {
		return broker.Declined(broker.Missing, fmt.Sprintf("stream %q does not answer", t.conf.Name)), true
	}
	var ack struct {
		Error *jetstream.APIError `json:"error"`
		jetstream.PubAck
	}
	switch err := json.Unmarshal(reply.Data, &ack); {
	case err != nil, ack.Stream == "" && (ack.Error == nil || ack.Error.ErrorCode == 0):
		return broker.Evidence{}, false
	case ack.Error != nil && ack.Error.ErrorCode == codeStillStoring, ack.Error == nil && ack.Sequence == 0:
		return broker.Evidence{}, false // an earlier copy is on its way to the replicas
	case ack.Error != nil:
		return declined(ack.Error), true
	case ack.Stream != t.conf.Name:
		return broker.Declined(broker.Unfit, fmt.Sprintf("stream %q answered in place of %q", ack.Stream, t.conf.Name)), true
	}
	return confirmed(&ack.PubAck, t.level), true
}

func confirmed(ack *jetstream.PubAck, level config.Level) broker.Evidence {
	return broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent, Level: level,
		Stream: ack.Stream, Sequence: ack.Sequence, Duplicate: ack.Duplicate}
}

func declined(err *jetstream.APIError) broker.Evidence {
	if err.ErrorCode == codeMessageTooLarge || err.ErrorCode == codeHeadersTooLarge {
		return broker.Declined(broker.Oversized, err.Description)
	}
	return broker.Declined(broker.Nacked, err.Description)
}

func (p *publisher) deny(subjects []string) {
	p.readReplies()
	slices.Sort(subjects)
	for _, subject := range slices.Compact(subjects) {
		p.resolveIf(func(sent publish) bool { return sent.job.Address == subject },
			p.narrow(broker.Declined(broker.Denied, fmt.Sprintf("NATS denies this user the subject %q", subject))))
	}
}

func (p *publisher) expire() {
	p.readReplies()
	oldest := time.Now().Add(-p.conf.Timeout)
	if p.resolveIf(func(sent publish) bool { return sent.at.Before(oldest) },
		broker.Unknown(broker.TimedOut, "no ack within "+p.conf.Timeout.String())) {
		p.view = nil
	}
}

// resolveIf reports e for the pending publishes that match, and whether there were any.
func (p *publisher) resolveIf(match func(publish) bool, e broker.Evidence) bool {
	before := len(p.pending)
	for serial, sent := range p.pending {
		if match(sent) {
			e.Took, e.Resent = time.Since(sent.at), sent.resent
			delete(p.pending, serial)
			p.results = append(p.results, broker.Result{Job: sent.job, Evidence: e})
		}
	}
	return len(p.pending) < before
}
