package source

import (
	"context"
	"maps"
	"sync"
	"time"

	"wasmrouter/adapters/rabbit/internal/connection"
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
	// lastConsumerDeletes is set once a session has consumed from a queue that may be auto-delete. From
	// then on, the broker may delete the queue when it has no consumer.
	lastConsumerDeletes bool
	consuming           map[*session]bool
	idle                idleSlot
}

// consumerStarted is called after a session's consume. It reports whether a message went back to the
// head of the queue, which the session's first delivery may have overtaken.
func (g *autoDeleteGuard) consumerStarted(s *session) (requeued bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.ch.IsClosed() {
		return false
	}
	g.consuming[s], g.lastConsumerDeletes = true, s.settings.kind == maybeAutoDelete
	requeued = g.idle.holdsMessage()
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
	case !g.lastConsumerDeletes || len(g.consuming) == 0:
	case !stalled:
		g.idle.clear()
	case g.idle.state() != connection.IdleAttached:
		// An idle consumer that held a message would break an ordered route's order.
		if consumer, err := s.client.StartZeroCreditConsumer(ctx, s.conf.Queue, connection.ForAutoDeleteSource); err == nil {
			g.idle.set(consumer)
		}
	}
}

// consumerEnding starts the idle consumer before a session's cancel or close.
func (g *autoDeleteGuard) consumerEnding(ctx context.Context, s *session) {
	g.mu.Lock()
	defer g.mu.Unlock()
	wasConsuming := g.consuming[s]
	delete(g.consuming, s)
	if !wasConsuming || !g.lastConsumerDeletes || !g.enabled {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, guardTimeout)
	defer cancel()
	for g.idle.state() != connection.IdleAttached && !s.ch.IsClosed() {
		// Trying again does not help after the broker has refused.
		if err := g.replaceIdle(ctx, s.source); err == nil || connection.ReplyCode(err) != 0 || !wait.Sleep(ctx, connection.PollInterval) {
			return
		}
	}
}

func (g *autoDeleteGuard) replaceIdle(ctx context.Context, s *Source) error {
	return g.idle.replace(ctx, s.client, s.conf.Queue, connection.ForAutoDeleteSource)
}

// renewIdle replaces the idle consumer where necessary, while no session consumes. consumers is the broker's count for the queue.
func (g *autoDeleteGuard) renewIdle(ctx context.Context, s *Source, consumers int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case !g.lastConsumerDeletes || len(g.consuming) > 0:
	case g.idle.state() != connection.IdleAttached:
		g.idle.clear()
		// An ordered route has lost its lock too, and the next owner would take the consumer for a competitor.
		if !s.access.isExclusive() {
			_ = g.replaceIdle(ctx, s) // the next call tries again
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
	if g.idle.state() == connection.IdleAttached {
		_ = g.replaceIdle(ctx, s) // the old one stays while its connection does
	}
}

func (g *autoDeleteGuard) setEnabled(enabled bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.enabled = enabled
}

// release ends the idle consumer until a session has consumed again.
func (g *autoDeleteGuard) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lastConsumerDeletes = g.lastConsumerDeletes && len(g.consuming) > 0
	g.idle.clear()
}

// consumers counts this process's consumers of the queue.
func (g *autoDeleteGuard) consumers() (sessions, idle int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// A session can fail while its consume is still under way.
	maps.DeleteFunc(g.consuming, func(s *session, _ bool) bool { return s.ch.IsClosed() })
	if g.idle.state() == connection.IdleAttached {
		idle = 1
	}
	return len(g.consuming), idle
}
