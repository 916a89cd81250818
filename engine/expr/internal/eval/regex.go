package eval

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

// freeLookAhead is how many bytes a search may read beyond its match at no charge.
const freeLookAhead = 16

// regexReplacer is replaceRegex for one pattern.
//
// One search takes linear time, but it can read far beyond its match, and the next search reads those
// bytes again: `a*b|a` reads all the rest of "aaa…" for each letter. So the searches first run on a
// reader, which shows how far each has read, and every byte that is read again is a step.
type regexReplacer struct {
	pattern *regexp.Regexp
	// afterCharacter is any character and then the pattern. A reader that starts
	// one character early lets ^ and \b see what comes before the search.
	afterCharacter *regexp.Regexp
}

func newRegexReplacer(pattern *regexp.Regexp) (*regexReplacer, error) {
	// Written out from its tree, a pattern has no \Q that could swallow the closing parenthesis.
	tree, err := syntax.Parse(pattern.String(), syntax.Perl)
	if err != nil {
		return nil, err
	}
	afterCharacter, err := regexp.Compile(fmt.Sprintf("(?s:.)(?:%s)", tree))
	return &regexReplacer{pattern, afterCharacter}, err
}

// replace is a function whose arguments are the text, the pattern and the replacement.
func (r *regexReplacer) replace(e *evaluation, arguments []value) (value, bool) {
	texts, ok := asTexts(arguments)
	if !ok {
		return nil, false
	}
	text, replacement := texts[0], texts[2]
	// A group, such as $1, is at most as long as the match.
	size, groups := len(text), strings.Count(replacement, "$")
	for from := 0; from <= len(text); {
		match, found := r.search(text, from)
		if !found {
			break
		}
		if !e.spend(max(0, match.readTo-match.end-freeLookAhead)) {
			return nil, true
		}
		size += len(replacement) + (groups-1)*(match.end-match.start)
		_, width := utf8.DecodeRuneInString(text[from:])
		from = max(match.end, from+max(width, 1)) // An empty match must move on too.
	}
	if !e.reserveText(size) {
		return nil, true
	}
	return r.pattern.ReplaceAllString(text, replacement), true
}

// regexMatch has the offsets of a match, and that up to which the search has read.
type regexMatch struct{ start, end, readTo int }

// search finds the first match that starts at from or later.
func (r *regexReplacer) search(text string, from int) (match regexMatch, found bool) {
	pattern, offset := r.pattern, 0
	if from > 0 {
		_, width := utf8.DecodeLastRuneInString(text[:from])
		pattern, offset = r.afterCharacter, from-width
	}
	reader := strings.NewReader(text[offset:])
	place := pattern.FindReaderIndex(reader)
	if place == nil {
		return regexMatch{}, false
	}
	match = regexMatch{start: offset + place[0], end: offset + place[1], readTo: len(text) - reader.Len()}
	if from > 0 {
		_, width := utf8.DecodeRuneInString(text[match.start:])
		match.start += width
	}
	return match, true
}
