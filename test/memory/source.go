package memory

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"wasmrouter/engine/broker"
)

var errDisconnected = &broker.OutageError{Cause: broker.Unreachable, Err: errors.New("the connection was lost")}

// source implements broker.Source.
type source struct {
	broker *Broker
	// key is the key path in the routes file, and name the Queue's.
	key, name      string
	hasRetryQueues bool
}

// withQueue runs fn under the server's lock, if the source's queue can be reached.
func (s *source) withQueue(fn func(*Queue)) error {
	s.broker.server.mu.Lock()
	defer s.broker.server.mu.Unlock()
	q, err := s.broker.findQueue(s.key, s.name)
	if err == nil {
		fn(q)
	}
	return err
}

func (s *source) Prepare(context.Context) error { return s.withQueue(func(*Queue) {}) }

func (s *source) Inspect(ctx context.Context) (broker.Capabilities, error) {
	return broker.Capabilities{Summary: "in-memory source " + s.name}, s.Prepare(ctx)
}

func (*source) Maintain(ctx context.Context) { <-ctx.Done() }

func (s *source) Backlog(context.Context) (n uint64, err error) {
	err = s.withQueue(func(q *Queue) { n = uint64(len(q.ready)) })
	return n, err
}

func (s *source) Retrying(context.Context) (n uint64, err error) {
	err = s.withQueue(func(q *Queue) { n = uint64(q.retrying) })
	return n, err
}

func (s *source) RetryQueues() broker.RetryQueues {
	if !s.hasRetryQueues {
		return nil
	}
	return retryQueues{s}
}

// retryQueues implements broker.RetryQueues.
type retryQueues struct{ source *source }

func (r retryQueues) Schedule(_ context.Context, d *broker.Delivery, p broker.Progress, delay time.Duration) broker.Evidence {
	err := r.source.withQueue(func(q *Queue) { q.addAfter(delay, &stored{message: d.Message, identity: d.Identity, progress: p}) })
	if err != nil {
		return broker.Unavailable(err)
	}
	return broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent}
}

func (retryQueues) Close() {}

func (s *source) Open(context.Context) (broker.Session, error) {
	c := &consumer{broker: s.broker, session: broker.NewSessionQueue(), unsettled: map[uint64]*stored{}}
	if err := s.withQueue(func(q *Queue) { c.queue, c.disconnects = q, q.server.disconnects }); err != nil {
		return nil, err
	}
	c.session.Serve(c.serve)
	return c.session, nil
}

// consumer is the server's side of one session.
type consumer struct {
	broker  *Broker
	queue   *Queue
	session *broker.SessionQueue
	// disconnects is the server's count when the session was opened.
	disconnects int

	lastTag uint64
	// unsettled is indexed by tag, and bytes is the size of its messages.
	unsettled map[uint64]*stored
	bytes     int
}

func (c *consumer) serve() error {
	defer c.queue.server.update(c.returnUnsettled)
	for {
		changed, err := c.step(c.deliver)
		if err != nil {
			return err
		}
		select {
		case <-changed:
		case <-c.session.Commands():
		case <-c.session.Closing():
			_, err := c.step(func(broker.Demand) {})
			return err
		}
	}
}

// step applies the route's settlements and passes its demand to deliver. It returns the channel of the server's next change.
func (c *consumer) step(deliver func(broker.Demand)) (<-chan struct{}, error) {
	server := c.queue.server
	server.mu.Lock()
	defer server.mu.Unlock()
	if c.broker.closed || c.disconnects != server.disconnects {
		return nil, errDisconnected
	}
	demand, settlements := c.session.TakeCommands()
	for _, s := range settlements {
		c.settle(s)
	}
	deliver(demand)
	return server.changed, nil
}

// The methods below need the server's lock.

func (c *consumer) settle(s broker.Settlement) {
	m, ok := c.unsettled[s.Tag]
	if !ok {
		panic("memory: a delivery was settled twice, or in another session")
	}
	delete(c.unsettled, s.Tag)
	c.bytes -= m.message.Size()
	c.queue.unsettled--
	switch s.Action {
	case broker.Ack:
	case broker.NakWithDelay:
		m.redelivered = true
		c.queue.addAfter(s.Delay, m)
	case broker.Reject:
		c.queue.deadLettered = append(c.queue.deadLettered, m.message)
	}
}

func (c *consumer) deliver(demand broker.Demand) {
	if demand.Stop {
		c.session.Report(broker.Exhausted{})
		return
	}
	q := c.queue
	var batch []*broker.Delivery
	for len(q.ready) > 0 && len(c.unsettled) < demand.Messages() && c.bytes < demand.Share.Bytes {
		m := q.ready[0]
		q.ready = q.ready[1:]
		q.unsettled++
		c.lastTag++
		c.unsettled[c.lastTag] = m
		c.bytes += m.message.Size()
		d := &broker.Delivery{
			Message: m.message, Identity: m.identity, IdentityIsContent: q.kind == RabbitQueue,
			Tag: c.lastTag, Redelivered: m.redelivered, Progress: m.progress,
		}
		if q.kind == Stream {
			d.Sequence, d.ProgressKey = m.sequence, m.identity
		}
		batch = append(batch, d)
	}
	c.session.Deliver(batch...)
}

// returnUnsettled puts what the session still has back at the head of its queue.
func (c *consumer) returnUnsettled() {
	var returned []*stored
	for _, tag := range slices.Sorted(maps.Keys(c.unsettled)) {
		c.unsettled[tag].redelivered = true
		returned = append(returned, c.unsettled[tag])
	}
	c.queue.ready = append(returned, c.queue.ready...)
	c.queue.unsettled -= len(returned)
}

// CheckAccess implements broker.Endpoint.
func (s *source) CheckAccess(ctx context.Context) error { return s.Prepare(ctx) }
