package connection

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"sync/atomic"

	"wasmrouter/adapters/rabbit/amqpwire"
)

// readAheadSize takes many deliveries in one system call, where the library's own buffer would take 4 KiB.
const readAheadSize = 64 << 10

// frameReader is the connection as the library reads it. The library closes a
// connection at a content header that it cannot decode, so frameReader rewrites
// those. Every other frame passes unchanged.
type frameReader struct {
	net.Conn
	// frameMax is set after the handshake, before any content can arrive.
	frameMax atomic.Int64

	in *bufio.Reader
	// unchanged is how many bytes of the current frame are to be copied straight from in.
	unchanged int64
	// buffered is the rest of the current frame, if that was rewritten or is too large for in.
	buffered []byte
}

func newFrameReader(conn net.Conn) *frameReader {
	return &frameReader{Conn: conn, in: bufio.NewReaderSize(conn, readAheadSize)}
}

func (r *frameReader) Read(p []byte) (int, error) {
	if r.unchanged == 0 && r.buffered == nil {
		if err := r.nextFrame(); err != nil {
			return 0, err
		}
	}
	if r.buffered != nil {
		n := copy(p, r.buffered)
		r.buffered = r.buffered[n:]
		if len(r.buffered) == 0 {
			r.buffered = nil
		}
		return n, nil
	}
	n, err := r.in.Read(p[:min(int64(len(p)), r.unchanged)])
	r.unchanged -= int64(n)
	return n, err
}

// nextFrame sets either unchanged or buffered.
func (r *frameReader) nextFrame() error {
	prefix, err := r.in.Peek(amqpwire.FramePrefixSize)
	if err != nil {
		return err
	}
	size, isHeader := amqpwire.ParseFramePrefix(prefix)
	switch {
	case !isHeader:
		r.unchanged = size
		return nil
	case size > readAheadSize:
		return r.readLargeHeader(size)
	}
	frame, err := r.in.Peek(int(size))
	if err != nil {
		return err
	}
	r.buffered = amqpwire.RewriteHeaderFrame(frame, int(r.frameMax.Load()))
	if r.buffered == nil {
		r.unchanged = size
		return nil
	}
	_, err = r.in.Discard(len(frame))
	return err
}

// readLargeHeader allocates as the bytes arrive, and not by the size that the frame claims.
func (r *frameReader) readLargeHeader(size int64) error {
	var frame bytes.Buffer
	if _, err := io.CopyN(&frame, r.in, size); err != nil {
		return err
	}
	r.buffered = amqpwire.RewriteHeaderFrame(frame.Bytes(), int(r.frameMax.Load()))
	if r.buffered == nil {
		r.buffered = frame.Bytes()
	}
	return nil
}
