package source

import (
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/config"
	"wasmrouter/internal/wait"
)

const (
	// earlyReads is how often the records are read in quick succession, since one that another replica is reading does not show.
	earlyReads = 3
	// recordInterval is how often they are read after that, while no earlier set waits to be removed.
	recordInterval = time.Minute
)

// bindingMaintainer is the state of one call of maintainBindings.
type bindingMaintainer struct {
	set *connection.BindingSet
	// claim is nil while the set is not claimed.
	claim    connection.IdleConsumer
	reads    int
	nextStep time.Time
}

// maintainBindings claims the bindings that the file gives the source queue, and removes those of earlier files, until ctx ends.
func (s *Source) maintainBindings(ctx context.Context) {
	m := bindingMaintainer{set: s.client.BindingSet(s.rules.Deployment, s.conf.Queue)}
	if m.set == nil {
		return
	}
	defer m.release()
	for !m.set.IsUnrecordable() && ctx.Err() == nil {
		if !s.prepared.Load() { // a route that cannot start changes no binding
			wait.Sleep(ctx, connection.PollInterval)
			continue
		}
		if m.claim != nil && m.claim.State() != connection.IdleAttached {
			m.release()
			m.nextStep = time.Time{}
		}
		if time.Now().After(m.nextStep) {
			s.bindingSlots.do(ctx, func() { m.nextStep = time.Now().Add(m.step(ctx)) })
		}
		wait.SleepUntilTick(ctx, maintainInterval)
	}
}

// step returns how long to wait for the next.
func (m *bindingMaintainer) step(ctx context.Context) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, connection.CallTimeout)
	defer cancel()
	var err error
	if m.claim == nil && len(m.set.Bindings) > 0 {
		m.claim, err = m.set.Claim(ctx)
	}
	waiting := false
	if err == nil {
		waiting, err = m.set.RemoveEarlier(ctx)
		m.reads++
	}
	code := connection.ReplyCode(err)
	switch {
	case len(m.set.Bindings) == 0 && (code == amqp.NotFound || connection.IsDenied(err)):
		return never // the queue has had no keys, and the broker logs each such request as an error
	case connection.IsRefusal(err) && code != amqp.NotFound:
		return recordInterval
	case err != nil, waiting, m.reads < earlyReads:
		return 0
	default:
		return recordInterval
	}
}

// never is longer than a process runs.
const never = 100 * 365 * 24 * time.Hour

func (m *bindingMaintainer) release() {
	if m.claim != nil {
		m.claim.Close()
		m.claim = nil
	}
}

// otherBindings describes the bindings that the file does not have and the router will not remove, on a queue that the file binds.
func (s *Source) otherBindings(ctx context.Context) (facts []string) {
	set := s.client.BindingSet(s.rules.Deployment, s.conf.Queue)
	if set == nil || len(set.Bindings) == 0 {
		return nil
	}
	listed, _ := s.api.QueueBindings(ctx, s.conf.Queue) // without the answer there are none to see
	for _, b := range listed {
		_, owned := b.Arguments[connection.OwnerArgument]
		inFile := slices.Contains(set.Bindings, config.Binding{Exchange: b.Exchange, RoutingKey: b.Key})
		if !owned && !inFile && b.Exchange != "" && b.Exchange != s.returnExchange() {
			facts = append(facts, fmt.Sprintf(
				"it is also bound to exchange %q by key %q, which is not in the file; the router cannot show that it made that binding, and leaves it", b.Exchange, b.Key))
		}
	}
	return facts
}
