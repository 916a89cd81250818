package rawjson

import (
	"cmp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// endOfString is what nextRune gives for the closing quote. It sorts before every rune.
const endOfString rune = -1

// PlainText returns a string's text if that needs no decoding, and so no copy.
func (v Value) PlainText() (string, bool) {
	text := string(v[1 : len(v)-1])
	return text, strings.IndexByte(text, '\\') < 0 && utf8.ValidString(text)
}

// TextLen returns the length of a string's text in bytes, without decoding it.
func (v Value) TextLen() (length int) {
	for r, i := v.nextRune(1); r != endOfString; r, i = v.nextRune(i) {
		length += utf8.RuneLen(r)
	}
	return length
}

// Text returns a string's text.
func (v Value) Text() string {
	if text, ok := v.PlainText(); ok {
		return text
	}
	var text strings.Builder
	text.Grow(v.TextLen())
	for r, i := v.nextRune(1); r != endOfString; r, i = v.nextRune(i) {
		text.WriteRune(r)
	}
	return text.String()
}

// nextRune decodes the character at offset i inside a string, and returns the offset after it.
func (v Value) nextRune(i int) (rune, int) {
	switch c := v[i]; {
	case c == '"':
		return endOfString, i
	case c == '\\':
		return v.escapedRune(i)
	case c < utf8.RuneSelf:
		return rune(c), i + 1
	}
	r, size := utf8.DecodeRuneInString(string(v[i:]))
	return r, i + size
}

func (v Value) escapedRune(i int) (rune, int) {
	if v[i+1] != 'u' {
		return rune("\"\\/\b\f\n\r\t"[strings.IndexByte(`"\/bfnrt`, v[i+1])]), i + 2
	}
	r := v.codeUnit(i)
	if !utf16.IsSurrogate(r) {
		return r, i + 6
	}
	if strings.HasPrefix(string(v[i+6:]), `\u`) {
		if pair := utf16.DecodeRune(r, v.codeUnit(i+6)); pair != utf8.RuneError {
			return pair, i + 12
		}
	}
	return utf8.RuneError, i + 6
}

// codeUnit reads the \uXXXX at offset i.
func (v Value) codeUnit(i int) rune {
	unit, _ := strconv.ParseUint(string(v[i+2:i+6]), 16, 16) // Parse has checked the digits.
	return rune(unit)
}

// compareNames orders the texts of the strings at two offsets.
func (v Value) compareNames(i, j int) int {
	i, j = i+1, j+1
	for v[i] == v[j] && v[i] < utf8.RuneSelf && v[i] != '"' && v[i] != '\\' {
		i, j = i+1, j+1
	}
	for {
		var a, b rune
		a, i = v.nextRune(i)
		b, j = v.nextRune(j)
		if a != b || a == endOfString {
			return cmp.Compare(a, b)
		}
	}
}

// compareName orders the text of the string at offset i against name.
func (v Value) compareName(i int, name string) int {
	r, i := v.nextRune(i + 1)
	for at, want := range name {
		if want == utf8.RuneError && !strings.HasPrefix(name[at:], string(utf8.RuneError)) {
			return -1 // No text has invalid UTF-8.
		}
		if r != want {
			return cmp.Compare(r, want)
		}
		r, i = v.nextRune(i)
	}
	return cmp.Compare(r, endOfString)
}
