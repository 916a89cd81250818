package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// outline walks a file's text for the two things that the TOML parser does not tell: where
// each value stands, so that an excerpt can hide secrets, and what the author of a syntax error
// probably meant. It never decides whether a file is valid. It stops at the first mistake.
type outline struct {
	text string
	at   int
	// suspect is the start and the end of the line that the parser refused. Both are past the text of a valid file.
	suspect [2]int

	// table is the last [header], and path the key that is being read.
	table, path toml.Key
	// defined has the position at which each key path was given.
	defined map[string]int
	// masks are in the order of the text.
	masks []mask
	// mistake says what is wrong at position mistakeAt, or is empty.
	mistake   string
	mistakeAt int
}

var (
	spaces       = regexp.MustCompile(`^[ \t]*`)
	blankLines   = regexp.MustCompile(`^(?:[ \t\n]|\r\n)*`)
	comment      = regexp.MustCompile(`^#[^\r\n]*`)
	lineEnd      = regexp.MustCompile(`^[ \t]*(?:#|\r?\n|$)`)
	quotedString = regexp.MustCompile(`(?s)^(?:"""(?:\\.|[^\\])*?"{3,5}|'''.*?'{3,5}|"(?:\\[^\n]|[^"\\\n])*"|'[^'\n]*')`)
	keyWord      = regexp.MustCompile(`^[^ \t\r\n.=:,\[\]{}#"']+`)
	bareKey      = regexp.MustCompile(`^[\w-]+$`)
	// valueWord is a number, a boolean or a date, or else the first word of bareValue.
	valueWord = regexp.MustCompile(`^(?:\d{4}-\d\d-\d\d \d)?[^\s,;\[\]{}#]+`)
	bareValue = regexp.MustCompile(`^(?:[ \t]*(?:\{[^{}\n]*\}|\[[^\[\]\n]*\]|[^\s,\]}#]))+`)
	// afterWord is what follows a word that is a whole value, even if a comma or a line break is missing.
	afterWord = regexp.MustCompile(`^[ \t]*(?:[,;\]}#\r\n"'\d]|//|$|[\w.-]+[ \t]*=)`)
)

// readOutline takes the line that the parser refused, or 0.
func readOutline(text string, refusedLine int) *outline {
	o := &outline{text: text, defined: map[string]int{}, suspect: [2]int{len(text) + 1, len(text) + 1}}
	if refusedLine > 0 {
		o.suspect[0], o.suspect[1] = lineBounds(text, refusedLine)
	}
	for o.skipBlank(); o.at < len(text); o.skipBlank() {
		if !o.statement() {
			break
		}
	}
	return o
}

func (o *outline) rest() string { return o.text[o.at:] }

func (o *outline) take(pattern *regexp.Regexp) string {
	found := pattern.FindString(o.rest())
	o.at += len(found)
	return found
}

func (o *outline) skip(punctuation string) bool {
	o.take(spaces)
	if !strings.HasPrefix(o.rest(), punctuation) {
		return false
	}
	o.at += len(punctuation)
	return true
}

// skipBlank passes white space and comments. A comment may hold an old password.
func (o *outline) skipBlank() {
	for o.take(blankLines); strings.HasPrefix(o.rest(), "#"); o.take(blankLines) {
		start := o.at
		o.take(comment)
		o.masks = append(o.masks, mask{start, o.at, ""})
	}
}

// statement, and each method below that returns a bool, returns false after a mistake.
func (o *outline) statement() bool {
	o.path = o.table
	if o.skip("[") {
		return o.header() && (lineEnd.MatchString(o.rest()) || o.failAfterHeader())
	}
	return o.pair(o.table, false) && (lineEnd.MatchString(o.rest()) || o.failAfterValue())
}

func (o *outline) header() bool {
	start, closer := o.at, "]"
	if o.skip("[") {
		closer = "]]"
	}
	o.path = nil
	if !o.key() || !o.skip(closer) {
		return o.failInHeader(start, closer)
	}
	o.table = o.path
	if closer == "]]" {
		clear(o.defined) // Each table of a list has keys of its own.
		return true
	}
	return o.define(start)
}

// key adds a dotted key to path. It stops before what is not a key, and leaves the mistake to its caller.
func (o *outline) key() bool {
	for {
		o.take(spaces)
		name := keyWord.FindString(o.rest())
		if bareKey.MatchString(name) {
			o.at += len(name)
		} else if quoted := o.take(quotedString); quoted != "" {
			name = quoted[1 : len(quoted)-1]
		} else {
			return false
		}
		o.path = child(o.path, name)
		if !o.skip(".") {
			return true
		}
	}
}

// define notes that path is given at start. Only the parser knows which repeats are allowed.
func (o *outline) define(start int) bool {
	first, twice := o.defined[o.path.String()]
	if twice && start <= o.suspect[1] && o.at >= o.suspect[0] {
		return o.failTwice(first, start)
	}
	o.defined[o.path.String()] = start
	return true
}

func (o *outline) pair(table toml.Key, inline bool) bool {
	start := o.at
	o.path = table
	if !o.key() {
		return o.failInKey(start, inline)
	}
	if strings.HasPrefix(o.rest(), "==") || !o.skip("=") {
		return o.failAfterKey(start, inline)
	}
	return o.define(start) && o.value(o.path)
}

func (o *outline) value(path toml.Key) bool {
	o.path = path
	switch {
	case o.skip("{"):
		return o.members("}", func() bool { return o.pair(path, true) })
	case o.skip("["):
		return o.members("]", func() bool {
			if strings.HasPrefix(o.rest(), "{") {
				clear(o.defined)
			}
			return o.value(path)
		})
	}
	start := o.at
	written := o.take(quotedString)
	if written == "" {
		written = o.take(valueWord)
		if !afterWord.MatchString(o.rest()) {
			written = ""
		}
	}
	if written == "" || written == `""` && o.skip(`"`) || written == `''` && o.skip(`'`) || o.at >= o.suspect[0] && !isValue(written) {
		o.at = start
		return o.failInValue()
	}
	if shown := shownValue(path, written); shown != written {
		o.masks = append(o.masks, mask{start, o.at, shown})
	}
	return true
}

func isValue(written string) bool {
	_, err := toml.Decode("v = "+written, new(map[string]any))
	return err == nil
}

// members reads a list or an inline table, after its opening bracket.
func (o *outline) members(closer string, member func() bool) bool {
	opened, path := o.at-1, slices.Clip(o.path)
	for {
		end := o.at
		o.skipBlank()
		if o.skip(closer) {
			o.path = path
			return true
		}
		if o.at >= o.suspect[0] && o.isUnclosed(end) {
			return o.failUnclosed(opened, closer)
		}
		if !member() {
			return false
		}
		end = o.at
		o.skipBlank()
		if !o.skip(",") && !strings.HasPrefix(o.rest(), closer) {
			if o.isUnclosed(end) {
				return o.failUnclosed(opened, closer)
			}
			return o.failBetweenMembers(end, closer)
		}
	}
}

// isUnclosed reports whether the line has ended since end, and nothing later closes an open bracket.
func (o *outline) isUnclosed(end int) bool {
	if o.at < len(o.text) && (o.at > o.suspect[1] && end > o.suspect[1] || !strings.Contains(o.text[end:o.at], "\n")) {
		return false
	}
	depth := 0
	for _, c := range stringOrComment.ReplaceAllString(o.rest(), "") {
		switch c {
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
		if depth < 0 {
			return false
		}
	}
	return true
}
