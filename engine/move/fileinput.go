package move

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/export"
	"wasmrouter/engine/message"
)

// fileInput is the broker.Backlog of a JSON Lines file, which it does not change.
type fileInput struct {
	path string
	// These are set by Open.
	file *os.File
	next func() (export.Object, error, bool)
	stop func()
	// absolutePath and contentSum tell this file from others.
	absolutePath string
	contentSum   []byte
}

// Open reads the file once to count it, and so also finds a file that is of another kind.
func (f *fileInput) Open(ctx context.Context, _ bool) (info broker.BacklogInfo, err error) {
	stat, err := statRegular(f.path)
	if err != nil {
		return info, err
	}
	f.absolutePath, err = filepath.Abs(f.path)
	if err != nil {
		return info, err
	}
	f.file, err = os.Open(f.path)
	if err != nil {
		return info, err
	}
	content := sha256.New()
	for _, err := range export.Objects(io.TeeReader(io.NewSectionReader(f.file, 0, stat.Size()), content)) {
		if isLineError(err) || err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return info, errors.Join(fmt.Errorf("%s: %w", f.path, err), f.file.Close())
		}
		info.Messages++
	}
	f.contentSum = content.Sum(nil)
	f.next, f.stop = iter.Pull2(export.Objects(io.NewSectionReader(f.file, 0, stat.Size())))
	return info, nil
}

// statRegular refuses a directory, and a pipe, which can be neither read twice nor synced.
func statRegular(path string) (os.FileInfo, error) {
	stat, err := os.Stat(path)
	if err == nil && !stat.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return stat, err
}

func isLineError(err error) bool {
	_, ok := errors.AsType[*export.LineError](err)
	return ok
}

func (f *fileInput) Fetch(_ context.Context, most int) (batch []*broker.Delivery, _ error) {
	for bytes := 0; len(batch) < most && bytes < broker.WindowBytes/2; {
		object, err, more := f.next()
		if !more {
			return batch, io.EOF
		}
		if err != nil && !isLineError(err) {
			return batch, fmt.Errorf("%s: %w", f.path, err)
		}
		d := &broker.Delivery{Tag: uint64(object.Line), Sequence: uint64(object.Line), Redriven: true}
		if err == nil {
			err = f.readObject(object, d)
		}
		if bad, ok := errors.AsType[*export.LineError](err); ok {
			err = bad.Err // the outcome has the line's number
		}
		if err != nil {
			d.Message, d.Failure = &message.Message{}, message.NewFailure(message.Malformed, err.Error())
		}
		batch, bytes = append(batch, d), bytes+len(object.JSON)
	}
	return batch, nil
}

// readObject takes the identity from the file's path and the line's number and text, so that a stream stores a line once if
// its file is moved again. A line without an id may be a new message in a rewritten file, so the whole file is part of its identity.
func (f *fileInput) readObject(object export.Object, into *broker.Delivery) (err error) {
	var line export.Line
	if err := object.Decode(&line); err != nil {
		return err
	}
	if line.Death != nil && line.Death.Gone {
		return errors.New("it is the record of a dead letter whose body was gone")
	}
	into.Message, err = line.Whole()
	if err != nil {
		return err
	}
	text := fmt.Appendf(object.JSON, " %d %q", object.Line, f.absolutePath)
	if into.Message.ID == "" {
		text = append(text, f.contentSum...)
	}
	sum := sha256.Sum256(text)
	into.Identity, into.Death = message.Identity(sum[:]), line.Death
	if into.Message.ID == "" {
		into.Message.ID = hex.EncodeToString(into.Identity[:])
	}
	return nil
}

func (*fileInput) Settle(context.Context, []uint64, []uint64) error { return nil }

func (f *fileInput) Close(context.Context) error {
	f.stop()
	return f.file.Close()
}
