package message

import (
	"strings"
	"unicode/utf8"
)

// Clip makes s valid UTF-8, and marks where it was cut if it is longer than size.
func Clip(s string, size int) string {
	if len(s) > size {
		return strings.ToValidUTF8(s[:size], "") + "…"
	}
	return strings.ToValidUTF8(s, string(utf8.RuneError))
}
