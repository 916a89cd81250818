package connection

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/config"
)

// Setup is one check of the queues, exchanges and bindings that a source or an output needs. It finds what
// is missing in the same way in both modes, and in the mode Create it makes and logs each thing as it finds it.
type Setup struct {
	client     *Client
	deployment string
	mode       Mode

	// Queues, Exchanges and Bindings have `create`, and were missing.
	Queues    []string
	Exchanges []config.Exchange
	Bindings  []QueueBinding
	// descriptions names all of them, and the router's own queues that come with them.
	descriptions []string
	// sets are bound at every start, whether or not they are missing.
	sets []*BindingSet
}

// QueueBinding is a binding with its queue.
type QueueBinding struct {
	Queue string
	config.Binding
}

// NewSetup returns a Setup that has found nothing yet.
func (cl *Client) NewSetup(deployment string, mode Mode) *Setup {
	return &Setup{client: cl, deployment: deployment, mode: mode}
}

// Descriptions names what was missing, as the log does.
func (s *Setup) Descriptions() []string { return s.descriptions }

// add notes a thing that was missing. In the mode Create, it has just been made.
func (s *Setup) add(what string) {
	s.descriptions = append(s.descriptions, what)
	if s.mode == Create {
		s.client.Changes.Created(what)
	}
}

// SourceQueue checks a source's queue and its bindings. It calls onMissing if the queue does not exist.
func (s *Setup) SourceQueue(ctx context.Context, name string, onMissing func()) (Presence, error) {
	set := s.client.BindingSet(s.deployment, name)
	if set != nil && s.mode == Create {
		set.markRunning()
	}
	return s.boundQueue(ctx, name, set, onMissing)
}

// OutputQueue checks a queue that an output publishes to, and its bindings.
func (s *Setup) OutputQueue(ctx context.Context, name string) (Presence, error) {
	set := s.client.BindingSet(s.deployment, name)
	if set != nil && set.state() == replaced {
		set = nil // an output that a reload did not change still has the earlier file
	}
	return s.boundQueue(ctx, name, set, func() {})
}

// BoundQueues checks the queues that the file binds to an exchange, so that
// nothing published to it at start is unroutable because they are missing.
func (s *Setup) BoundQueues(ctx context.Context, exchange string) error {
	for _, queue := range s.client.Conf.Queues {
		if slices.ContainsFunc(queue.Bindings, func(binding config.Binding) bool { return binding.Exchange == exchange }) {
			if _, err := s.OutputQueue(ctx, queue.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// boundQueue checks a queue and then set, which may be nil.
func (s *Setup) boundQueue(ctx context.Context, name string, set *BindingSet, onMissing func()) (presence Presence, err error) {
	err = s.client.topology.locked(ctx, describeQueue(name), func() (err error) {
		presence, err = s.queue(ctx, name, onMissing)
		if err != nil || presence == Exclusive || set == nil || len(set.Bindings) == 0 {
			return err
		}
		return s.bindings(ctx, set)
	})
	return presence, err
}

func (s *Setup) queue(ctx context.Context, name string, onMissing func()) (Presence, error) {
	_, err := s.client.QueueCounts(ctx, name)
	switch {
	case err == nil, IsDenied(err):
		// Some versions let only those who may configure a queue ask about it.
		// Publishing and consuming will show whether it is there.
		return Present, nil
	case ReplyCode(err) == amqp.ResourceLocked:
		return Exclusive, nil
	case ReplyCode(err) != amqp.NotFound:
		return Present, fmt.Errorf("queue %q: %w", name, err)
	}
	onMissing()
	if _, declared := s.client.declaredQueue(name); !declared {
		return Present, Missingf("queue %q does not exist: create it, or set create = true", name)
	}
	presence, err := s.make(describeQueue(name), func() error { return s.client.DeclareQueue(ctx, name, OwnQueueArguments()) })
	s.Queues = append(s.Queues, name)
	return presence, err
}

// make notes a missing queue or exchange, and in the mode Create first declares it.
func (s *Setup) make(what string, declare func() error) (Presence, error) {
	if s.mode == Inspect {
		s.add(what)
		return ToBeCreated, nil
	}
	if err := declare(); err != nil {
		return Present, fmt.Errorf("creating %s: %w", what, err)
	}
	s.add(what)
	return Present, nil
}

// Exchange checks that an exchange exists.
func (s *Setup) Exchange(ctx context.Context, name string) (presence Presence, err error) {
	if s.mode == Inspect && s.wasMissing(name) {
		return ToBeCreated, nil
	}
	err = s.client.topology.locked(ctx, "exchange "+name, func() error {
		err := s.client.findExchange(ctx, name)
		switch {
		case err == nil, IsDenied(err): // as for a queue
			return nil
		case ReplyCode(err) != amqp.NotFound:
			return fmt.Errorf("exchange %q: %w", name, err)
		}
		i := slices.IndexFunc(s.client.Conf.Exchanges, func(e config.Exchange) bool { return e.Name == name })
		if i < 0 {
			return Missingf("exchange %q does not exist: create it, or set create = true", name)
		}
		exchange := s.client.Conf.Exchanges[i]
		exchange.Type = cmp.Or(exchange.Type, amqp.ExchangeTopic)
		s.Exchanges = append(s.Exchanges, exchange)
		presence, err = s.make(describeExchange(name, exchange.Type), func() error {
			return s.client.WithChannel(ctx, func(ch *amqp.Channel) error {
				return ch.ExchangeDeclare(name, exchange.Type, true, false, false, false, nil)
			})
		})
		return err
	})
	return presence, err
}

func (s *Setup) wasMissing(exchange string) bool {
	return slices.ContainsFunc(s.Exchanges, func(e config.Exchange) bool { return e.Name == exchange })
}

// bindings checks a queue's bindings. AMQP cannot list them, so a binding
// counts as missing if its queue or exchange was, or if the router has no record of it.
func (s *Setup) bindings(ctx context.Context, set *BindingSet) error {
	s.sets = append(s.sets, set)
	var exchanges []string
	for _, binding := range set.Bindings {
		if slices.Contains(exchanges, binding.Exchange) {
			continue
		}
		exchanges = append(exchanges, binding.Exchange)
		if _, err := s.Exchange(ctx, binding.Exchange); err != nil {
			return err
		}
	}
	unrecorded := s.record(ctx, set)
	for _, binding := range set.Bindings {
		if s.mode == Create {
			if err := set.bind(ctx, binding); err != nil {
				return err
			}
		}
		if slices.Contains(s.Queues, set.Queue) || s.wasMissing(binding.Exchange) || slices.Contains(unrecorded, binding) {
			s.Bindings = append(s.Bindings, QueueBinding{set.Queue, binding})
			s.add(describeBinding(set.Queue, binding))
		}
	}
	return nil
}

// record returns the bindings that no record had, and in the mode Create records the set. The route
// does not depend on the records. So a failure is not an error, and BindingSet.RemoveEarlier makes up for it.
func (s *Setup) record(ctx context.Context, set *BindingSet) (unrecorded []config.Binding) {
	if state := set.state(); state == recorded || state == unrecordable {
		return nil
	}
	var existing []bindingRecord
	err := set.checkAccess(ctx)
	if err == nil {
		existing, err = set.records(ctx, nil)
	}
	if ReplyCode(err) == amqp.NotFound {
		_, err = s.make(describeQueue(set.recordQueue()), func() error { return set.declareRecordQueue(ctx) })
	}
	if err == nil && s.mode == Create {
		err = set.addRecord(ctx, existing)
	}
	if s.mode == Create && IsRefusal(err) {
		set.setState(unrecordable)
	}
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(set.Bindings), func(b config.Binding) bool { return anyHas(existing, b) })
}

// CheckAccess tries the permissions that the mode Create would need for what was found.
func (s *Setup) CheckAccess(ctx context.Context) error {
	for _, name := range s.Queues {
		if err := s.client.CheckConfigure(ctx, name); err != nil {
			return Explain(err, "create queue %q: give it configure permission on that name", name)
		}
	}
	for _, exchange := range s.Exchanges {
		if err := s.client.CheckConfigure(ctx, exchange.Name); err != nil {
			return Explain(err, "create exchange %q: give it configure permission on that name", exchange.Name)
		}
	}
	for _, set := range s.sets {
		for _, b := range set.Bindings {
			if err := s.client.CheckBind(ctx, set.Queue, b); err != nil {
				return Explain(err, "make the %s: give it write permission on the queue and read permission on the exchange", describeBinding(set.Queue, b))
			}
		}
	}
	return nil
}
