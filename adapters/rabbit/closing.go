package rabbit

import (
	"context"
	"time"

	"wasmrouter/internal/wait"
)

const (
	// closeTimeout is how long a session waits for its channel to close.
	closeTimeout = 3 * time.Second
	// linger is how long a channel stays open after an ack, and floodLinger after a
	// flood of them. While a quorum queue has 32 of a channel's commands to write, the channel
	// keeps further acks back, and drops them if it is closed. AMQP cannot ask whether it has any.
	linger      = 500 * time.Millisecond
	floodLinger = 2 * time.Second
	flood       = 16
)

// giveBack sends the last settlements and closes the channel, which requeues the rest.
func (s *session) giveBack(ctx context.Context) {
	if s.hurry != nil {
		s.hurry()
	}
	s.guardQueue(ctx)
	if s.shared {
		// One route's haste must not end the others' connection.
		defer time.AfterFunc(callTimeout, s.conn.socket.Break).Stop()
		_ = s.settleLast(ctx) // what is not acked is requeued
		s.leave(ctx)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, s.conn.socket.Break)()
	if s.call != nil {
		<-s.call          // the client would take its answer for that of the close
		s.guardQueue(ctx) // the call may have been a consume
	}
	if s.settleLast(ctx) == nil {
		_ = s.ch.Close() // failing that, the connection's end does the same
	}
}

func (s *session) settleLast(ctx context.Context) error {
	if err := s.obey(); err != nil {
		return err
	}
	if err := s.flush(s.ch); err != nil {
		return err
	}
	wait.Sleep(ctx, max(linger-time.Since(s.settledAt), floodLinger-time.Since(s.floodedAt)))
	return nil
}

// leave closes the channel on a shared connection. The closing goes on after the wait ends.
func (s *session) leave(ctx context.Context) {
	if !s.shared || s.left {
		return
	}
	s.left = true
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	pending := s.call
	_ = s.conn.call(ctx, func() error { // an error means that it is closed, or will be
		if pending != nil {
			<-pending // as in giveBack
			s.guardQueue(context.Background())
		}
		return s.ch.Close()
	})
}
