package redial

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
)

// Socket is a TCP connection that closes at its first error. Both clients can
// otherwise be left with a writer stuck on a peer that their reader has given up on.
type Socket struct {
	net.Conn
	broken atomic.Bool
}

// Dial connects to a host and port.
func Dial(ctx context.Context, address string) (*Socket, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &Socket{Conn: conn}, nil
}

func (s *Socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	return n, s.check(err)
}

func (s *Socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	return n, s.check(err)
}

func (s *Socket) check(err error) error {
	if err != nil && !errors.Is(err, net.ErrClosed) {
		s.Break()
	}
	return err
}

// Break closes the socket, which ends every read and write on it.
func (s *Socket) Break() {
	s.broken.Store(true)
	_ = s.Close()
}

// Broken reports whether a read or write has failed, or Break was called. A
// client that closes the socket by itself does not break it.
func (s *Socket) Broken() bool { return s.broken.Load() }
