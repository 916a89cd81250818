package expr

import (
	"regexp"
	"slices"
	"strings"
)

// Pattern returns a NATS filter that covers every address the template can make.
func (t Template) Pattern() string { return t.PatternFor(">") }

// PatternFor is Pattern for the messages whose subjects match a NATS filter.
func (t Template) PatternFor(filter string) string {
	if t.Fixed() {
		return t.fixed
	}
	var pattern patternBuilder
	for i := range t.parts {
		if part := &t.parts[i]; part.kind == literalPart {
			pattern.addText(part.text)
		} else {
			pattern.addFilter(t.valueFilter(part, strings.Split(filter, "."), i == 0))
		}
	}
	return pattern.String()
}

// valueFilter returns the tokens of a filter that covers a placeholder's values, given those of one that covers the subject.
func (t Template) valueFilter(p *templatePart, subject []string, beginsAddress bool) []string {
	var known []string
	switch {
	case p.kind == subjectPart:
		known = subject
	case p.kind == tailPart && p.token <= len(subject):
		known = subject[p.token-1:]
	case p.kind == tokenPart && p.token <= len(subject) && subject[p.token-1] != ">":
		known = subject[p.token-1 : p.token]
	case t.mayAddTokens(p):
		return []string{">"}
	default:
		return []string{"*"}
	}
	for i, token := range known {
		switch {
		case p.filter == unescapeFilter && token == "*" && t.mayAddTokens(p):
			return append(known[:i], ">") // The token may hold escaped dots.
		case isWildcard(token):
		case p.filter == escapeFilter && beginsAddress && i == 0 && t.mayBeReserved(t.syntax.escapeToken(token)):
			known[i] = "*"
		case p.filter == escapeFilter:
			known[i] = t.syntax.escapeToken(token)
		case p.filter == unescapeFilter && strings.Contains(token, "%") && t.mayAddTokens(p):
			return append(known[:i], ">")
		case p.filter == unescapeFilter && strings.Contains(token, "%"):
			known[i] = "*"
		}
	}
	return known
}

// mayBeReserved reports whether some address that begins with start has a reserved prefix.
func (t Template) mayBeReserved(start string) bool {
	return slices.ContainsFunc(t.reserved, func(r reservedPrefix) bool {
		return strings.HasPrefix(start, r.prefix) || strings.HasPrefix(r.prefix, start)
	})
}

// patternBuilder joins literal text and filters into one filter.
type patternBuilder struct {
	finished []string
	// token is the last one so far. Once wildcard is set it takes the token's place, and after a > nothing is added.
	token, wildcard string
}

func (b *patternBuilder) addText(text string) {
	for i, piece := range strings.Split(text, ".") {
		if i > 0 && b.wildcard != ">" {
			b.finished, b.token, b.wildcard = append(b.finished, b.last()), "", ""
		}
		b.token += piece
	}
}

func (b *patternBuilder) addFilter(tokens []string) {
	for i, token := range tokens {
		if i > 0 {
			b.addText(".")
		}
		switch {
		case !isWildcard(token):
			b.addText(token)
		case b.wildcard != ">":
			b.wildcard = token
		}
	}
}

func (b *patternBuilder) last() string {
	if b.wildcard != "" {
		return b.wildcard
	}
	return b.token
}

func (b *patternBuilder) String() string { return strings.Join(append(b.finished, b.last()), ".") }

// Names returns an expression that matches every name the template can make.
// It reports false if the template has no text of its own, so that any name would match.
func (t Template) Names() (*regexp.Regexp, bool) {
	pattern, hasLiteral := regexp.QuoteMeta(t.fixed), t.Fixed()
	for _, part := range t.parts {
		if part.kind == literalPart {
			pattern, hasLiteral = pattern+regexp.QuoteMeta(part.text), true
		} else {
			pattern += ".*"
		}
	}
	names, err := regexp.Compile("^" + pattern + "$")
	return names, err == nil && hasLiteral
}
