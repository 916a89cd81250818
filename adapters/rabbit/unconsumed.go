package rabbit

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
	"wasmrouter/internal/wait"
)

// guardTimeout bounds the wait for an idle consumer before a session's own consumer ends.
const guardTimeout = 10 * time.Second

// autoDeleteGuard gives a queue that may be auto-delete an idle consumer whenever a session
// gives up its own. It starts none before a session has consumed: a queue that has never
// had a consumer is not deleted, but would be when the idle one ends.
type autoDeleteGuard struct {
	mu sync.Mutex
	// enabled is set while a route maintains the queue. A command that only reads it leaves nothing behind.
	enabled bool
	// needed is set once a session has consumed from a queue that may be auto-delete.
	needed    bool
	consuming map[*session]bool
	idle      idleSlot
}

// consumerStarted follows a session's consume. It reports whether a message went back to the
// head of the queue, which the session's first delivery may have overtaken.
func (g *autoDeleteGuard) consumerStarted(s *session) (requeued bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.ch.IsClosed() {
		return false
	}
	g.consuming[s], g.needed = true, s.terms.kind == maybeAutoDelete
	requeued = g.idle.takesOne()
	// The idle consumer must go, since it may be the queue's single active one.
	g.idle.clear()
	return requeued
}

// checkStalled keeps an idle consumer only while a session is stalled. The broker's
// consumer timeout, which the router may not see, would end that session's consumer without notice.
func (g *autoDeleteGuard) checkStalled(ctx context.Context, s *Source) {
	g.mu.Lock()
	defer g.mu.Unlock()
	stalled := false
	for session := range g.consuming {
		stalled = stalled || session.stalled.Load()
	}
	switch {
	case !g.needed || len(g.consuming) == 0:
	case !stalled:
		g.idle.clear()
	case g.idle.state() != idleAttached:
		// One that took a message would break an ordered route's order.
		if consumer, err := s.broker.startCreditless(ctx, s.conf.Queue, forAutoDeleteSource); err == nil {
			g.idle.set(consumer)
		}
	}
}

// consumerEnding precedes a session's cancel or close.
func (g *autoDeleteGuard) consumerEnding(ctx context.Context, s *session) {
	g.mu.Lock()
	defer g.mu.Unlock()
	wasConsuming := g.consuming[s]
	delete(g.consuming, s)
	if !wasConsuming || !g.needed || !g.enabled {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, guardTimeout)
	defer cancel()
	for g.idle.state() != idleAttached && !s.ch.IsClosed() {
		// A refusal will not pass by waiting.
		if err := g.replaceIdle(ctx, s.source); err == nil || code(err) != 0 || !wait.Sleep(ctx, sweepInterval) {
			return
		}
	}
}

func (g *autoDeleteGuard) replaceIdle(ctx context.Context, s *Source) error {
	return g.idle.replace(ctx, s.broker, s.conf.Queue, forAutoDeleteSource)
}

// check keeps the idle consumer fit while no session consumes. The queue has that many consumers in all.
func (g *autoDeleteGuard) check(ctx context.Context, s *Source, consumers int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case !g.needed || len(g.consuming) > 0:
	case g.idle.state() != idleAttached:
		g.idle.clear()
		// An ordered route has lost its lock too, and the next owner would take the consumer for a competitor.
		if !s.rules.Ordered {
			_ = g.replaceIdle(ctx, s) // the next check tries again
		}
	case g.idle.needsReplacing(), consumers > 1:
		// A new consumer waits behind the others, so none of them is kept from being the single active one.
		_ = g.replaceIdle(ctx, s) // the old one stays
	}
}

// moveTo puts the idle consumer on the connections of s.
func (g *autoDeleteGuard) moveTo(ctx context.Context, s *Source) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.idle.state() == idleAttached {
		_ = g.replaceIdle(ctx, s) // the old one stays while its connection does
	}
}

func (g *autoDeleteGuard) enable() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.enabled = true
}

func (g *autoDeleteGuard) disable() {
	g.mu.Lock()
	g.enabled = false
	g.mu.Unlock()
	g.release()
}

// release ends the idle consumer until a session has consumed again.
func (g *autoDeleteGuard) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.needed = g.needed && len(g.consuming) > 0
	g.idle.clear()
}

// consumers counts this process's consumers of the queue.
func (g *autoDeleteGuard) consumers() (sessions, idle int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// A session can fail while its consume is still under way.
	maps.DeleteFunc(g.consuming, func(s *session, _ bool) bool { return s.ch.IsClosed() })
	if g.idle.state() == idleAttached {
		idle = 1
	}
	return len(g.consuming), idle
}

// checkUnconsumed keeps the source queue from being deleted while no session consumes from it.
func (s *Source) checkUnconsumed(ctx context.Context, mayExpire bool) {
	queue, err := s.broker.peek(ctx, s.conf.Queue) // this renews a classic queue's expiry
	if code(err) == amqp.NotFound {
		s.noteMissing()
	}
	if err != nil && code(err) != amqp.AccessRefused {
		s.shared.retries.homeBound.Store(false)
		return
	}
	s.shared.guard.check(ctx, s, queue.Consumers)
	if !mayExpire || queue.Consumers > 0 {
		return
	}
	// A quorum queue's expiry starts anew when a consumer leaves. One that stayed could be
	// the single active consumer, or keep another replica from running an ordered route.
	if kind, err := s.kind(ctx, anyAge); err == nil && kind == quorumQueue {
		if consumer, err := s.broker.startCreditless(ctx, s.conf.Queue, forQuorumSource); err == nil {
			consumer.close()
		}
	}
}

// noteMissing reports the end of a source queue that was seen to exist, once.
func (s *Source) noteMissing() {
	s.shared.probed.Store(nil)
	if !s.shared.existed.Swap(false) {
		return
	}
	s.shared.guard.release()
	s.broker.report(broker.Incident{
		Route: s.rules.Name, Kind: broker.ResourceDeleted,
		Detail: fmt.Sprintf("source queue %q was deleted with its bindings and messages, unless it is a classic queue whose node is down", s.conf.Queue),
		Fix:    "make sure that the queue and its bindings are back, and have the producers send those messages again",
	})
}
