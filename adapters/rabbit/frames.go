package rabbit

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"sync/atomic"

	"wasmrouter/adapters/rabbit/amqpwire"
)

// readAheadSize takes many deliveries in one system call, where the client's own buffer would take 4 KiB.
const readAheadSize = 64 << 10

// frameReader is the connection as the client reads it. The client closes a
// connection at a content header that it cannot decode, so frameReader rewrites
// those. Every other frame passes unchanged.
type frameReader struct {
	net.Conn
	// frameMax is set after the handshake, before any content can arrive.
	frameMax atomic.Int64

	in *bufio.Reader
	// passing is how many bytes of the current frame are still in in.
	passing int64
	// taken is what remains of a frame that was taken out of in.
	taken []byte
}

func newFrameReader(conn net.Conn) *frameReader {
	return &frameReader{Conn: conn, in: bufio.NewReaderSize(conn, readAheadSize)}
}

func (r *frameReader) Read(p []byte) (int, error) {
	if r.passing == 0 && r.taken == nil {
		if err := r.nextFrame(); err != nil {
			return 0, err
		}
	}
	if r.taken != nil {
		n := copy(p, r.taken)
		if r.taken = r.taken[n:]; len(r.taken) == 0 {
			r.taken = nil
		}
		return n, nil
	}
	n, err := r.in.Read(p[:min(int64(len(p)), r.passing)])
	r.passing -= int64(n)
	return n, err
}

// nextFrame sets either passing or taken.
func (r *frameReader) nextFrame() error {
	prefix, err := r.in.Peek(amqpwire.FramePrefixSize)
	if err != nil {
		return err
	}
	size, isHeader := amqpwire.ParseFramePrefix(prefix)
	switch {
	case !isHeader:
		r.passing = size
		return nil
	case size > readAheadSize:
		return r.takeLargeHeader(size)
	}
	frame, err := r.in.Peek(int(size))
	if err != nil {
		return err
	}
	if r.taken = amqpwire.RewriteHeaderFrame(frame, int(r.frameMax.Load())); r.taken == nil {
		r.passing = size
		return nil
	}
	_, err = r.in.Discard(len(frame))
	return err
}

// takeLargeHeader allocates as the bytes arrive, and not by the size that the frame claims.
func (r *frameReader) takeLargeHeader(size int64) error {
	var frame bytes.Buffer
	if _, err := io.CopyN(&frame, r.in, size); err != nil {
		return err
	}
	if r.taken = amqpwire.RewriteHeaderFrame(frame.Bytes(), int(r.frameMax.Load())); r.taken == nil {
		r.taken = frame.Bytes()
	}
	return nil
}
