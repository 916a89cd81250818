// Package content turns the bytes of a body into text and back. It follows a
// declared content encoding and a byte-order mark, and guesses neither.
//
// It imports nothing else of the router.
package content

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

const (
	// MaxSize is the most bytes that a body may have once it is decompressed.
	MaxSize = 64 << 20
	// scratchSize is the size up to which a body is decompressed in one pass.
	scratchSize = 1 << 20
)

var errTooLarge = fmt.Errorf("it needs more than the limit of %d MiB", MaxSize>>20)

// format is one kind of compression, with the readers and writers that are not in use.
type format struct {
	name string
	// open returns a reader of source. It uses idle again unless that is nil.
	open             func(idle io.Reader, source io.Reader) (io.Reader, error)
	newWriter        func() (writer, error)
	readers, writers sync.Pool
}

type writer interface {
	io.WriteCloser
	Reset(io.Writer)
}

var formats = []*format{
	{name: "gzip", open: openGzip, newWriter: func() (writer, error) { return gzip.NewWriter(nil), nil }},
	{name: "x-gzip", open: openGzip, newWriter: func() (writer, error) { return gzip.NewWriter(nil), nil }},
	// As in HTTP, deflate means the zlib format.
	{name: "deflate", open: openZlib, newWriter: func() (writer, error) { return zlib.NewWriter(nil), nil }},
	{name: "zstd", open: openZstd, newWriter: func() (writer, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(scratchSize), zstd.WithZeroFrames(true))
	}},
}

func openGzip(idle, source io.Reader) (io.Reader, error) {
	if r, ok := idle.(*gzip.Reader); ok {
		return r, r.Reset(source)
	}
	return gzip.NewReader(source)
}

func openZlib(idle, source io.Reader) (io.Reader, error) {
	if r, ok := idle.(zlib.Resetter); ok {
		return idle, r.Reset(source, nil)
	}
	return zlib.NewReader(source)
}

func openZstd(idle, source io.Reader) (io.Reader, error) {
	if r, ok := idle.(*zstd.Decoder); ok {
		return r, r.Reset(source)
	}
	// With a concurrency of 1 it starts no goroutine, and so needs no Close.
	return zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxSize))
}

// formatOf returns nil for an encoding that is no compression.
func formatOf(encoding string) *format {
	// Spring AMQP adds the character set, as in "gzip:UTF-8" or "gzip, UTF-8".
	if end := strings.IndexAny(encoding, ":,"); end >= 0 {
		encoding = encoding[:end]
	}
	encoding = strings.TrimSpace(encoding)
	for _, f := range formats {
		if strings.EqualFold(encoding, f.name) {
			return f
		}
	}
	return nil
}

// IsCompressed reports whether a content encoding is a known compression.
func IsCompressed(encoding string) bool { return formatOf(encoding) != nil }

var scratches = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Decompress returns body itself if it is empty, or if the encoding is no compression.
func Decompress(encoding string, body []byte) ([]byte, error) {
	f := formatOf(encoding)
	if f == nil || len(body) == 0 {
		return body, nil
	}
	plain, err := f.decompress(body)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		err = errTooLarge
	}
	if err != nil {
		return nil, fmt.Errorf("the body cannot be decompressed as %s: %w", f.name, err)
	}
	return plain, nil
}

// decompress measures a large body before it keeps any of it, so one that is too large takes no memory.
func (f *format) decompress(body []byte) ([]byte, error) {
	idle, _ := f.readers.Get().(io.Reader)
	r, err := f.open(idle, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	defer f.readers.Put(r)
	scratch := scratches.Get().(*bytes.Buffer)
	defer scratches.Put(scratch)
	scratch.Reset()
	if _, err := scratch.ReadFrom(io.LimitReader(r, scratchSize)); err != nil {
		return nil, err
	}
	if scratch.Len() < scratchSize {
		return bytes.Clone(scratch.Bytes()), nil
	}
	rest, err := io.Copy(io.Discard, io.LimitReader(r, MaxSize-scratchSize+1))
	if err != nil {
		return nil, err
	}
	if scratchSize+rest > MaxSize {
		return nil, errTooLarge
	}
	if _, err := f.open(r, bytes.NewReader(body)); err != nil {
		return nil, err
	}
	plain := make([]byte, scratchSize+rest)
	_, err = io.ReadFull(r, plain)
	return plain, err
}

// Compress returns plain itself if the encoding is no compression.
func Compress(encoding string, plain []byte) ([]byte, error) {
	f := formatOf(encoding)
	if f == nil {
		return plain, nil
	}
	if len(plain) > MaxSize {
		return nil, fmt.Errorf("the body cannot be compressed as %s: %w", f.name, errTooLarge)
	}
	w, err := f.writer()
	if err != nil {
		return nil, err
	}
	defer f.writers.Put(w)
	var compressed bytes.Buffer
	w.Reset(&compressed)
	if _, err := w.Write(plain); err != nil {
		return nil, err
	}
	err = w.Close()
	return compressed.Bytes(), err
}

func (f *format) writer() (writer, error) {
	if idle, ok := f.writers.Get().(writer); ok {
		return idle, nil
	}
	return f.newWriter()
}
