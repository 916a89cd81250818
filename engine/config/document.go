package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/BurntSushi/toml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileSize = 1 << 20
	// maxNesting protects the parser, whose work grows with the square of the depth.
	maxNesting = 32
	// maxErrors bounds the report, as finding an error's line reads the whole file.
	maxErrors = 100
	// namedDepth is the depth of routes.NAME.to.NAME.KEY, the deepest table whose order matters.
	namedDepth = 5
)

// document is a parsed file and the errors found in it so far.
type document struct {
	// mu guards the search for lines, which goes on after loading.
	mu   sync.Mutex
	path string
	// dir is the folder that relative paths in the file start from.
	dir  string
	keys []key
	text string
	// outline is read when the first error needs it.
	outline *outline
	meta    toml.MetaData
	root    toml.Primitive
	// order has the position in the file of each key, and of the tables around it down to namedDepth.
	order  map[string]int
	errors FileErrors
	// unlisted counts the errors beyond maxErrors.
	unlisted int
	// members holds the tables that line has opened, by key path.
	members map[string]map[string]toml.Primitive
}

func readDocument(path string, keys []key) (*document, map[string]any, error) {
	data, err := readAtMost(path, maxFileSize+1)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return nil, nil, FileErrors{{Path: path, Text: "cannot read the file: " + err.Error()}}
	}
	if len(data) > maxFileSize {
		return nil, nil, FileErrors{{Path: path, Text: "the file is larger than 1 MiB, which is the limit"}}
	}
	// Windows tools write a byte-order mark, and some write UTF-16.
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // The decoder replaces what it cannot read.
	text := string(data)
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return nil, nil, FileErrors{{Path: path, Line: lineAt(text, strings.IndexAny(text, "\x00\uFFFD")), Text: "this line is not UTF-8 text: save the file as UTF-8"}}
	}
	if line := tooDeep(data); line > 0 {
		return nil, nil, FileErrors{{Path: path, Line: line, Text: fmt.Sprintf("keys, tables and lists nest more than %d deep: flatten them", maxNesting)}}
	}
	d := &document{path: path, dir: filepath.Dir(path), keys: keys, text: text, order: map[string]int{}, members: map[string]map[string]toml.Primitive{}}
	var values map[string]any
	d.meta, err = toml.Decode(text, &d.root)
	if err == nil {
		err = d.meta.PrimitiveDecode(d.root, &values)
	}
	if err != nil {
		return nil, nil, FileErrors{syntaxError(path, text, err)}
	}
	for i, key := range slices.Backward(d.meta.Keys()) {
		for depth := range min(len(key), namedDepth) {
			d.order[key[:depth+1].String()] = i
		}
		d.order[key.String()] = i
	}
	return d, values, nil
}

func readAtMost(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, limit))
}

// stringOrComment matches TOML's strings, closed or not, and its comments.
var stringOrComment = regexp.MustCompile(`(?s)"""(?:\\.?|[^\\])*?(?:"{3,5}|$)|'''.*?(?:'{3,5}|$)|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?|#[^\n]*`)

// tooDeep returns the first line on which brackets and dotted keys pass maxNesting, or 0.
func tooDeep(data []byte) int {
	lineEnds := func(text []byte) []byte { return bytes.Repeat([]byte("\n"), bytes.Count(text, []byte("\n"))) }
	line, depth, open := 1, 0, []int{0}
	for _, c := range stringOrComment.ReplaceAllFunc(data, lineEnds) {
		switch c {
		case '.':
			depth++
		case '[', '{':
			depth++
			open = append(open, depth)
		case ']', '}':
			open = open[:max(1, len(open)-1)]
		case '\n':
			line++
			fallthrough
		case ',':
			depth = open[len(open)-1]
		}
		if depth > maxNesting {
			return line
		}
	}
	return 0
}

// namesIn returns the keys of a table in the order of the file.
func (d *document) namesIn(path toml.Key, values map[string]any) []string {
	position := make(map[string]int, len(values))
	for name := range values {
		position[name] = d.order[child(path, name).String()]
	}
	return slices.SortedFunc(maps.Keys(values), func(a, b string) int {
		return cmp.Or(position[a]-position[b], strings.Compare(a, b))
	})
}

func child(path toml.Key, name string) toml.Key { return append(slices.Clip(path), name) }

// report records an error under key, on the line of at.
func (d *document) report(key, at toml.Key, text string) {
	if len(d.errors) == maxErrors {
		d.unlisted++
		return
	}
	d.errors = append(d.errors, d.errorAt(key.String(), at, text))
}

func (d *document) errorAt(key string, at toml.Key, text string) FileError {
	d.mu.Lock()
	defer d.mu.Unlock()
	e := FileError{Path: d.path, Key: printable(key), Line: d.line(at), Text: printable(urlCredentials.ReplaceAllString(text, "://"+hidden+"@"))}
	if e.Line > 0 {
		if d.outline == nil {
			d.outline = readOutline(d.text, 0)
		}
		e.Excerpt = d.outline.excerpt(e.Line)
	}
	return e
}

// ErrorAt returns an error that was found after loading, with the line of its key path.
func (p *Plan) ErrorAt(key, text string) FileError {
	e := FileError{Path: p.Path, Key: key, Text: text}
	var parsed map[string]any
	meta, err := toml.Decode(key+" = 0", &parsed)
	if p.file != nil && err == nil {
		located := p.file.errorAt(key, meta.Keys()[0], "")
		e.Line, e.Excerpt = located.Line, located.Excerpt
	}
	return e
}

// lineProbe rejects every value, because the parser tells a key's line only in an error.
type lineProbe struct{}

func (*lineProbe) UnmarshalTOML(any) error { return errors.ErrUnsupported }

// line returns the line of a key. For a table that only dotted keys imply, it is the line of the first of those.
func (d *document) line(path toml.Key) int {
	for _, key := range d.meta.Keys() {
		if len(path) > 0 && len(key) >= len(path) && slices.Equal(key[:len(path)], path) && d.meta.Type(path...) == "" {
			return d.ownLine(key)
		}
	}
	return d.ownLine(path)
}

// ownLine returns the line of a key, or of the nearest table around it that has one.
func (d *document) ownLine(path toml.Key) int {
	line, value := 0, d.root
	for depth, name := range path {
		members, found := d.members[path[:depth].String()]
		if !found && d.meta.PrimitiveDecode(value, &members) != nil {
			break
		}
		d.members[path[:depth].String()] = members
		value, found = members[name]
		if !found {
			break
		}
		if parseErr, ok := errors.AsType[toml.ParseError](d.meta.PrimitiveDecode(value, &lineProbe{})); ok {
			line = cmp.Or(parseErr.Position.Line, line)
		}
	}
	return line
}

// err returns the errors in the order of the file, or nil.
func (d *document) err() error {
	if len(d.errors) == 0 {
		return nil
	}
	slices.SortStableFunc(d.errors, func(a, b FileError) int { return a.Line - b.Line })
	if d.unlisted > 0 {
		return append(d.errors, FileError{Path: d.path, Text: fmt.Sprintf("and %d more errors", d.unlisted)})
	}
	return d.errors
}
