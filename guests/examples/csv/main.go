// Csv is a transform that makes one JSON message of each row of a CSV body.
//
//	config = { delimiter = ";" }
//
// The first row names the fields, and every value is a JSON string. It leaves out
// empty rows, and empty columns that have no name. If one row is wrong, it refuses
// the whole message.
package main

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	guest "wasmrouter/guests/sdk/go"
)

type config struct {
	Delimiter *string `json:"delimiter"`
}

type converter struct{ delimiter rune }

func init() {
	gjson.SetEscapeHTML(false)
	var c converter
	guest.OnInit(c.configure)
	guest.OnTransform(c.transform)
}

func main() {}

func (c *converter) configure(conf config) error {
	c.delimiter = ','
	if conf.Delimiter == nil {
		return nil
	}
	if utf8.RuneCountInString(*conf.Delimiter) != 1 || strings.ContainsAny(*conf.Delimiter, "\"\r\n\x00\ufffd") {
		return errors.New(`delimiter must be one character, and no quote or line end, as in config = { delimiter = ";" }`)
	}
	c.delimiter, _ = utf8.DecodeRuneInString(*conf.Delimiter)
	return nil
}

func (c *converter) transform(m guest.Message) (guest.Result, error) {
	if !utf8.Valid(m.Body) {
		return guest.Result{}, errors.New(`the body is not UTF-8: save it as "CSV UTF-8"`)
	}
	text := bytes.TrimPrefix(m.Body, []byte("\ufeff"))
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	rows := csv.NewReader(bytes.NewReader(text))
	rows.Comma, rows.ReuseRecord = c.delimiter, true
	keys, err := readKeys(rows)
	if err != nil {
		return guest.Result{}, err
	}
	parts, err := readParts(rows, keys, asJSON(m))
	if err != nil {
		return guest.Result{}, err
	}
	return guest.Emit(parts...), nil
}

// asJSON is what each row's message has beside its body.
func asJSON(m guest.Message) guest.Part {
	part := guest.NewBody(nil).WithProperty(guest.ContentType, "application/json")
	// A message from NATS has its content type as a header too.
	for _, h := range m.Headers {
		if strings.EqualFold(h.Name, "Content-Type") {
			part = part.WithHeader(h.Name, "application/json")
		}
	}
	return part
}

// nextRow skips rows whose cells are all empty, which spreadsheets save too.
func nextRow(rows *csv.Reader) ([]string, error) {
	for {
		row, err := rows.Read()
		if err != nil || slices.ContainsFunc(row, func(cell string) bool { return cell != "" }) {
			return row, err
		}
	}
}

// readKeys returns each column's name as JSON, with its colon. It is nil for a column that has none.
func readKeys(rows *csv.Reader) ([][]byte, error) {
	names, err := nextRow(rows)
	switch {
	case errors.Is(err, io.EOF):
		return nil, errors.New("the body is empty, not CSV")
	case err != nil:
		return nil, fmt.Errorf("the body is not CSV with the delimiter %q: %w", rows.Comma, err)
	case len(names) == 1 && strings.ContainsAny(names[0], ",;\t|") && !strings.ContainsRune(names[0], rows.Comma):
		return nil, fmt.Errorf("the first row has another delimiter than %q: set `delimiter` in the guest's config", rows.Comma)
	}
	keys, seen := make([][]byte, len(names)), map[string]bool{}
	for i, name := range names {
		if seen[name] {
			return nil, fmt.Errorf("two columns have the name %q", name)
		}
		if name != "" {
			keys[i], seen[name] = append(gjson.AppendJSONString(nil, name), ':'), true
		}
	}
	return keys, nil
}

func readParts(rows *csv.Reader, keys [][]byte, part guest.Part) ([]guest.Part, error) {
	var parts []guest.Part
	var object []byte
	for {
		row, err := nextRow(rows)
		switch {
		case errors.Is(err, io.EOF) && len(parts) == 0:
			// It may be one row of data with no names above it, which must not be dropped.
			return nil, errors.New("the body has only one row, and the first row must name the columns")
		case errors.Is(err, io.EOF):
			return parts, nil
		case err != nil:
			return nil, err
		case len(parts) == guest.MaxParts:
			return nil, fmt.Errorf("the body has more than %d rows", guest.MaxParts)
		}
		object, err = appendObject(object[:0], keys, row)
		if err != nil {
			line, _ := rows.FieldPos(0)
			return nil, fmt.Errorf("record on line %d: %w", line, err)
		}
		part.Body = bytes.Clone(object)
		parts = append(parts, part)
	}
}

func appendObject(b []byte, keys [][]byte, row []string) ([]byte, error) {
	before := byte('{')
	for i, cell := range row {
		switch {
		case keys[i] != nil:
			b = gjson.AppendJSONString(append(append(b, before), keys[i]...), cell)
			before = ','
		case cell != "":
			return nil, fmt.Errorf("column %d has a value, but no name in the first row", i+1)
		}
	}
	return append(b, '}'), nil
}
