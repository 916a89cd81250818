package expr

import (
	"fmt"
	"strconv"
	"strings"

	"wasmrouter/engine/expr/internal/rawjson"
	"wasmrouter/engine/message"
)

// read returns a placeholder's value before its filter. The failure's reason is not set.
func (p *templatePart) read(in *Input) (string, *message.Failure) {
	m := in.Message()
	switch p.kind {
	case subjectPart, tokenPart, tailPart:
		return p.readSubject(m)
	case originPart:
		if m.Origin == "" && in.Death() != nil {
			return "", p.noValue("the dead letter has no origin, as its headers name no queue: " + message.NoOriginAdvice)
		}
		if m.Origin == "" {
			return "", p.noValue("the message has no origin")
		}
		return m.Origin, nil
	case exchangePart:
		return m.Exchange, nil
	case idPart:
		return m.ID, nil
	case headerPart:
		if value, ok := m.Headers.Get(p.name); ok {
			return value.String(), nil
		}
		return "", p.noValue("the message has no such header")
	case propertyPart:
		if value, ok := m.Properties.Get(p.property); ok {
			return value.String(), nil
		}
		return "", p.noValue("the message has no such property")
	case deathPart:
		return p.readDeath(in.Death())
	default:
		return p.readBody(in)
	}
}

func (p *templatePart) readSubject(m *message.Message) (string, *message.Failure) {
	subject := m.Subject
	if p.filter == escapeFilter {
		subject = m.RoutingKey() // The empty key has an escaped form, so it needs no queue's name in its place.
	}
	value := subject
	for range p.token - 1 {
		var more bool
		_, value, more = strings.Cut(value, ".")
		if !more {
			return "", p.noValue(fmt.Sprintf("the subject %.80q has no token %d", subject, p.token))
		}
	}
	if p.kind == tokenPart {
		value, _, _ = strings.Cut(value, ".")
	}
	return value, nil
}

func (p *templatePart) readDeath(d *message.Death) (string, *message.Failure) {
	if d == nil {
		return "", p.noValue("the message is not a dead letter")
	}
	if value, ok := d.Field(p.name); ok {
		return value.String(), nil
	}
	return "", p.noValue("the dead letter has no such field")
}

func (p *templatePart) readBody(in *Input) (string, *message.Failure) {
	value, err := in.Document()
	if err != nil {
		return "", &message.Failure{Detail: p.text + ": " + err.Error(), Summary: p.text + ": the body cannot be read as JSON"}
	}
	if value == "" {
		return "", p.noValue("the body is empty")
	}
	for i, step := range p.path {
		var found bool
		value, found = descend(value, step)
		if !found {
			return "", p.noValue(fmt.Sprintf("the body has nothing at %.80q", strings.Join(p.path[:i+1], ".")))
		}
	}
	switch value.Kind() {
	case rawjson.Null:
		return "", p.noValue("the value is null")
	case rawjson.Object:
		return "", p.noValue("the value is an object, and not a text, a number or a boolean")
	case rawjson.Array:
		return "", p.noValue("the value is a list, and not a text, a number or a boolean")
	case rawjson.String:
		return value.Text(), nil
	default:
		return string(value), nil
	}
}

// descend returns the member of an object that step names, or the element of a list that it numbers.
func descend(value rawjson.Value, step string) (rawjson.Value, bool) {
	if value.Kind() == rawjson.Object {
		return value.Member(step)
	}
	index, err := strconv.ParseUint(step, 10, 32)
	if err != nil || value.Kind() != rawjson.Array {
		return "", false
	}
	elements := value.Elements()
	for ; ; index-- {
		if element, found := elements.Next(); !found || index == 0 {
			return element, found
		}
	}
}

// noValue takes a text that holds no value from a body or a header.
func (p *templatePart) noValue(why string) *message.Failure {
	text := p.text + ": " + why
	return &message.Failure{Detail: text, Summary: text}
}
