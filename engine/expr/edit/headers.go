package edit

import (
	"slices"

	"wasmrouter/engine/message"
)

// twin is a property, and the header in which NATS clients say the same.
type twin struct {
	property message.Property
	header   Path
}

var (
	contentType     = twin{message.ContentType, HeaderPath("Content-Type")}
	contentEncoding = twin{message.ContentEncoding, HeaderPath("Content-Encoding")}
)

// isSetTwice reports whether one rule sets the property and the other sets the header.
func (t twin) isSetTwice(property, header *rule) bool {
	return !property.removes() && property.path.part == inProperties && property.path.property == t.property &&
		!header.removes() && header.path.part == inHeaders && t.header.matchesHeader(header.path.header)
}

// editHeaders gives m its new headers and properties.
func (a *application) editHeaders(m *message.Message) error {
	change, err := a.change()
	if err != nil {
		return err
	}
	// A header that is set is removed too, so that no old value stays under a name in another case.
	removeHeaders(m, a.editsHeader)
	contentType.keepEqual(&change, m)
	contentEncoding.keepEqual(&change, m)
	if err := change.Apply(m); err != nil {
		return failure(err.Error(), nil) // These errors quote no value.
	}
	return nil
}

// removeHeaders leaves the headers that m shares with other copies alone.
func removeHeaders(m *message.Message, matches func(name string) bool) {
	isRemoved := func(h message.Header) bool { return matches(h.Name) }
	if slices.ContainsFunc(m.Headers, isRemoved) {
		m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), isRemoved)
	}
}

// change evaluates the headers that are set, and the properties that are set or cleared.
func (a *application) change() (message.Change, error) {
	var change message.Change
	for _, r := range a.headers {
		value, isSet, err := a.scalar(r)
		if err != nil {
			return change, err
		}
		if isSet {
			change.SetHeaders = append(change.SetHeaders, message.Header{Name: r.path.header, Value: value})
		}
	}
	for _, r := range a.properties {
		value, _, err := a.scalar(r)
		if err != nil {
			return change, err
		}
		change.SetProperties = append(change.SetProperties, message.PropertyText{Property: r.path.property, Text: value.String()})
	}
	return change, nil
}

func (e *Edits) editsHeader(name string) bool {
	return slices.ContainsFunc(e.headers, func(r *rule) bool { return r.path.matchesHeader(name) })
}

// scalar returns the new value of a header or a property, or the empty text and false if it is to have none.
func (a *application) scalar(r *rule) (value message.Value, isSet bool, err error) {
	switch {
	case r.removes():
		return value, false, nil
	case r.template != nil:
		text, err := r.template.Render(a.in)
		if err != nil {
			return value, false, r.failed(err)
		}
		return message.Text(text), true, a.take(r, len(text))
	}
	result, err := r.expression.Eval(a.in)
	if err != nil {
		return value, false, r.failed(err)
	}
	if result.IsNil() {
		return value, false, nil
	}
	value, err = result.Scalar()
	if err != nil {
		return value, false, r.failed(err)
	}
	return value, true, a.take(r, len(value.String()))
}

// keepEqual makes one of the two follow the other, if change sets only one and m has the other.
func (t twin) keepEqual(change *message.Change, m *message.Message) {
	property := slices.IndexFunc(change.SetProperties, func(p message.PropertyText) bool { return p.Property == t.property })
	header := slices.IndexFunc(change.SetHeaders, func(h message.Header) bool { return t.header.matchesHeader(h.Name) })
	_, hasProperty := m.Properties.Get(t.property)
	switch {
	case property < 0 && header >= 0 && hasProperty:
		change.SetProperties = append(change.SetProperties, message.PropertyText{Property: t.property, Text: change.SetHeaders[header].Value.String()})
	case property < 0:
	case change.SetProperties[property].Text == "":
		removeHeaders(m, t.header.matchesHeader)
	default:
		for _, h := range m.Headers {
			if t.header.matchesHeader(h.Name) {
				change.SetHeaders = append(change.SetHeaders, message.Header{Name: h.Name, Value: message.Text(change.SetProperties[property].Text)})
			}
		}
	}
}
