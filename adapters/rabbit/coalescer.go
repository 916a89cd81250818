package rabbit

import (
	"net"
	"sync"
)

// chunk is a piece of what waits to be sent. One buffer that grew to fit would be
// copied again and again under large messages, and then be garbage.
type chunk struct {
	data [64 << 10]byte
	used int
}

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// coalescer takes the client's writes without blocking, and sends whatever has
// gathered in few system calls. The client flushes after every publish, and its
// writes have no deadline; this makes the first cheap and the second harmless.
//
// It holds copies of unconfirmed publishes only, so the routes' windows bound it.
type coalescer struct {
	net.Conn
	mu      sync.Mutex
	wake    *sync.Cond
	pending []*chunk
	err     error
}

func newCoalescer(conn net.Conn) *coalescer {
	c := &coalescer{Conn: conn}
	c.wake = sync.NewCond(&c.mu)
	return c
}

func (c *coalescer) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return 0, c.err
	}
	for rest := p; len(rest) > 0; {
		if n := len(c.pending); n == 0 || c.pending[n-1].used == len(chunk{}.data) {
			c.pending = append(c.pending, chunks.Get().(*chunk))
		}
		last := c.pending[len(c.pending)-1]
		copied := copy(last.data[last.used:], rest)
		last.used, rest = last.used+copied, rest[copied:]
	}
	c.wake.Signal()
	return len(p), nil
}

func (c *coalescer) Close() error {
	c.fail(net.ErrClosed)
	return c.Conn.Close()
}

func (c *coalescer) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err, c.pending = err, nil
	c.wake.Signal()
}

// flush runs until the connection closes or fails.
func (c *coalescer) flush() {
	var batch []*chunk
	for {
		c.mu.Lock()
		for len(c.pending) == 0 && c.err == nil {
			c.wake.Wait()
		}
		batch, c.pending = c.pending, batch[:0]
		c.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for i, piece := range batch {
			if _, err := c.Conn.Write(piece.data[:piece.used]); err != nil {
				c.fail(err)
				return
			}
			piece.used, batch[i] = 0, nil
			chunks.Put(piece)
		}
	}
}
