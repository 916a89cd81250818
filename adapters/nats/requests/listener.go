package requests

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

const (
	// watchInterval is how often a listener looks for a stream that has been made over its subject.
	watchInterval = 5 * time.Second
	// warningInterval is the least time between two equal warnings.
	warningInterval = time.Minute
)

// listener is one subscription of a Source.
type listener struct {
	*Source
	conn    *natsconn.Conn
	sub     *natsconn.Subscription
	handler broker.RequestHandler
	watcher sync.WaitGroup
	// lastCaller is the one that was last sent anything.
	lastCaller    atomic.Pointer[caller]
	deniedAnswers chan struct{}
}

func (l *listener) onRequest(msg *natsgo.Msg) {
	c := &caller{listener: l}
	m, unreadable := read(msg, natswire.Decode)
	m.Properties.ReplyTo = msg.Reply
	failure := l.replyRules.check(msg.Reply)
	if failure == nil {
		c.reply, failure = msg.Reply, unreadable
	}
	l.handler.Request(broker.Request{Message: m, Caller: c, Failure: failure})
}

// read decodes a request or an answer. It returns a message even with a failure.
func read(msg *natsgo.Msg, decode func(string, natsgo.Header, []byte) *message.Message) (m *message.Message, _ *broker.RequestFailure) {
	// The client leaves out a header block that it cannot parse, but still counts it.
	lostHeaders := msg.Header == nil && msg.Size() > len(msg.Subject)+len(msg.Reply)+len(msg.Data)
	if lostHeaders || message.CatchPanic(func() { m = decode(msg.Subject, msg.Header, msg.Data) }) != nil {
		return &message.Message{Subject: msg.Subject, Body: msg.Data}, &broker.RequestFailure{Outcome: broker.StepFailed, Summary: "its NATS headers cannot be read"}
	}
	return m, nil
}

// watch runs until the subscription ends or a stream captures its subject.
func (l *listener) watch(view streamView) {
	defer l.conn.OnDenied(l.onDenied)()
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	deniedWarning := rate.Sometimes{Interval: warningInterval}
	dropped := 0
	for {
		select {
		case <-l.sub.Lifetime.Done():
			l.handler.Lost(l.sub.Err())
			return
		case <-l.deniedAnswers:
			deniedWarning.Do(func() {
				l.log.Warn("answer denied", "fix", "give the router's NATS user allow_responses, or allow it to publish to the callers' inboxes")
			})
		case <-ticker.C:
			dropped = l.reportDropped(dropped)
			if view == streamsDenied {
				continue // each try would be a line in the server's log
			}
			_, err := l.subject.checkNoStream(l.sub.Lifetime)
			if _, captured := errors.AsType[*broker.ConfigError](err); captured {
				l.handler.Lost(err)
				return
			}
		}
	}
}

// onDenied takes a denial for that of an answer if the subject begins as the last reply subject did. The server names nothing else.
func (l *listener) onDenied(subject string) {
	last := l.lastCaller.Load()
	if last == nil || firstToken(last.reply) != firstToken(subject) {
		return
	}
	select {
	case l.deniedAnswers <- struct{}{}:
	default:
	}
}

func firstToken(subject string) string {
	token, _, _ := strings.Cut(subject, ".")
	return token
}

// reportDropped logs the requests that did not fit the client's buffer, which fills only while the handler is stuck in a write.
func (l *listener) reportDropped(reported int) int {
	dropped, err := l.sub.Dropped()
	if err != nil || dropped == reported {
		return reported
	}
	l.log.Warn("requests dropped", "count", dropped-reported, "cause", "they came faster than the router could refuse them")
	return dropped
}

// Stop implements broker.Listener.
func (l *listener) Stop(ctx context.Context) {
	drained := make(chan struct{})
	l.sub.SetClosedHandler(func(string) { close(drained) })
	if l.sub.Drain() != nil {
		return // it has already ended
	}
	select {
	case <-drained:
	case <-l.sub.Lifetime.Done():
	case <-ctx.Done():
	}
}

// Close implements broker.Listener.
func (l *listener) Close(ctx context.Context) {
	l.sub.Close()
	_ = l.conn.Sync(ctx) // answers cannot be sent again, so a failure changes nothing
	l.watcher.Wait()
}
