// Package source reads a RabbitMQ queue. It has the session that consumes, the retry queues,
// the queue to which deferred messages return, the listener for requests, and the maintenance
// that keeps the broker from deleting a queue for being unused.
//
// It may import connection, management, amqpwire, message, config and broker.
package source

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync/atomic"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/adapters/rabbit/internal/management"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// Factory makes the sources of one broker, and has what they share.
type Factory struct {
	api      *management.API
	report   broker.IncidentReporter
	queues   *sharedQueues
	replicas *replicas
	// These bound how many sources at once do their maintenance, list their retry queues, and maintain their bindings.
	maintainSlots, listSlots, bindingSlots semaphore
}

// NewFactory returns a Factory that knows no queue yet. api may be nil.
func NewFactory(api *management.API, report broker.IncidentReporter) Factory {
	return Factory{
		api: api, report: report, queues: &sharedQueues{byName: map[string]*sharedQueue{}}, replicas: &replicas{},
		maintainSlots: make(semaphore, maxMaintaining), listSlots: make(semaphore, maxMaintaining), bindingSlots: make(semaphore, maxMaintaining),
	}
}

// TakeOverQueues makes f's sources share the state of each queue with those of old.
func (f *Factory) TakeOverQueues(old Factory) { f.queues = old.queues }

// New returns a route's source.
func (f *Factory) New(client *connection.Client, route *config.Route) broker.Source {
	s := f.newSource(client, route)
	if route.From.DeadLetters {
		return deadLetterSource{s}
	}
	return s
}

func (f *Factory) newSource(client *connection.Client, route *config.Route) *Source {
	s := &Source{
		Factory: *f, client: client, conf: route.From, rules: &route.Rules,
		shared: f.queues.get(route.From.Queue), outputHashes: outputHashes(route), origin: route.From.Queue,
		keepsDirectReply: slices.ContainsFunc(route.To, func(to config.Output) bool { return connection.SameCluster(route.From.Broker, to.Broker) }),
	}
	s.access = newAccess(s)
	return s
}

// Source reads a queue.
type Source struct {
	Factory
	client *connection.Client
	conf   config.Source
	rules  *config.Rules
	shared *sharedQueue
	access access
	// origin is the queue that the messages are said to come from. It is conf.Queue, except in a deferredSource.
	origin string
	// outputHashes has the hash of each output by its name.
	outputHashes map[string]string
	// keepsDirectReply means that a direct reply-to address stays a property, because an output can use it.
	keepsDirectReply bool
	// prepared is set once the queue and its bindings have been found or made, and the queue is safe to read.
	prepared atomic.Bool
	// typicalSize is the mean size of recent messages. It outlasts a session, as the backlog does.
	typicalSize atomic.Int64
	// lastSeen is the management API's last answer. Its limits still apply while the API is down.
	lastSeen atomic.Pointer[management.Queue]
}

// ownName names a queue that the router keeps for the source queue.
func (s *Source) ownName(purpose string) string {
	name := fmt.Sprintf("router.%s.%s.%s", s.rules.Deployment, purpose, s.conf.Queue)
	if len(name) > amqpwire.MaxShortString {
		name = fmt.Sprintf("router.%s.%s.%x", s.rules.Deployment, purpose, sha256.Sum256([]byte(s.conf.Queue)))
	}
	return name
}

// Prepare implements broker.Source.
func (s *Source) Prepare(ctx context.Context) error {
	settings, err := s.prepareQueue(ctx)
	if err != nil {
		return err
	}
	return s.access.check(ctx, settings)
}

// prepareQueue creates the queue if it has `create = true`, and reads its settings.
func (s *Source) prepareQueue(ctx context.Context) (queueSettings, error) {
	if _, err := s.ensureQueue(ctx, s.client.NewSetup(s.rules.Deployment, connection.Create)); err != nil {
		return queueSettings{}, err
	}
	s.shared.existed.Store(true)
	s.shared.retries.returnBound.Store(false)
	settings, err := s.readSettings(ctx)
	if err == nil {
		s.prepared.Store(true)
	}
	return settings, err
}

// ensureQueue checks that the queue exists and can have consumers.
func (s *Source) ensureQueue(ctx context.Context, setup *connection.Setup) (connection.Presence, error) {
	presence, err := setup.SourceQueue(ctx, s.conf.Queue, s.reportDeleted)
	if presence == connection.Exclusive {
		return presence, connection.ConfigErrorf(s.conf.Key+".queue",
			"queue %q is exclusive to another connection, so nobody else can read it: name a queue that is not exclusive", s.conf.Queue)
	}
	return presence, err
}

// reportDeleted reports, once, that a source queue that was seen to exist is gone.
func (s *Source) reportDeleted() {
	s.shared.probed.Store(nil)
	if existed := s.shared.existed.Swap(false); !existed {
		return
	}
	s.shared.guard.release()
	s.report(broker.Incident{
		Route: s.rules.Name, Kind: broker.ResourceDeleted,
		Detail: fmt.Sprintf("source queue %q was deleted with its bindings and messages, unless it is a classic queue whose node is down", s.conf.Queue),
		Fix:    "make sure that the queue and its bindings are back, and have the producers send those messages again",
	})
}

// Open implements broker.Source.
func (s *Source) Open(ctx context.Context) (broker.Session, error) {
	settings, err := s.prepareQueue(ctx)
	if err != nil {
		return nil, err
	}
	lease := s.access.lease()
	session, err := s.openSession(ctx, lease, settings)
	if err != nil {
		lease.Release()
		s.access.openFailed(ctx, err)
		return nil, err
	}
	return session, nil
}

// inspectQueue finds the queue, and changes nothing.
func (s *Source) inspectQueue(ctx context.Context) (broker.Capabilities, connection.Presence, error) {
	found := broker.Capabilities{Summary: fmt.Sprintf("queue %q", s.conf.Queue)}
	setup := s.client.NewSetup(s.rules.Deployment, connection.Inspect)
	presence, err := s.ensureQueue(ctx, setup)
	found.ToCreate = setup.Descriptions()
	if err == nil && presence == connection.ToBeCreated {
		found.Summary += " (to be created)"
	}
	return found, presence, err
}

// Inspect implements broker.Source.
func (s *Source) Inspect(ctx context.Context) (broker.Capabilities, error) {
	found, presence, err := s.inspectQueue(ctx)
	switch {
	case err != nil:
		return found, err
	case presence == connection.ToBeCreated:
		found.Risks = s.retryPermissionRisks(ctx)
		return found, s.checkNewQueue(ctx)
	}
	settings, err := s.readSettings(ctx)
	if err != nil {
		return found, err
	}
	limit := fmt.Sprintf("gives up on a message after %d redeliveries (%s); the router parks it on the one before", settings.limit, settings.limitOrigin)
	found.Unverified = settings.info == nil
	switch {
	case settings.info != nil:
		found.Facts = s.otherBindings(ctx)
		found.Risks = append(settings.info.Risks(), s.retryRisks(ctx)...)
		if settings.limited {
			found.Risks = append(found.Risks, broker.Risk{What: found.Summary + " " + limit, Fix: settings.info.DeliveryLimitFix()})
		}
	case settings.limited:
		found.Facts = append(found.Facts, "it "+limit)
	}
	found.Risks = append(found.Risks, s.retryPermissionRisks(ctx)...)
	if s.rules.NativeDeadLetter {
		found.Facts = append(found.Facts, "failed messages go to its dead-letter exchange, which rates as accepted")
	}
	return found, s.access.check(ctx, settings)
}

// Backlog counts the messages that are ready in the queue.
func (s *Source) Backlog(ctx context.Context) (uint64, error) {
	queue, err := s.client.QueueCounts(ctx, s.conf.Queue)
	return uint64(queue.Messages), err
}
