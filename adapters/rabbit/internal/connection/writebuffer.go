package connection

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

// writeBuffer takes the library's writes without blocking, and sends what has accumulated in few
// system calls. The library flushes after every publish, and its writes have no deadline.
//
// It holds copies of unconfirmed publishes only, so the routes' windows bound it.
type writeBuffer struct {
	net.Conn
	mu      sync.Mutex
	wake    *sync.Cond
	pending []*chunk
	err     error
}

func newWriteBuffer(conn net.Conn) *writeBuffer {
	w := &writeBuffer{Conn: conn}
	w.wake = sync.NewCond(&w.mu)
	return w
}

func (w *writeBuffer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return 0, w.err
	}
	for rest := p; len(rest) > 0; {
		if len(w.pending) == 0 || w.pending[len(w.pending)-1].used == len(chunk{}.data) {
			w.pending = append(w.pending, chunks.Get().(*chunk))
		}
		last := w.pending[len(w.pending)-1]
		copied := copy(last.data[last.used:], rest)
		last.used, rest = last.used+copied, rest[copied:]
	}
	w.wake.Signal()
	return len(p), nil
}

func (w *writeBuffer) Close() error {
	w.fail(net.ErrClosed)
	return w.Conn.Close()
}

func (w *writeBuffer) fail(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err, w.pending = err, nil
	w.wake.Signal()
}

// run sends what is pending until the connection closes or fails.
func (w *writeBuffer) run() {
	var batch []*chunk
	for {
		w.mu.Lock()
		for len(w.pending) == 0 && w.err == nil {
			w.wake.Wait()
		}
		batch, w.pending = w.pending, batch[:0]
		w.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for i, piece := range batch {
			if _, err := w.Conn.Write(piece.data[:piece.used]); err != nil {
				w.fail(err)
				return
			}
			piece.used, batch[i] = 0, nil
			chunks.Put(piece)
		}
	}
}
