package source

import (
	"context"
	"time"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/internal/wait"
)

// closeChannel sends the last settlements and closes the channel, which requeues the other deliveries.
func (s *session) closeChannel(ctx context.Context) {
	if s.cancelNow != nil {
		s.cancelNow()
	}
	// Starting an idle consumer can outlast ctx, and a late stop is better than a deleted queue. Each step below has its own deadline.
	ctx = context.WithoutCancel(ctx)
	s.beforeConsumerEnds(ctx)
	if s.lease.Shared {
		// Other routes use the connection, so it is broken only if it is stuck, and not when ctx ends.
		defer time.AfterFunc(connection.CallTimeout, s.conn.Break).Stop()
		_ = s.sendLastAcks(ctx) // what is not acked is requeued
		s.closeSharedChannel(ctx)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, connection.CloseTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, s.conn.Break)()
	if s.call != nil {
		<-s.call                  // the library would take its answer for that of the close
		s.beforeConsumerEnds(ctx) // the call may have been a consume
	}
	if s.sendLastAcks(ctx) == nil {
		_ = s.ch.Close() // failing that, the connection's end does the same
	}
}

func (s *session) sendLastAcks(ctx context.Context) error {
	if err := s.applyCommands(); err != nil {
		return err
	}
	if s.deferred != nil {
		s.deferred.beginClose(ctx) // so that the two channels wait for their acks at the same time
		defer s.deferred.close(ctx)
	}
	if err := s.flow.beforeLastAcks(); err != nil {
		return err
	}
	if err := s.sendAcks(s.ch); err != nil {
		return err
	}
	wait.Sleep(ctx, s.graceLeft())
	return nil
}

// closeSharedChannel closes the channel, once, if its connection is shared. If the wait ends first, the closing goes on in the background.
func (s *session) closeSharedChannel(ctx context.Context) {
	if !s.lease.Shared || s.closeStarted {
		return
	}
	s.closeStarted = true
	ctx, cancel := context.WithTimeout(ctx, connection.CloseTimeout)
	defer cancel()
	pending := s.call
	_ = s.conn.Call(ctx, func() error { // an error means that it is closed, or will be
		if pending != nil {
			<-pending // as in closeChannel
			s.beforeConsumerEnds(context.Background())
		}
		return s.ch.Close()
	})
}
