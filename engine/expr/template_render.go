package expr

import (
	"fmt"
	"strings"

	"wasmrouter/engine/message"
)

// Render returns the address or the text for a message. An error is a *message.Failure,
// whose reason is transform_failed for TextSyntax and bad_address otherwise.
func (t Template) Render(in *Input) (string, error) {
	return t.render(in.Message(), func(p *templatePart) (string, *message.Failure) { return p.read(in) })
}

// Sample is Render for a made-up message of which only the subject, the origin and
// the exchange are known. Every other placeholder has the value unknown.
func (t Template) Sample(m *message.Message, unknown string) (string, error) {
	in := NewInput(m, nil)
	return t.render(m, func(p *templatePart) (string, *message.Failure) {
		switch p.kind {
		case subjectPart, tokenPart, tailPart, originPart, exchangePart:
			return p.read(in)
		default:
			return unknown, nil
		}
	})
}

func (t Template) render(m *message.Message, read func(*templatePart) (string, *message.Failure)) (string, error) {
	if t.Fixed() {
		return t.fixed, nil
	}
	if first := &t.parts[0]; t.syntax == KeySyntax && len(t.parts) == 1 && first.kind == subjectPart && first.filter == noFilter {
		return m.RoutingKey(), nil // A key that is only forwarded stays empty if it is.
	}
	values := make([]string, 0, 8) // A constant capacity keeps it off the heap.
	for i := range t.parts {
		part := &t.parts[i]
		if part.kind == literalPart {
			values = append(values, part.text)
			continue
		}
		value, failure := read(part)
		if failure == nil {
			value, failure = t.fit(part, value)
		}
		if failure != nil {
			return "", t.withReason(failure)
		}
		values = append(values, value)
	}
	address := strings.Join(values, "")
	if t.parts[0].filter == escapeFilter && t.reservation(address) != nil {
		address = escapeStart(address)
	}
	if problem := t.addressProblem(address); problem != "" {
		return "", t.withReason(badValue(t.text, "gives", address, problem))
	}
	return address, nil
}

// fit applies a placeholder's filter, and checks that the value cannot change the structure of the address.
func (t Template) fit(p *templatePart, value string) (string, *message.Failure) {
	// Not even unescape could shorten such a value enough, so no time is spent on it.
	if limit := t.syntax.maxLength(); len(value) > 3*limit {
		return "", badValue(p.text, "is", value, fmt.Sprintf("is %d bytes long, over the limit of %d", len(value), limit))
	}
	switch {
	case p.filter == escapeFilter && t.mayAddTokens(p):
		return t.syntax.escapeTokens(value), nil
	case p.filter == escapeFilter:
		return t.syntax.escapeToken(value), nil
	case p.filter == unescapeFilter:
		plain, ok := unescape(value)
		if !ok {
			return "", badValue(p.text, "is", value, "has a % without two hexadecimal digits, so escape did not make it")
		}
		value = plain
	}
	problem := t.syntax.textProblem(value)
	if !t.mayAddTokens(p) && strings.Contains(value, ".") {
		problem = "has a dot, but a value inside a longer address cannot add tokens"
	}
	if problem != "" && p.filter == noFilter {
		problem += "; write " + strings.TrimSuffix(p.text, "}") + "|escape} to allow any value"
	}
	if problem != "" {
		return "", badValue(p.text, "is", value, problem)
	}
	return value, nil
}

// badValue quotes the value of a template or a placeholder in the detail, but not in the summary.
func badValue(template, verb, value, problem string) *message.Failure {
	return &message.Failure{Detail: fmt.Sprintf("%s %s %.80q, which %s", template, verb, value, problem), Summary: template + " " + problem}
}

func (t Template) withReason(f *message.Failure) *message.Failure {
	reason := message.BadAddress
	if t.syntax == TextSyntax {
		reason = message.TransformFailed
	}
	failure := message.NewFailure(reason, f.Detail)
	failure.Summary = message.ClipDetail(f.Summary)
	return failure
}
