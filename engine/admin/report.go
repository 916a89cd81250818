package admin

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"wasmrouter/engine/operation"
	"wasmrouter/internal/display"
)

// reportLine is one line of a report.
type reportLine struct {
	Op string    `json:"op"`
	At time.Time `json:"at"`
	operation.Result
}

// reportStart is how every reportLine begins.
const reportStart = `{"op":"`

// report takes the results of an operation, and writes them to a file if it has one.
type report struct {
	op string
	// path is absolute. It is empty, and file is nil, if there is no file.
	path string
	file *os.File
	// isRegular is false for a pipe or a terminal, which cannot be synced.
	isRegular bool

	mu           sync.Mutex
	firstFailure *operation.Result
	// err is the first write that failed. Nothing is written after it.
	err error
}

// openReport opens the report that the request names, or in a resume that names none, the one that the operation has.
func (p *PlannedOperation) openReport() (*report, error) {
	path := p.options.Report
	if path == "" && len(p.Reports) > 0 {
		path = p.Reports[len(p.Reports)-1]
		if !isReport(path) {
			return nil, Usagef("operation %s keeps a report, and %s is not that report here: add --report FILE", p.ID, path)
		}
	}
	r, err := openReport(path)
	if err == nil {
		r.op = p.ID
	}
	return r, err
}

// isReport is for a path from the journal, which may mean any file on this machine.
func isReport(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	start, err := readAt(path, 0, len(reportStart))
	return info.Size() == 0 || err == nil && string(start) == reportStart
}

func readAt(path string, offset int64, size int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, size)
	n, err := file.ReadAt(data, offset)
	return data[:n], err
}

// openReport returns a report with no file for an empty path.
func openReport(path string) (*report, error) {
	r := &report{}
	if path == "" {
		return r, nil
	}
	if err := r.open(path); err != nil {
		r.close()
		return nil, Usagef("--report cannot be written, so nothing was done: %w", err)
	}
	return r, nil
}

func (r *report) open(path string) (err error) {
	r.path, err = filepath.Abs(path)
	if err != nil {
		return err
	}
	r.file, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	r.isRegular = info.Mode().IsRegular()
	var lineEnd []byte
	if r.isRegular && info.Size() > 0 {
		last, err := readAt(path, info.Size()-1, 1)
		if err != nil {
			return err
		}
		if last[0] != '\n' {
			lineEnd = []byte("\n") // a kill has cut the last line short
		}
	}
	return r.write(lineEnd)
}

func (r *report) write(data []byte) error {
	_, err := r.file.Write(data)
	if err == nil && r.isRegular {
		err = r.file.Sync()
	}
	return err
}

// add returns once the results are on disk.
func (r *report) add(results []operation.Result) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := 0; i < len(results) && r.firstFailure == nil; i++ {
		if results[i].Outcome == operation.Parked {
			r.firstFailure = new(results[i])
		}
	}
	if r.file == nil || r.err != nil {
		return r.err
	}
	var data bytes.Buffer
	lines, now := display.JSONLines(&data), time.Now().UTC()
	for i := range results {
		if err := lines.Encode(reportLine{r.op, now, results[i]}); err != nil {
			return err
		}
	}
	if err := r.write(data.Bytes()); err != nil {
		r.err = fmt.Errorf("the report cannot be written: %w", err)
	}
	return r.err
}

func (r *report) addSkipped(cause error) {
	_ = r.add([]operation.Result{{Outcome: operation.Skipped, Detail: cause.Error()}}) // r.err keeps the error
}

func (r *report) close() {
	if r.file != nil {
		_ = r.file.Close() // every write was synced
	}
}
