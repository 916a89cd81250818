package rabbit

import (
	"net"
	"sync"
)

// keptBuffer is the largest buffer that a coalescer keeps between writes.
const keptBuffer = 1 << 20

// coalescer takes the client's writes without blocking, and sends whatever has
// gathered in one system call. The client flushes after every publish, and its
// writes have no deadline; this makes the first cheap and the second harmless.
//
// It holds copies of unconfirmed publishes only, so the routes' windows bound it.
type coalescer struct {
	net.Conn
	mu      sync.Mutex
	wake    *sync.Cond
	pending []byte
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
	c.pending = append(c.pending, p...)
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
	var batch []byte
	for {
		if cap(batch) > keptBuffer {
			batch = nil
		}
		c.mu.Lock()
		for len(c.pending) == 0 && c.err == nil {
			c.wake.Wait()
		}
		batch, c.pending = c.pending, batch[:0]
		c.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		if _, err := c.Conn.Write(batch); err != nil {
			c.fail(err)
			return
		}
	}
}
