package parking

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
)

const (
	// mask stands for what differs between two errors with one cause.
	mask = '#'
	// maxCauseText bounds a masked line. Lines that differ only beyond it are one cause.
	maxCauseText = 512
	causeIDBytes = 5
)

// cause is what the records that failed in the same way have in common.
type cause struct {
	store.Kind
	maskedLine string
}

func (s *Summary) kind() store.Kind { return store.Kind{Route: s.Route, Reason: s.Reason} }

func (s *Summary) cause() cause {
	return cause{s.kind(), message.Clip(maskLine(cmp.Or(s.Error, firstLine(s.Detail))), maxCauseText)}
}

// id is the same in every process and every store.
func (c cause) id() string {
	sum := sha256.Sum256([]byte(c.Route + "\n" + string(c.Reason) + "\n" + c.maskedLine))
	return hex.EncodeToString(sum[:causeIDBytes])
}

// IsCauseID reports whether text has the form of a cause's id.
func IsCauseID(text string) bool {
	return len(text) == hex.EncodedLen(causeIDBytes) && consistsOf(text, "0123456789abcdef")
}

func consistsOf(text, characters string) bool { return strings.TrimLeft(text, characters) == "" }

// firstLine returns the first line that is not blank.
func firstLine(text string) string {
	text = strings.TrimSpace(text)
	if end := strings.IndexAny(text, "\r\n"); end >= 0 {
		text = text[:end]
	}
	return strings.TrimSpace(text)
}

// maskLine replaces ids, numbers, times and email addresses. It runs for every record of a
// scan, and a regular expression would take several times as long as reading the record.
func maskLine(line string) string {
	out := make([]byte, 0, len(line))
	for line != "" {
		word := line[:prefixLength(line, isWordByte)]
		switch {
		case line[0] == '@' && domainLength(line[1:]) > 0:
			word = line[:1+domainLength(line[1:])]
			for len(out) > 0 && (isAddressByte(out[len(out)-1]) || out[len(out)-1] == mask) {
				out = out[:len(out)-1]
			}
			out = append(out, mask)
		case word == "":
			word = line[:1]
			out = append(out, word...)
		case isID(word) || isPartOfTime(word, out, line[len(word):]):
			out = appendMask(out)
		default:
			out = append(out, word...)
		}
		line = line[len(word):]
	}
	return string(out)
}

// appendMask joins the mask to one just before it, so that 1.5 and 2, or two lists of numbers, look alike.
func appendMask(out []byte) []byte {
	if before := bytes.TrimRight(out, ".,:/+ "); len(before) > 0 && before[len(before)-1] == mask {
		return before
	}
	return append(out, mask)
}

func prefixLength(text string, belongs func(byte) bool) int {
	n := 0
	for n < len(text) && belongs(text[n]) {
		n++
	}
	return n
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func isWordByte(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || isDigit(b) || b == '-' || b == '_'
}

func isAddressByte(b byte) bool { return isWordByte(b) || b == '.' || b == '+' }

// domainLength is 0 unless text begins with a name such as example.com.
func domainLength(text string) int {
	domain := strings.TrimRight(text[:prefixLength(text, isAddressByte)], ".")
	if !strings.Contains(domain, ".") {
		return 0
	}
	return len(domain)
}

// isID is true of a word with a digit, and of hexadecimal that happens to have none.
func isID(word string) bool {
	const shortestHex = 7
	return prefixLength(word, func(b byte) bool { return !isDigit(b) }) < len(word) ||
		len(word) >= shortestHex && consistsOf(word, "abcdefABCDEF")
}

var dateWords = strings.Fields("Mon Tue Wed Thu Fri Sat Sun Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec")

// isPartOfTime is true of a day or month before the rest of a date, and of AM or PM after a number.
func isPartOfTime(word string, before []byte, after string) bool {
	if word == "AM" || word == "PM" {
		return bytes.HasSuffix(before, []byte{mask, ' '})
	}
	if len(word) != len("Jan") || !slices.Contains(dateWords, word) {
		return false
	}
	after = strings.TrimLeft(after, ", ")
	next := after[:prefixLength(after, isWordByte)]
	return isID(next) || slices.Contains(dateWords, next)
}
