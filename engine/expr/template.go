package expr

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"wasmrouter/engine/expr/internal/eval"
	"wasmrouter/engine/message"
)

// Syntax is the kind of address that a Template makes.
type Syntax uint8

// The syntaxes.
const (
	SubjectSyntax Syntax = iota // a NATS subject
	KeySyntax                   // an AMQP routing key
	QueueSyntax                 // a RabbitMQ queue's name
)

// maxAddress is far under NATS's 4 KiB control line. A longer line closes the connection.
const maxAddress = 1024

// Template is an address with placeholders. The zero Template is the fixed, empty address.
type Template struct {
	text   string
	syntax Syntax
	// A template without placeholders has no parts, and has its address in fixed.
	parts []addressPart
	fixed string
}

type partKind uint8

const (
	literalPart partKind = iota
	subjectPart
	tokenPart
	tailPart
	headerPart
	originPart
)

type addressPart struct {
	kind partKind
	// text is the literal, or the placeholder with its braces.
	text   string
	header string
	token  int
}

// ParseTemplate reads an address. A doubled brace stands for a literal one, and a wildcard in braces for that character.
func ParseTemplate(text string, syntax Syntax) (Template, error) {
	parts, err := splitTemplate(text)
	if err != nil {
		return Template{}, err
	}
	t := Template{text: text, syntax: syntax}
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
	var problem string
	switch {
	case sample.Len() == 0 && syntax != KeySyntax:
		problem = "is empty"
	case syntax == SubjectSyntax:
		problem = syntax.tokenProblem(sample.String())
	}
	if problem == "" && (syntax == SubjectSyntax || !t.Fixed()) {
		problem = syntax.addressProblem(sample.String())
	}
	if problem != "" {
		return Template{}, fmt.Errorf("the address %.80q %s: %s", text, problem, syntax.advice())
	}
	return t, nil
}

// advice says what an address may be.
func (s Syntax) advice() string {
	if s == SubjectSyntax {
		return `write plain tokens joined by single dots, such as "orders.new" or "orders.{subject}"`
	}
	return `begin it with a short word of your own, such as "orders.{subject}"`
}

func splitTemplate(text string) ([]addressPart, error) {
	var parts []addressPart
	for text != "" {
		part, length := addressPart{}, strings.IndexAny(text, "{}")
		switch {
		case length < 0:
			part.text, length = text, len(text)
		case length > 0:
			part.text = text[:length]
		case strings.HasPrefix(text, "{{"), strings.HasPrefix(text, "}}"):
			part.text, length = text[:1], 2
		default:
			length = strings.IndexByte(text, '}') + 1
			if length < 2 {
				return nil, errors.New("a brace has no partner: close the placeholder, or double the brace to mean it literally")
			}
			var ok bool
			part, ok = parsePlaceholder(text[:length])
			if !ok {
				return nil, unknownPlaceholder(text[:length])
			}
			if err := eval.CheckHeader(part.header); err != nil {
				return nil, err
			}
		}
		parts, text = append(parts, part), text[length:]
	}
	return parts, nil
}

func parsePlaceholder(text string) (addressPart, bool) {
	name, argument, dotted := strings.Cut(text[1:len(text)-1], ".")
	switch {
	case text == "{#}", text == "{*}", text == "{>}":
		return addressPart{kind: literalPart, text: name}, true
	case name == "origin" && !dotted:
		return addressPart{kind: originPart, text: text}, true
	case name == "subject" && !dotted:
		return addressPart{kind: subjectPart, text: text}, true
	case name == "header":
		return addressPart{kind: headerPart, text: text, header: argument}, argument != "" && !strings.Contains(argument, "{")
	case name == "subject":
		kind := tokenPart
		digits, tail := strings.CutSuffix(argument, "..")
		if tail {
			kind = tailPart
		}
		token, err := strconv.ParseUint(digits, 10, 16)
		return addressPart{kind: kind, text: text, token: int(token)}, err == nil && token > 0
	}
	return addressPart{}, false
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

// Headers returns the names of the headers that the template reads.
func (t Template) Headers() []string {
	var names []string
	for _, part := range t.parts {
		if part.kind == headerPart {
			names = append(names, part.header)
		}
	}
	return names
}

// Pattern returns a NATS filter that covers every address the template can make.
func (t Template) Pattern() string {
	if t.Fixed() {
		return t.fixed
	}
	var tokens []string
	token, hasWildcard := "", false
	finish := func() {
		if hasWildcard {
			token = "*"
		}
		tokens, token, hasWildcard = append(tokens, token), "", false
	}
	for _, part := range t.parts {
		switch part.kind {
		case literalPart:
			for i, piece := range strings.Split(part.text, ".") {
				if i > 0 {
					finish()
				}
				token += piece
			}
		case tokenPart, headerPart:
			hasWildcard = true
		case subjectPart, tailPart, originPart:
			return strings.Join(append(tokens, ">"), ".")
		}
	}
	finish()
	return strings.Join(tokens, ".")
}

// Render returns the address for a message. An error is a *message.Failure.
func (t Template) Render(m *message.Message) (string, error) {
	if t.Fixed() {
		return t.fixed, nil
	}
	// Nothing in a published routing key instructs RabbitMQ, so a key that is
	// only forwarded may be anything.
	if t.syntax == KeySyntax && len(t.parts) == 1 && t.parts[0].kind == subjectPart {
		return m.RoutingKey(), nil
	}
	values := make([]string, 0, 8) // A constant capacity keeps it off the heap.
	for _, part := range t.parts {
		value, err := part.render(m, t.syntax)
		if err != nil {
			return "", err
		}
		values = append(values, value)
	}
	address := strings.Join(values, "")
	if problem := t.syntax.addressProblem(address); problem != "" {
		return "", badValue(t.text, "gives", address, problem)
	}
	return address, nil
}

func (p addressPart) render(m *message.Message, syntax Syntax) (string, error) {
	var value string
	switch p.kind {
	case literalPart:
		return p.text, nil
	case subjectPart:
		value = m.Subject
	case originPart:
		value = m.Origin
	case tokenPart, tailPart:
		value = m.Subject
		for range p.token - 1 {
			var more bool
			_, value, more = strings.Cut(value, ".")
			if !more {
				return "", badAddress(fmt.Sprintf("%s: the subject %.80q has no token %d", p.text, m.Subject, p.token))
			}
		}
		if p.kind == tokenPart {
			value, _, _ = strings.Cut(value, ".")
		}
	case headerPart:
		header, ok := m.Headers.Get(p.header)
		if !ok {
			return "", badAddress(p.text + ": the message has no such header")
		}
		value = header.String()
		if strings.Contains(value, ".") {
			return "", badValue(p.text, "is", value, "has a dot: a header cannot add tokens")
		}
	}
	if problem := syntax.tokenProblem(value); problem != "" {
		return "", badValue(p.text, "is", value, problem)
	}
	return value, nil
}

// badAddress takes a detail that holds no value from a header.
func badAddress(detail string) *message.Failure {
	failure := message.NewFailure(message.BadAddress, detail)
	failure.Summary = failure.Detail
	return failure
}

// badValue quotes the value of a template or a placeholder in the detail, but not in the summary.
func badValue(template, verb, value, problem string) *message.Failure {
	failure := message.NewFailure(message.BadAddress, fmt.Sprintf("%s %s %.80q, which %s", template, verb, value, problem))
	failure.Summary = template + " " + problem
	return failure
}

// tokenProblem says why text is not a run of plain tokens, or returns "".
func (s Syntax) tokenProblem(text string) string {
	switch {
	case text == "":
		return "is empty"
	case !utf8.ValidString(text):
		return "is not UTF-8"
	case strings.ContainsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }):
		return "has white space or a control character"
	}
	for token := range strings.SplitSeq(text, ".") {
		switch {
		case token == "":
			return "has an empty token"
		case token == "*", token == ">", token == "#" && s != SubjectSyntax:
			return "has a wildcard"
		}
	}
	return ""
}

// addressProblem says why a whole address is not allowed, or returns "". It
// looks at the whole because a prefix can be made of several parts.
func (s Syntax) addressProblem(address string) string {
	switch {
	case len(address) > maxAddress:
		return fmt.Sprintf("is %d bytes long, over the limit of %d", len(address), maxAddress)
	case strings.HasPrefix(address, "$"), strings.HasPrefix(address, "_INBOX"):
		return "begins with $ or _INBOX, kept for NATS itself"
	case s == QueueSyntax && strings.HasPrefix(address, "amq."):
		return `begins with "amq.", kept for RabbitMQ itself`
	case s == QueueSyntax && strings.HasPrefix(address, "router."):
		return `begins with "router.", kept for the router's own queues`
	}
	return ""
}
