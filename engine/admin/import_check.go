package admin

import (
	"bufio"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"wasmrouter/engine/config"
	"wasmrouter/engine/export"
	"wasmrouter/engine/message"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
	"wasmrouter/internal/display"
)

// maxNamedBadLines is how many bad lines an error names. The others are counted.
const maxNamedBadLines = 20

// CheckedImport is an export in which every line is good. It is kept in temporary files until Close, so its size does not matter.
type CheckedImport struct {
	// Records counts its records.
	Records int
	// keys has a parking.ImportKey for each importedLine in lines.
	keys, lines *spool
}

type importedLine struct {
	Line   int
	Record store.Encoded
}

// CheckImport reads a whole export, and needs no broker. If any line is bad, it returns a UsageError that names it.
func CheckImport(ctx context.Context, file io.Reader) (*CheckedImport, error) {
	keys, keysErr := newSpool()
	lines, linesErr := newSpool()
	checked := &CheckedImport{keys: keys, lines: lines}
	err := errors.Join(keysErr, linesErr)
	if err == nil {
		err = checked.read(ctx, file)
	}
	if err != nil {
		checked.Close()
		return nil, fmt.Errorf("%w\nnothing was imported", err)
	}
	return checked, nil
}

// Close removes the temporary files.
func (c *CheckedImport) Close() {
	c.keys.close()
	c.lines.close()
}

func (c *CheckedImport) read(ctx context.Context, file io.Reader) error {
	var named []error
	bad := 0
	for object, err := range export.Objects(file) {
		var record parking.Importable
		if err == nil {
			record, err = readImportable(object)
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			bad++
			named = append(named, err)[:min(bad, maxNamedBadLines)]
		case bad == 0:
			c.Records++
			if err := errors.Join(c.keys.add(record.Key), c.lines.add(importedLine{object.Line, record.Encoded})); err != nil {
				return err
			}
		}
	}
	if bad > len(named) {
		named = append(named, fmt.Errorf("and %s", display.Plural(bad-len(named), "more bad line")))
	}
	if bad > 0 {
		return UsageError{errors.Join(named...)}
	}
	return nil
}

func readImportable(object export.Object) (parking.Importable, error) {
	var line struct {
		ExportedRecord
		// Entry is in some exports, and means nothing outside the store that they came from.
		Entry json.RawMessage
	}
	err := object.DecodeStrictly(&line)
	if line.Version > store.FormatVersion {
		err = &export.LineError{Line: object.Line, Err: &store.NewerError{What: "it", Version: line.Version}}
	}
	if err != nil {
		return parking.Importable{}, err
	}
	importable, err := line.importable()
	if err != nil {
		return parking.Importable{}, &export.LineError{Line: object.Line, Err: err}
	}
	return importable, nil
}

func (e *ExportedRecord) importable() (parking.Importable, error) {
	line := export.Line{Message: e.Message, Body: e.Body}
	whole, err := line.Whole()
	if err != nil {
		return parking.Importable{}, err
	}
	record := &parking.Record{Summary: e.Summary, Details: e.Details}
	record.Message = whole
	if err := checkImportedSummary(&e.Summary); err != nil {
		return parking.Importable{}, err
	}
	if err := e.checkRepeatedFields(&record.Rebuilt().Summary); err != nil {
		return parking.Importable{}, err
	}
	return record.Importable()
}

// checkImportedSummary guards the record's subject in the store, of which the route and the reason are words.
func checkImportedSummary(s *parking.Summary) error {
	if s.Route == "" || s.Reason == "" || s.ParkedAt.IsZero() {
		return errors.New(`it needs "route", "reason" and "parked_at", as parked export writes them: to send other messages, use router move`)
	}
	if err := config.CheckRouteName(s.Route); err != nil {
		return fmt.Errorf("the route %.80q %w", s.Route, err)
	}
	if !slices.Contains(message.ReasonNames(), string(s.Reason)) {
		return fmt.Errorf("%.80q is not a reason: use one of %s", s.Reason, strings.Join(message.ReasonNames(), ", "))
	}
	if s.Attempts < 0 {
		return errors.New(`"attempts" cannot be negative`)
	}
	return nil
}

// checkRepeatedFields refuses an edit of the summary that the message does not have, since only the message is sent.
func (e *ExportedRecord) checkRepeatedFields(fromMessage *parking.Summary) error {
	const advice = `%q only repeats %q, and differs from it: make the edit in %[2]q, and delete %[1]q`
	switch {
	case e.SummaryChecksum == summaryChecksum(&e.Summary):
	case e.Subject != "" && e.Subject != fromMessage.Subject:
		return fmt.Errorf(advice, "subject", "message.subject")
	case e.MessageID != "" && e.MessageID != fromMessage.MessageID:
		return fmt.Errorf(advice, "message_id", "message.id")
	}
	return nil
}

// spool is a temporary file of values, which are all written and then read in order.
type spool struct {
	file    *os.File
	writer  *bufio.Writer
	encoder *gob.Encoder
}

func newSpool() (*spool, error) {
	file, err := os.CreateTemp("", "router-import-")
	if err != nil {
		return nil, spoolError(err)
	}
	_ = os.Remove(file.Name()) // so that a kill leaves no messages behind; where that fails, close removes it
	writer := bufio.NewWriter(file)
	return &spool{file: file, writer: writer, encoder: gob.NewEncoder(writer)}, nil
}

func spoolError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("keeping the checked lines in a temporary file: %w: set TMPDIR to a directory that has room for them", err)
}

func (s *spool) add(value any) error { return spoolError(s.encoder.Encode(value)) }

// rewind returns a decoder of the values, from the first.
func (s *spool) rewind() (*gob.Decoder, error) {
	if err := s.writer.Flush(); err != nil {
		return nil, spoolError(err)
	}
	_, err := s.file.Seek(0, io.SeekStart)
	return gob.NewDecoder(s.file), spoolError(err)
}

func (s *spool) close() {
	if s != nil {
		_ = s.file.Close() // nothing more is read from it
		_ = os.Remove(s.file.Name())
	}
}
