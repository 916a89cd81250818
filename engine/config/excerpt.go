package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/BurntSushi/toml"

	"wasmrouter/engine/message"
)

// An error shows its line. A secret can stand under a misspelt key or in broken syntax, so a
// value is hidden unless its place is known to hold none.

const (
	hidden     = "…"
	maxExcerpt = 300
)

// mask is a part of the text, and what an excerpt shows in its place.
type mask struct {
	from, to int
	shown    string
}

var (
	secretWord = regexp.MustCompile(`(?i)pass|pwd|\bpw\b|secret|token|cred|seed|jwt|auth|nkey|api.?key`)
	// plainURL has nothing after its last @ that could be a password.
	plainURL = regexp.MustCompile(`^(["']?(?:\$\{\w+:-)?(?:[a-z]+://)?)(.*@)?((?:[\w.-]*|\[[\d:a-f]+\]|\$\{\w+\})(?::\d{1,5})?(?:/[\w%/.-]*)?\}?["']?)$`)
	// urlCredentials finds those of a URL in the text of an error.
	urlCredentials = regexp.MustCompile(`://\S*@`)
	onlyVariable   = regexp.MustCompile(`^["']?\$\{\w+\}["']?$`)
)

// plainKeys are the keys of brokers and guests whose values hold no secret.
var plainKeys = []string{
	"embedded", "dir", "listen", "domain", "api_prefix", "inbox_prefix", "handshake_first", "allow_insecure",
	"file", "sha256", "timeout", "memory",
}

func looksSecret(name string) bool { return secretWord.MatchString(name) }

// isOpen reports whether the value at a key path may be shown.
func isOpen(path toml.Key) bool {
	if len(path) == 0 || looksSecret(path[len(path)-1]) {
		return false
	}
	switch path[0] {
	case "routes", "store", "http":
		return true
	case "cases":
		return len(path) > 2 && isKnownKey(path[len(path)-1]) && !slices.Contains(path[2:], "headers") && !slices.Contains(path[2:], "body") && !slices.Contains(path[2:], "parts")
	default:
		return !slices.Contains(path, "config") && slices.Contains(plainKeys, path[len(path)-1])
	}
}

func isURL(path toml.Key, written string) bool {
	return strings.Contains(written, "://") || len(path) > 0 && strings.Contains(path[len(path)-1], "url")
}

// shownValue takes a value as it is written in the file, with its quotes.
func shownValue(path toml.Key, written string) string {
	switch {
	case onlyVariable.MatchString(written), written == "true", written == "false":
		return written
	case isURL(path, written) && len(path) > 0 && !looksSecret(path[len(path)-1]) && (isOpen(path) || path[0] == "brokers"):
		parts := plainURL.FindStringSubmatch(written)
		if parts != nil && parts[2] != "" {
			return parts[1] + hidden + "@" + parts[3]
		} else if parts != nil {
			return written
		}
	case isOpen(path):
		return written
	}
	if quote := written[0]; quote == '"' || quote == '\'' {
		return string(quote) + hidden + string(quote)
	}
	return hidden
}

// isSecretLine is for text that the outline could not read.
func isSecretLine(text string) bool {
	return strings.Contains(text, "@") || looksSecret(onlyVariable.ReplaceAllString(text, ""))
}

// excerpt returns a line with its secrets and its comment left out.
func (o *outline) excerpt(line int) string {
	start, end := lineBounds(o.text, line)
	if o.mistake != "" {
		end = o.safeEnd(start, end)
	}
	var shown strings.Builder
	at := start
	for _, m := range o.masks {
		if m.to > at && m.from < end {
			shown.WriteString(o.text[at:max(at, m.from)] + m.shown)
			at = min(m.to, end)
		}
	}
	shown.WriteString(o.text[at:end])
	if _, whole := lineBounds(o.text, line); strings.TrimSpace(o.text[end:whole]) != "" {
		shown.WriteString(hidden)
	}
	return message.Clip(printable(strings.TrimSpace(shown.String())), maxExcerpt)
}

// safeEnd says how much of a line with a syntax error can be shown. The error may be inside a
// secret, which then goes on past what seems to be its end.
func (o *outline) safeEnd(start, end int) int {
	if start > o.at {
		return start
	}
	read := min(o.at, end)
	unread := o.text[read:end]
	for _, m := range o.masks {
		if m.to > start && m.from < end && m.shown != "" {
			return min(m.to, end)
		}
	}
	if i := strings.Index(o.text[start:read], "://"); i >= 0 && strings.Contains(unread, "@") {
		return start + i + len("://")
	}
	// Outside a route, a further key may be a guest's config, or the body of a case.
	if !isOpen(o.path) || isSecretLine(unread) || strings.Contains(unread, "://") || o.path[0] != "routes" && strings.Contains(strings.TrimLeft(unread, " \t="), "=") {
		return read + len(separator.FindString(unread))
	}
	return read + len(beforeComment.FindString(unread))
}

var (
	separator     = regexp.MustCompile(`^[ \t]*(?:[:=;/*<{}\]-]+[ \t]*)?[\pZ\p{Cf}]*`)
	beforeComment = regexp.MustCompile(`^(?:[^ \t]|[ \t]+[^#\s])*`)
)

// printable writes each character that cannot be seen as an escape, so that text stays on its line.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		switch {
		case r == '\t':
			b.WriteByte(' ')
		case isInvisible(r):
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}

// lineBounds returns the start and the end of a line, which counts from 1, without its line break.
func lineBounds(text string, line int) (start, end int) {
	for content := range strings.Lines(text) {
		line--
		if line == 0 {
			return start, start + len(strings.TrimRight(content, "\r\n"))
		}
		start += len(content)
	}
	return start, start
}

func lineAt(text string, position int) int { return 1 + strings.Count(text[:position], "\n") }

func columnAt(text string, position int) int {
	return 1 + utf8.RuneCountInString(text[strings.LastIndexByte(text[:position], '\n')+1:position])
}
