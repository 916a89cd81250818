package output

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/internal/mailbox"
)

// timeoutCheckInterval is how often publishes are checked for their timeout.
const timeoutCheckInterval = 100 * time.Millisecond

// publisher is one call of Output.Publish. It uses plain requests with one
// inbox, because the client's async publish costs a timer for each message and
// resends by itself, out of order.
type publisher struct {
	*Output
	// streams is nil when the streams must be looked up again.
	streams *streamList
	// streamsStale means that the stream list kept a message from being sent, and may be out of date.
	streamsStale bool
	// knownFilters are subject filters that have had a stream. A subject under one
	// has lost its stream, which is an outage, and is not a bad address.
	knownFilters []string

	conn    *natsconn.Conn
	detach  func()
	inbox   string
	replies chan *natsgo.Msg
	denied  *mailbox.Box[string]

	serial  uint64
	pending map[uint64]publish
	// unverified are acks that wait for verifyAcks.
	unverified []answeredPublish
	// refused are publishes that wait for findFullSubjects.
	refused []answeredPublish
	// keySuffix changes when an interest stream may have acked a message without keeping it, because
	// the stream remembers the duplicate key all the same.
	keySuffix string
	results   []broker.Result
	election
}

type publish struct {
	job    *broker.Job
	msg    *natsgo.Msg
	target *target
	// consumerID is the id of the consumer for which an interest stream should keep the message.
	consumerID string
	at         time.Time
	// resent means that it was published again while its ack was awaited.
	resent bool
}

// Publish implements broker.Output.
func (o *Output) Publish(ctx context.Context, jobs *mailbox.Box[*broker.Job], to broker.Reporter) {
	p := &publisher{Output: o, pending: map[uint64]publish{}, denied: mailbox.New[string]()}
	defer p.disconnect()
	var timeoutCheck <-chan time.Time
	for {
		var lost <-chan struct{}
		if p.conn != nil {
			lost = p.conn.Lifetime.Done()
		}
		if timeoutCheck == nil && len(p.pending) > 0 {
			timeoutCheck = time.After(timeoutCheckInterval)
		}
		select {
		case <-jobs.Ready():
			p.send(ctx, jobs.Take())
		case reply := <-p.replies:
			p.onReply(reply, time.Now())
		case <-p.denied.Ready():
			p.onDenied(p.denied.Take())
		case <-timeoutCheck:
			timeoutCheck = nil
			p.expire()
			p.resendOldest(time.Now())
		case <-lost:
			p.disconnect()
		case <-ctx.Done():
			return
		}
		p.readReplies()
		p.verifyAcks(ctx)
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
	failed, err := p.resolve(ctx, jobs)
	now := time.Now()
	for _, job := range jobs {
		if err != nil {
			p.results = append(p.results, broker.Result{Job: job, Evidence: broker.Unavailable(err)})
		} else if err := failed[job.Address]; err != nil {
			p.results = append(p.results, broker.Result{Job: job, Evidence: p.lookupEvidence(err)})
		} else if e, sent := p.sendOne(job, now); !sent {
			p.results = append(p.results, broker.Result{Job: job, Evidence: e})
		}
	}
}

func (p *publisher) attach(c *natsconn.Conn) error {
	// Twice the window: a core subscriber may answer a publish as well as the stream.
	p.inbox, p.replies = c.NewInbox()+".", make(chan *natsgo.Msg, 2*p.window+16)
	sub, err := c.ChanSubscribe(p.inbox+"*", p.replies)
	if err != nil {
		return err
	}
	stop := c.OnDenied(func(subject string) { p.denied.Put(subject) })
	p.conn, p.detach = c, func() {
		stop()
		_ = sub.Unsubscribe() // fails only on a closed connection
	}
	return nil
}

// disconnect stops using the connection, and reports the publishes that it has not answered as ambiguous.
func (p *publisher) disconnect() {
	if p.conn == nil {
		return
	}
	p.detach()
	p.readReplies()
	p.resolveIf(func(publish) bool { return true }, broker.Unknown(broker.Unreachable, natsconn.ErrConnectionLost.Error()))
	p.conn, p.streams = nil, nil
}

func (p *publisher) sendOne(job *broker.Job, now time.Time) (refusal broker.Evidence, sent bool) {
	t := p.streams.target(job.Address)
	switch {
	case t == nil && p.conf.Stream == "" && natsconn.AnyCovers(p.knownFilters, job.Address):
		return p.streamGone(job.Address), false
	case t == nil:
		return broker.Unsent(broker.NoRoute, fmt.Sprintf("no stream of this output takes subject %q", job.Address)), false
	case t.unfit != nil:
		return p.maybeSubjectFault(broker.Unavailable(t.unfitError())), false
	}
	consumerID := t.consumerFor(job.Address)
	if t.hasInterestRetention() && consumerID == "" {
		return p.noConsumer(t, job.Address), false
	}
	keyed := *job
	if consumerID != "" {
		keyed.Scope += consumerID + p.keySuffix
	}
	m := job.Message
	if p.readsRabbit {
		m = withoutDirectReply(m)
	}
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
		// It is only perhaps the message's fault, because a limit that nothing fits under is an outage.
		p.markStale(t)
		e := broker.Unsent(broker.Nacked, fmt.Sprintf("the message is larger than the max_bytes of stream %q, %d", t.conf.Name, limit))
		e.MaybeMessageFault = message.TooLarge
		return e, false
	}
	p.serial++
	msg := &natsgo.Msg{Subject: job.Address, Reply: p.inbox + strconv.FormatUint(p.serial, 36), Header: header, Data: job.Message.Body}
	switch err := p.conn.PublishMsg(msg); {
	case err == nil:
		p.pending[p.serial] = publish{job: job, msg: msg, target: t, consumerID: consumerID, at: now}
		return broker.Evidence{}, true
	case errors.Is(err, natsgo.ErrMaxPayload):
		return broker.Unsent(broker.Oversized, fmt.Sprintf("its body of %d bytes and its headers exceed the server's max_payload of %d",
			len(job.Message.Body), p.conn.MaxPayload())), false
	case errors.Is(err, natsgo.ErrBadSubject):
		return broker.Unsent(broker.InvalidAddress, fmt.Sprintf("%q is not a subject", job.Address)), false
	case errors.Is(err, natsgo.ErrConnectionClosed):
		return broker.Unsent(broker.Unreachable, natsconn.ErrConnectionLost.Error()), false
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

// maybeSubjectFault marks a fault that may concern only this message's subject, if the output has several.
func (p *publisher) maybeSubjectFault(e broker.Evidence) broker.Evidence {
	if !p.conf.Address.Fixed() {
		e.MaybeMessageFault = message.Unroutable
	}
	return e
}

// withoutDirectReply clears a direct reply-to address, which a RabbitMQ source leaves in place for the
// route's outputs on its own cluster. Only such an address is in the header as well, and it stays there.
func withoutDirectReply(m *message.Message) *message.Message {
	if m.Properties.ReplyTo == "" {
		return m
	}
	carried, _ := m.Headers.Get(message.OriginalPrefix + "reply_to")
	if carried.String() != m.Properties.ReplyTo {
		return m
	}
	cleared := *m
	cleared.Properties.ReplyTo = ""
	return &cleared
}
