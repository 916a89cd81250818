package expr

import (
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// emptyToken is the escaped form of the empty token. In every other escaped token, two digits follow each percent sign.
const emptyToken = "%"

// escapeToken makes one legal token of any text. No two texts give the same token.
// A header's value is escaped as for a subject, the strictest of the syntaxes.
func (s Syntax) escapeToken(text string) string {
	if text == "" {
		return emptyToken
	}
	strict := s == SubjectSyntax || s == TextSyntax
	if strict && isWildcard(text) {
		return percentEncode(text)
	}
	var escaped strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		notUTF8 := r == utf8.RuneError && size == 1
		if r == '%' || r == '.' || notUTF8 || unicode.IsControl(r) || strict && unicode.IsSpace(r) {
			escaped.WriteString(percentEncode(text[:size]))
		} else {
			escaped.WriteString(text[:size])
		}
		text = text[size:]
	}
	return escaped.String()
}

// escapeTokens escapes each token of a subject or a routing key, and keeps the dots between them.
func (s Syntax) escapeTokens(subject string) string {
	tokens := strings.Split(subject, ".")
	for i, token := range tokens {
		tokens[i] = s.escapeToken(token)
	}
	return strings.Join(tokens, ".")
}

// escapeStart encodes the first character of an escaped value, so that an address that begins with it loses a reserved prefix.
func escapeStart(escaped string) string {
	r, size := utf8.DecodeRuneInString(escaped)
	if r == '%' {
		return escaped
	}
	return percentEncode(escaped[:size]) + escaped[size:]
}

func percentEncode(text string) string {
	var encoded []byte
	for i := range len(text) {
		encoded = fmt.Appendf(encoded, "%%%02X", text[i])
	}
	return string(encoded)
}

// unescape undoes escapeToken, escapeTokens and escapeStart. It reports false if a percent sign lacks its digits.
func unescape(escaped string) (string, bool) {
	tokens := strings.Split(escaped, ".")
	for i, token := range tokens {
		if token == emptyToken {
			token = ""
		}
		plain, err := url.PathUnescape(token)
		if err != nil {
			return "", false
		}
		tokens[i] = plain
	}
	return strings.Join(tokens, "."), true
}
