package expr

import (
	"fmt"
	"slices"
	"strings"

	"wasmrouter/engine/message"
)

// Template is an address, or a header's value, with placeholders. The zero Template is the fixed, empty address.
type Template struct {
	text   string
	syntax Syntax
	// A template without placeholders has no parts, and has its address in fixed.
	parts []templatePart
	fixed string
	// reserved are the prefixes that no address may have.
	reserved []reservedPrefix
}

type partKind uint8

const (
	literalPart partKind = iota
	subjectPart
	tokenPart
	tailPart
	originPart
	exchangePart
	idPart
	headerPart
	propertyPart
	deathPart
	bodyPart
)

// filter is what follows the bar in a placeholder.
type filter uint8

const (
	noFilter filter = iota
	escapeFilter
	unescapeFilter
)

type templatePart struct {
	kind partKind
	// text is the literal, or the placeholder with its braces.
	text   string
	filter filter

	token    int              // of a tokenPart or a tailPart, counting from 1
	name     string           // of a headerPart or a deathPart
	property message.Property // of a propertyPart
	path     []string         // of a bodyPart
}

// ParseTemplate reads a template. A doubled brace stands for a literal one, and a wildcard in braces for that character.
func ParseTemplate(text string, syntax Syntax) (Template, error) {
	parts, err := splitTemplate(text)
	if err != nil {
		return Template{}, err
	}
	t := Template{text: text, syntax: syntax, reserved: syntax.reservedPrefixes()}
	// The literals are checked around a valid value for each placeholder.
	var sample strings.Builder
	for _, part := range parts {
		if part.kind == literalPart {
			sample.WriteString(part.text)
		} else {
			sample.WriteString("x")
			t.parts = parts
		}
	}
	if t.Fixed() {
		t.fixed = sample.String()
	}
	if t.Fixed() && t.fixed != "" && syntax != SubjectSyntax {
		return t, nil // On RabbitMQ, the loader has its own rules for a name that no message can change.
	}
	if problem := t.addressProblem(sample.String()); problem != "" {
		return Template{}, fmt.Errorf("the address %.80q %s: %s", text, problem, syntax.advice())
	}
	return t, nil
}

// Reserve returns a template whose values cannot lead to a subject under prefix, which has no final dot. setting
// is the key that names the prefix. Where the template's own text goes on past the prefix, the user has chosen that.
func (t Template) Reserve(prefix, setting string) (Template, error) {
	prefix += "."
	switch start := t.literalStart(); {
	case t.Fixed():
	case start == prefix:
		return t, fmt.Errorf("the address %.80q lets a message choose any subject under %q, which is %s: %s", t.text, prefix, setting, t.syntax.advice())
	case !strings.HasPrefix(start, prefix):
		t.reserved = append(slices.Clip(t.reserved), reservedPrefix{prefix, setting})
	}
	return t, nil
}

// literalStart returns the text before the first placeholder.
func (t Template) literalStart() string {
	var start strings.Builder
	for _, part := range t.parts {
		if part.kind != literalPart {
			break
		}
		start.WriteString(part.text)
	}
	return start.String()
}

// Fixed reports whether every message gets the same address.
func (t Template) Fixed() bool { return len(t.parts) == 0 }

// String returns the address of a fixed template, and any other as it was written.
func (t Template) String() string {
	if t.Fixed() {
		return t.fixed
	}
	return t.text
}

// ReadsContent reports whether an address may hold a value from the body, a header or a property, which the log must not show.
func (t Template) ReadsContent() bool {
	return slices.ContainsFunc(t.parts, func(p templatePart) bool {
		return p.kind == bodyPart || p.kind == headerPart || p.kind == propertyPart || p.kind == idPart || p.kind == deathPart && p.name == deathError
	})
}

// ReadsDeath reports whether the template has a placeholder that only a dead letter can fill.
func (t Template) ReadsDeath() bool { return t.has(deathPart) }

// IsQueue reports whether the template makes the name of a RabbitMQ queue.
func (t Template) IsQueue() bool { return t.syntax == QueueSyntax }

// IsOrigin reports whether the template is {origin} and nothing else.
func (t Template) IsOrigin() bool {
	return len(t.parts) == 1 && t.parts[0].kind == originPart && t.parts[0].filter == noFilter
}

// ReadsOrigin reports whether the template has {origin}.
func (t Template) ReadsOrigin() bool { return t.has(originPart) }

// ReadsExchange reports whether the template has {exchange}.
func (t Template) ReadsExchange() bool { return t.has(exchangePart) }

func (t Template) has(kind partKind) bool {
	return slices.ContainsFunc(t.parts, func(p templatePart) bool { return p.kind == kind })
}

// mayAddTokens reports whether the value of one of t's placeholders may have dots.
func (t Template) mayAddTokens(p *templatePart) bool {
	switch {
	case p.kind == subjectPart, p.kind == tailPart:
		return true
	case p.filter == escapeFilter, p.kind == tokenPart && p.filter == noFilter:
		return false
	default:
		return p.kind == originPart || len(t.parts) == 1 || t.syntax == TextSyntax
	}
}
