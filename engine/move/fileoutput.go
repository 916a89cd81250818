package move

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/export"
	"wasmrouter/engine/message"
	"wasmrouter/internal/display"
	"wasmrouter/internal/mailbox"
)

// privateFile is the mode of a new file, which holds bodies.
const privateFile = 0o600

// fileOutput is the broker.Output that appends to a JSON Lines file. It confirms a message once the file is synced.
type fileOutput struct {
	path string
	warn func(string)
	// file and lock are nil until Prepare. size is where the last whole line ends.
	file *os.File
	lock *flock.Flock
	size int64

	mu sync.Mutex
	// deaths has where and why each dead letter failed, until its line is synced. A job does not carry that.
	deaths map[message.Identity]*message.Death
}

// noteDeath makes a dead letter's death part of its line. It does nothing if the destination is no file.
func (f *fileOutput) noteDeath(d *broker.Delivery) {
	if f.path == "" || d.Death == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.deaths[d.Identity] = d.Death
}

func (f *fileOutput) lineForJob(job *broker.Job) export.Line {
	line := lineFor(job.Message)
	f.mu.Lock()
	defer f.mu.Unlock()
	line.Death = f.deaths[job.Identity]
	return line
}

func (f *fileOutput) forgetDeaths(synced []broker.Result) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, result := range synced {
		delete(f.deaths, result.Job.Identity)
	}
}

func newFileOutput(path string, warn func(string)) *fileOutput {
	return &fileOutput{path: path, warn: warn, deaths: map[message.Identity]*message.Death{}}
}

func (f *fileOutput) Inspect(context.Context) (broker.Capabilities, error) {
	_, err := statRegular(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(filepath.Dir(f.path))
	}
	return broker.Capabilities{Level: config.Stored}, err
}

// CheckAccess does nothing, since only opening the file would show that it can be written.
func (*fileOutput) CheckAccess(context.Context) error { return nil }

// Prepare opens the file, and keeps other moves out of it.
func (f *fileOutput) Prepare(context.Context) (err error) {
	if f.file != nil {
		return nil
	}
	f.file, err = os.OpenFile(f.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, privateFile)
	if err != nil {
		return err
	}
	f.lock = flock.New(f.path)
	if locked, err := f.lock.TryLock(); err != nil || !locked {
		return errors.Join(fmt.Errorf("%s cannot be locked: another move may be writing to it", f.path), err)
	}
	if err := f.endLastLine(); err != nil {
		return err
	}
	f.size, err = f.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(f.path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// endLastLine makes the file end with a whole line. Part of a line, as a kill leaves it, goes to a file of its own.
func (f *fileOutput) endLastLine() error {
	start, tail, err := afterLastNewline(f.file)
	if err != nil || len(tail) == 0 {
		return err
	}
	// A lone brace ends an object that jq has spread over lines.
	if len(bytes.TrimSpace(tail)) == 0 || json.Valid(tail) || string(tail) == "}" {
		_, err := f.file.WriteString("\n")
		return err
	}
	if err := json.NewDecoder(bytes.NewReader(tail)).Decode(new(json.RawMessage)); tail[0] != '{' || !errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s does not end with a line of JSON in UTF-8, so nothing is added to it: name another file", f.path)
	}
	cut, err := os.OpenFile(f.path+".cut", os.O_WRONLY|os.O_CREATE|os.O_APPEND, privateFile)
	if err != nil {
		return err
	}
	_, err = cut.Write(append(tail, '\n'))
	if err := errors.Join(err, cut.Sync(), cut.Close()); err != nil {
		return err
	}
	f.warn(fmt.Sprintf("the last line of %s was cut short, and is moved to %s; if a move wrote it, that move's source still has the message", f.path, cut.Name()))
	return f.file.Truncate(start)
}

// afterLastNewline returns what follows the last line end of a file, and where that starts.
func afterLastNewline(file *os.File) (start int64, tail []byte, err error) {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, nil, err
	}
	block := make([]byte, 64<<10)
	for start = size; start > 0; {
		part := block[:min(start, int64(len(block)))]
		start -= int64(len(part))
		if _, err := file.ReadAt(part, start); err != nil {
			return 0, nil, err
		}
		if i := bytes.LastIndexByte(part, '\n'); i >= 0 {
			start += int64(i) + 1
			break
		}
	}
	tail, err = io.ReadAll(io.NewSectionReader(file, start, size-start))
	return start, tail, err
}

// Publish syncs once for all the jobs that are waiting.
func (f *fileOutput) Publish(ctx context.Context, jobs *mailbox.Box[*broker.Job], to broker.Reporter) {
	var lines bytes.Buffer
	encoder := display.JSONLines(&lines)
	for {
		select {
		case <-ctx.Done():
			return
		case <-jobs.Ready():
		}
		lines.Reset()
		var written, refused []broker.Result
		for _, job := range jobs.Take() {
			if err := encoder.Encode(f.lineForJob(job)); err != nil {
				refused = append(refused, broker.Result{Job: job, Evidence: broker.Unsent(broker.Invalid, err.Error())})
			} else {
				written = append(written, broker.Result{Job: job})
			}
		}
		e := broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent, Level: config.Stored}
		if err := f.appendSynced(lines.Bytes()); err != nil {
			e = broker.Declined(broker.Nacked, err.Error())
		} else {
			f.forgetDeaths(written)
		}
		for i := range written {
			written[i].Evidence = e
		}
		to.Results(append(written, refused...))
	}
}

// lineFor leaves out the route and the hops. They count only beside a Router-Mark header, which a line does not hold.
func lineFor(m *message.Message) export.Line {
	unmarked := *m
	unmarked.Route, unmarked.Hops = "", 0
	return export.NewLine(&unmarked)
}

// appendSynced adds all the lines, or none. A full disk would otherwise leave part of one.
func (f *fileOutput) appendSynced(lines []byte) error {
	if len(lines) == 0 {
		return nil
	}
	open, err := f.file.Stat()
	if err != nil {
		return err
	}
	if open.Size() != f.size {
		return fmt.Errorf("%s was changed by something else", f.path)
	}
	_, err = f.file.Write(lines)
	if err == nil {
		err = f.file.Sync()
	}
	if named, statErr := os.Stat(f.path); err == nil && (statErr != nil || !os.SameFile(open, named)) {
		err = fmt.Errorf("%s was deleted or replaced", f.path)
	}
	if err != nil {
		return errors.Join(err, f.file.Truncate(f.size))
	}
	f.size += int64(len(lines))
	return nil
}

// save writes messages to the file without a route.
func (f *fileOutput) save(deliveries []*broker.Delivery) error {
	var lines bytes.Buffer
	encoder := display.JSONLines(&lines)
	var errs []error
	for _, d := range deliveries {
		errs = append(errs, encoder.Encode(lineFor(d.Message)))
	}
	if err := f.Prepare(context.Background()); err != nil {
		return err
	}
	return errors.Join(append(errs, f.appendSynced(lines.Bytes()))...)
}

// close has nothing to report, since all that was confirmed is synced.
func (f *fileOutput) close() {
	if f.file != nil {
		_ = f.file.Close()
		_ = f.lock.Close()
	}
}
