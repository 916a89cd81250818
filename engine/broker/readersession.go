package broker

import (
	"context"

	"wasmrouter/internal/wait"
)

// ReaderSession is a session whose deliveries come from one goroutine, the reader, that goes through a finite set of
// messages, as in a redrive or a move. No broker can end it, so it lasts until it is closed and is opened only once.
type ReaderSession struct {
	*SessionQueue
	readDone    chan struct{}
	roomChanged chan struct{}
}

// NewReaderSession returns a session with a limit of 0. The source must call Start before a route uses it.
func NewReaderSession() *ReaderSession {
	return &ReaderSession{SessionQueue: NewSessionQueue(), readDone: make(chan struct{}), roomChanged: make(chan struct{}, 1)}
}

// Start serves the session. One goroutine calls apply with the route's demand and its new settlements, whose slice apply must not keep.
func (s *ReaderSession) Start(apply func(Demand, []Settlement)) {
	s.Serve(func() error {
		for readDone := s.readDone; ; {
			select {
			case <-s.Commands():
				apply(s.TakeCommands())
			case <-readDone:
				readDone = nil
				s.Report(Exhausted{})
			case <-s.Closing():
				apply(s.TakeCommands())
				return nil
			}
		}
	})
}

// AwaitRoom makes the reader wait until hasRoom is true or ctx ends. It asks again after each RoomChanged.
func (s *ReaderSession) AwaitRoom(ctx context.Context, hasRoom func() bool) error {
	for ctx.Err() == nil {
		if hasRoom() {
			return nil
		}
		select {
		case <-s.roomChanged:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// RoomChanged wakes AwaitRoom. It does not block.
func (s *ReaderSession) RoomChanged() { wait.Signal(s.roomChanged) }

// EndReading says that the reader will deliver nothing more. It must be called once.
func (s *ReaderSession) EndReading() { close(s.readDone) }

// AwaitEndOfReading returns after EndReading.
func (s *ReaderSession) AwaitEndOfReading() { <-s.readDone }
