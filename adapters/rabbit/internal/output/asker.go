package output

import (
	"context"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/internal/wait"
)

const (
	// collectInterval is how long confirms gather before they are read. Only a failure waits for that, and an answer does not.
	collectInterval = 2 * time.Millisecond
	// maxKnownTargets bounds the targets that an asker remembers as safe.
	maxKnownTargets = 4096
	// recreateInterval is the least time between two looks for what has `create` and may have been deleted.
	recreateInterval = time.Second
)

// asker sends requests on a connection of its own, where no route's backlog delays them.
//
// A publish that the broker refuses closes its channel, and the publishes behind it are lost. Requests are never
// sent again. So one goes on the common channel only if the broker has taken one as large for the same target.
// Any other is sent alone, as solo.go describes.
type asker struct {
	RequestOutput
	to      broker.AnswerHandler
	link    *connection.Link
	conn    *connection.Conn
	replies *connection.Replies
	solo    chan *requestChannel
	// published and unroutable wake collect and recreate.
	published, unroutable chan struct{}

	// ctx ends the goroutines that group owns.
	ctx    context.Context
	cancel context.CancelFunc
	group  sync.WaitGroup

	mu sync.Mutex
	// common is nil until a request has been sent alone, and after the broker has closed it.
	common *requestChannel
	// opening is set while a goroutine opens the next common channel.
	opening bool
	// unconfirmedBytes is the size of common's unconfirmed bodies.
	unconfirmedBytes int
	safeTargets      map[target]struct{}
	safeSize         int
	// failed waits to be reported once mu is released.
	failed []failedRequest
}

// requestChannel publishes requests.
type requestChannel = connection.ConfirmChannel[sentRequest]

type sentRequest struct {
	id   uint64
	size int
}

type failedRequest struct {
	id      uint64
	failure *broker.RequestFailure
}

// target is what, besides its size, decides whether the broker refuses a publish.
type target struct {
	// key is empty where it cannot matter. Topic permissions go by it, and so does whether a stream gets the message.
	key string
	// streamRejects means that the broker closes the connection if a stream gets the message.
	streamRejects bool
}

func (a *asker) targetOf(job *broker.Job) target {
	t := target{streamRejects: amqpwire.StreamRejects(job.Message)}
	if t.streamRejects || a.output.conf.Exchange != "" {
		t.key = job.Address
	}
	return t
}

// Open implements broker.RequestOutput.
func (r RequestOutput) Open(ctx context.Context, to broker.AnswerHandler) (broker.Asker, error) {
	if err := r.Prepare(ctx); err != nil {
		return nil, err
	}
	a := &asker{
		RequestOutput: r, to: to, link: r.newLink(), solo: newSoloChannels(), safeTargets: map[target]struct{}{},
		published: make(chan struct{}, 1), unroutable: make(chan struct{}, 1),
	}
	var err error
	a.conn, err = r.output.client.Connect(ctx, a.link)
	if err == nil {
		a.replies, err = a.conn.ConsumeReplies(ctx)
	}
	if err != nil {
		a.link.Close()
		return nil, err
	}
	a.ctx, a.cancel = context.WithCancel(context.WithoutCancel(ctx))
	a.group.Go(a.receive)
	a.group.Go(a.collect)
	a.group.Go(a.recreate)
	return a, nil
}

func (r RequestOutput) newLink() *connection.Link {
	return r.output.client.NewPublishingLink("router asking " + r.output.conf.Key)
}

// Close implements broker.Asker.
func (a *asker) Close() {
	a.mu.Lock()
	a.cancel()
	a.mu.Unlock()
	a.link.Close()
	a.group.Wait()
}

// receive hands over answers until the connection ends.
func (a *asker) receive() {
	for d := range a.replies.Deliveries {
		id, m, failure := amqpwire.DecodeAnswer(d)
		if failure != nil {
			a.to.Failed(id, &broker.RequestFailure{Outcome: broker.StepFailed, Summary: "the answer could not be read"})
		} else {
			a.to.Answer(id, m)
		}
	}
	a.to.Lost(connection.ErrLost)
}

// Ask implements broker.Asker.
func (a *asker) Ask(q broker.Question) *broker.RequestFailure {
	t := a.targetOf(q.Job)
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.ctx.Err() != nil:
		return &broker.RequestFailure{Outcome: broker.ConnectionLost, Summary: connection.ErrLost.Error()}
	case a.isSafe(t, q):
		return a.sendOnCommon(q)
	}
	a.group.Go(func() {
		if failure := a.askAlone(q, t); failure != nil {
			a.to.Failed(q.ID, failure)
		}
	})
	return nil
}

// isSafe reports whether q may go on the common channel. The caller holds mu.
func (a *asker) isSafe(t target, q broker.Question) bool {
	_, known := a.safeTargets[t]
	return known && len(q.Job.Message.Body) <= a.safeSize && a.common != nil && !a.common.Finished()
}

// window is the most unconfirmed requests on the common channel. An answer can come before its request's confirm is read.
func (a *asker) window() int { return 2*a.output.route.Rules.InFlight + 64 }

// sendOnCommon publishes q. The caller holds mu.
func (a *asker) sendOnCommon(q broker.Question) *broker.RequestFailure {
	full := func() bool { return a.common.Unconfirmed() >= a.window() || a.unconfirmedBytes > 2*broker.WindowBytes }
	if full() {
		a.common.Collect(true, a.onConfirm)
	}
	wait.Signal(a.published)
	if full() {
		return &broker.RequestFailure{Outcome: broker.Overloaded, Summary: "RabbitMQ has not yet taken the earlier requests"}
	}
	failure := a.send(a.common, q)
	if failure == nil {
		a.unconfirmedBytes += len(q.Job.Message.Body)
	}
	return failure
}

func (a *asker) send(channel *requestChannel, q broker.Question) *broker.RequestFailure {
	now := time.Now()
	if !now.Before(q.Deadline) {
		return &broker.RequestFailure{Outcome: broker.NoAnswerInTime}
	}
	encode := func(id string, frameMax int) (amqp.Publishing, *message.Failure) {
		return amqpwire.EncodeRequest(q, a.replies.Address, q.Deadline.Sub(now), id, frameMax)
	}
	if e, sent := channel.Send(sentRequest{q.ID, len(q.Job.Message.Body)}, a.output.exchange(q.Job), q.Job.Address, encode, now); !sent {
		return a.failure(e)
	}
	return nil
}

// collect reads the common channel's confirms while it has any to come, and reports the requests that failed.
func (a *asker) collect() {
	for {
		select {
		case <-a.published:
		case <-a.ctx.Done():
			return
		}
		time.Sleep(collectInterval)
		a.mu.Lock()
		a.common.Collect(true, a.onConfirm)
		if a.common.Unconfirmed() > 0 {
			wait.Signal(a.published)
		}
		failed := a.failed
		a.failed = nil
		a.mu.Unlock()
		for _, f := range failed {
			a.to.Failed(f.id, f.failure)
		}
	}
}

// onConfirm takes the evidence for a request on the common channel. The caller holds mu.
func (a *asker) onConfirm(request sentRequest, e broker.Evidence) {
	a.unconfirmedBytes -= request.size
	if a.common.CloseCode != 0 {
		clear(a.safeTargets)
		a.safeSize = 0
	}
	if failure := a.failure(e); failure != nil {
		a.failed = append(a.failed, failedRequest{request.id, failure})
	}
}

// failure says what a publish's evidence means for its request, or is nil if an answer may still come.
// It leaves out the broker's own words, which can quote an address that was made from the message.
func (a *asker) failure(e broker.Evidence) *broker.RequestFailure {
	fail := func(outcome broker.RequestOutcome, summary string) *broker.RequestFailure {
		return &broker.RequestFailure{Outcome: outcome, Summary: summary}
	}
	switch {
	case e.Outcome == broker.Confirmed, e.Cause == broker.TimedOut && e.Sent != broker.NotSent:
		return nil
	case e.Cause == broker.NoRoute:
		wait.Signal(a.unroutable)
		return fail(broker.NotRoutable, "RabbitMQ has no queue for the request")
	case e.Cause == broker.Missing:
		wait.Signal(a.unroutable)
		return fail(broker.NotRoutable, "the exchange does not exist")
	case e.Cause == broker.Nacked:
		return fail(broker.Overloaded, "RabbitMQ refused the request: a queue is full or unavailable")
	case e.Cause == broker.Oversized:
		return fail(broker.RequestTooLarge, "the request is over RabbitMQ's max_message_size, or its headers are over frame_max")
	case e.IsMessageFault():
		return fail(broker.StepFailed, "the request or its address is not valid on RabbitMQ")
	case e.Cause == broker.Denied:
		return fail(broker.ConnectionLost, "the exchange is internal, or the router's user may not publish the request to it")
	case e.Cause == broker.Blocked:
		return fail(broker.ConnectionLost, e.Detail)
	default:
		return fail(broker.ConnectionLost, "the channel or the connection to RabbitMQ was closed")
	}
}

// recreate makes again what has `create`, after a request was unroutable.
func (a *asker) recreate() {
	conf := a.output.client.Conf
	for len(conf.Queues)+len(conf.Exchanges) > 0 {
		select {
		case <-a.unroutable:
		case <-a.ctx.Done():
			return
		}
		_ = a.Prepare(a.ctx) // the next unroutable request tries again
		wait.Sleep(a.ctx, recreateInterval)
	}
}
