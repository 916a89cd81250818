package export

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxObjectSize has room for both forms of a body of 128 MiB.
const maxObjectSize = 320 << 20

// LineError says what is wrong with one object of a file. The objects after it can still be read.
type LineError struct {
	// Line is the number of the line on which the object begins, from 1.
	Line int
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *LineError) Unwrap() error { return e.Err }

// Object is one JSON object of a file.
type Object struct {
	// Line is the number of the line on which it begins, from 1.
	Line int
	JSON []byte
}

// Decode reads the object into a *Line, or into a struct with more fields. Its error is a *LineError.
func (o Object) Decode(into any) error { return o.explain(json.Unmarshal(o.JSON, into)) }

// explain turns an error of encoding/json into a *LineError.
func (o Object) explain(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		err = fmt.Errorf("it is not one whole JSON object: %w", syntax)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%q cannot be this %s", fieldPath(wrong.Field), wrong.Value)
	}
	if badTime, ok := errors.AsType[*time.ParseError](err); ok {
		err = fmt.Errorf("the time %.80q is not in RFC 3339, such as 2026-01-31T14:00:00Z", badTime.Value)
	}
	if err != nil {
		return &LineError{o.Line, err}
	}
	return nil
}

// fieldPath leaves out the names of embedded structs, which encoding/json puts before the name of a field.
func fieldPath(path string) string {
	for path != "" && 'A' <= path[0] && path[0] <= 'Z' {
		_, path, _ = strings.Cut(path, ".")
	}
	return path
}

// Objects yields the objects of a file in UTF-8, or in UTF-16 with a byte-order mark. Each is on one line, or is
// spread over lines as jq writes it without -c. It goes on after a *LineError, and ends at any other error.
func Objects(file io.Reader) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		in := lineReader{in: bufio.NewReaderSize(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), 64<<10)}
		for {
			object, err := in.next()
			if errors.Is(err, io.EOF) {
				return
			}
			_, canGoOn := errors.AsType[*LineError](err)
			if !yield(object, err) || err != nil && !canGoOn {
				return
			}
		}
	}
}

type lineReader struct {
	in *bufio.Reader
	// lines counts the lines that have been read.
	lines int
}

func (r *lineReader) next() (object Object, err error) {
	for len(bytes.TrimSpace(object.JSON)) == 0 {
		object.Line = r.lines + 1
		object.JSON, err = r.appendLine(object.JSON[:0])
		if err != nil {
			return object, err
		}
	}
	first := bytes.TrimSpace(object.JSON)
	if first[0] == '[' {
		return object, fmt.Errorf("line %d begins a JSON array, but each message must be an object of its own: convert the file with jq -c '.[]'", object.Line)
	}
	// Of an object that is spread over lines, only the last line has a brace that is not indented.
	for isOpen := len(first) == 1 && first[0] == '{'; isOpen; {
		start := len(object.JSON)
		object.JSON, err = r.appendLine(object.JSON)
		if err != nil && !errors.Is(err, io.EOF) {
			return object, err
		}
		isOpen = err == nil && object.JSON[start] != '}'
	}
	switch {
	case !utf8.Valid(object.JSON) || bytes.IndexByte(object.JSON, 0) >= 0:
		return object, &LineError{object.Line, errors.New("it is not text in UTF-8: save the file as UTF-8")}
	case first[0] != '{':
		return object, &LineError{object.Line, errors.New("it is not a JSON object")}
	}
	return object, nil
}

// appendLine returns io.EOF only if there is nothing more to append.
func (r *lineReader) appendLine(object []byte) ([]byte, error) {
	r.lines++
	for start := len(object); ; {
		part, err := r.in.ReadSlice('\n')
		object = append(object, part...)
		switch {
		case len(object) > maxObjectSize:
			return nil, fmt.Errorf("line %d: the object is larger than the limit of %d MiB", r.lines, maxObjectSize>>20)
		case errors.Is(err, bufio.ErrBufferFull):
		case errors.Is(err, io.EOF) && len(object) > start:
			return object, nil
		default:
			return object, err
		}
	}
}
