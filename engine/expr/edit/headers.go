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

// change works out the new headers and properties.
func (a *application) change() (message.Change, error) {
	var change message.Change
	// A header that is set is removed too, so that no old value stays under a name in another case.
	for _, h := range a.in.Message().Headers {
		if a.editsHeader(h.Name) {
			change.RemoveHeaders = append(change.RemoveHeaders, h.Name)
		}
	}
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
	a.keepEqual(contentType, &change)
	a.keepEqual(contentEncoding, &change)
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

// keepEqual makes one of a pair follow the other, if the edits set only one and the message has the other.
func (a *application) keepEqual(pair twin, change *message.Change) {
	original := a.in.Message()
	property := slices.IndexFunc(change.SetProperties, func(p message.PropertyText) bool { return p.Property == pair.property })
	if property < 0 {
		header := slices.IndexFunc(change.SetHeaders, func(h message.Header) bool { return pair.header.matchesHeader(h.Name) })
		if _, has := original.Properties.Get(pair.property); has && header >= 0 {
			change.SetProperties = append(change.SetProperties, message.PropertyText{Property: pair.property, Text: change.SetHeaders[header].Value.String()})
		}
		return
	}
	text := change.SetProperties[property].Text
	for _, h := range original.Headers {
		switch {
		case !pair.header.matchesHeader(h.Name), a.editsHeader(h.Name):
		case text == "":
			change.RemoveHeaders = append(change.RemoveHeaders, h.Name)
		default:
			change.SetHeaders = append(change.SetHeaders, message.Header{Name: h.Name, Value: message.Text(text)})
		}
	}
}
