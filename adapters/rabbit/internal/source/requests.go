package source

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/internal/wait"
)

// RequestSource is a queue that callers send requests to. It has no retry queues, and a delivery limit does not concern it.
type RequestSource struct {
	source *Source
	read   ReadQueues
}

// NewRequestSource returns a request route's source.
func (f *Factory) NewRequestSource(client *connection.Client, route *config.Route, read ReadQueues) *RequestSource {
	return &RequestSource{source: f.newSource(client, route), read: read}
}

// Prepare implements broker.RequestSource.
func (r *RequestSource) Prepare(ctx context.Context) error {
	_, err := r.prepare(ctx)
	return err
}

func (r *RequestSource) prepare(ctx context.Context) (queueKind, error) {
	s := r.source
	if _, err := s.ensureQueue(ctx, s.client.NewSetup(s.rules.Deployment, connection.Create)); err != nil {
		return maybeAutoDelete, err
	}
	s.shared.existed.Store(true)
	kind, err := r.kind(ctx)
	if err == nil {
		s.prepared.Store(true)
	}
	return kind, err
}

// kind asks the management API about the queue, or else probes it. It refuses a stream.
func (r *RequestSource) kind(ctx context.Context) (kind queueKind, err error) {
	s := r.source
	if info, apiErr := s.api.Queue(ctx, s.conf.Queue); apiErr == nil {
		kind = kindOf(info)
	} else {
		kind, err = s.kind(ctx, freshProbe)
	}
	if kind == streamQueue {
		return kind, s.streamError()
	}
	return kind, err
}

// Inspect implements broker.RequestSource.
func (r *RequestSource) Inspect(ctx context.Context) (broker.Capabilities, error) {
	found, presence, err := r.source.inspectQueue(ctx)
	if err != nil || presence == connection.ToBeCreated {
		return found, err
	}
	if _, err := r.kind(ctx); !connection.IsDenied(err) { // CheckAccess reports that
		return found, err
	}
	return found, nil
}

// CheckAccess implements broker.RequestSource.
func (r *RequestSource) CheckAccess(ctx context.Context) error {
	if err := r.source.CheckAccess(ctx); err != nil {
		return err
	}
	return r.source.client.CheckPublish(ctx, "", nil)
}

// Maintain implements broker.Maintainer. RabbitMQ would delete an auto-delete or expiring queue during a pause or a reload.
func (r *RequestSource) Maintain(ctx context.Context) {
	s := r.source
	s.shared.addMaintainer(s)
	defer s.shared.removeMaintainer(s)
	var bindings sync.WaitGroup
	defer bindings.Wait()
	bindings.Go(func() { s.maintainBindings(ctx) })
	m := maintainer{Source: s}
	for ctx.Err() == nil {
		s.maintainSlots.do(ctx, func() { m.keepRequestQueue(ctx) })
		wait.Sleep(ctx, maintainInterval)
	}
}

// keepRequestQueue is step for a queue of requests.
func (m *maintainer) keepRequestQueue(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, maintainTimeout)
	defer cancel()
	m.shared.mu.Lock()
	defer m.shared.mu.Unlock()
	if sessions, _ := m.shared.guard.consumers(); sessions == 0 && m.shared.newestMaintainer() == m.Source {
		m.readPolicy(ctx)
		m.keepUnconsumedQueue(ctx)
	}
}

// ReadQueues has the queues of one virtual host that the routes file reads. An answer that went there would be routed, or taken for a request.
type ReadQueues struct {
	own map[string]bool
	// latest is from the last reload, which leaves a route running if it did not change.
	latest *atomic.Pointer[map[string]bool]
}

// Next returns the queues that plan reads at conf, and adds them to those of q and its predecessors.
func (q ReadQueues) Next(plan *config.Plan, conf *config.Broker) ReadQueues {
	names := map[string]bool{}
	for _, routes := range [][]*config.Route{plan.Routes, plan.Requests} {
		for _, route := range routes {
			if connection.SameVhost(route.From.Broker, conf) {
				names[route.From.Queue] = true
			}
		}
	}
	if q.latest == nil {
		q.latest = new(atomic.Pointer[map[string]bool])
	}
	q.own = names
	q.latest.Store(&names)
	return q
}

// checkReplyAddress returns why no answer may be sent to address, or nil.
func (q ReadQueues) checkReplyAddress(address string) *broker.RequestFailure {
	bad := func(summary string) *broker.RequestFailure {
		return &broker.RequestFailure{Outcome: broker.BadReplyAddress, Summary: summary}
	}
	switch {
	case address == "":
		return &broker.RequestFailure{Outcome: broker.NoReplyTo}
	case amqpwire.IsDirectReply(address) && amqpwire.WellFormedDirectReply(address):
		return nil
	case strings.HasPrefix(address, amqpwire.DirectReplyTo):
		return bad("reply_to is not a direct reply-to address that RabbitMQ made")
	case strings.ContainsAny(address, "\r\n"): // RabbitMQ removes these from a queue's name
		return bad("reply_to has a line break")
	case strings.HasPrefix(address, "router."):
		return bad("reply_to names one of the router's own queues")
	case q.own[address], (*q.latest.Load())[address]:
		return bad("reply_to names a queue that the router reads")
	default:
		return nil
	}
}
