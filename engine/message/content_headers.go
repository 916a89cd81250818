package message

import (
	"slices"
	"strings"
)

// contentHeaders say the same as a property. NATS clients use the header, and RabbitMQ clients the property.
var contentHeaders = [...]struct {
	property Property
	name     string
}{{ContentType, "Content-Type"}, {ContentEncoding, "Content-Encoding"}}

// IsHeader reports whether name, in any letter case, is the header that says the same as the property.
func (p Property) IsHeader(name string) bool {
	for _, h := range contentHeaders {
		if h.property == p {
			return len(name) == len(h.name) && strings.EqualFold(name, h.name)
		}
	}
	return false
}

// updateOtherCopies gives the value that c sets for a property, or else for its header, to the other places in which m has it.
// What c itself sets is left to Apply.
func (c *Change) updateOtherCopies(m *Message, property Property) error {
	text, isSet := c.newContentText(property)
	if !isSet {
		return nil
	}
	isHeader := func(h Header) bool { return property.IsHeader(h.Name) }
	switch {
	case !slices.ContainsFunc(m.Headers, isHeader):
	case text == "":
		m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), isHeader)
	default:
		m.Headers = slices.Clone(m.Headers)
		for i := range m.Headers {
			if isHeader(m.Headers[i]) {
				m.Headers[i].Value = Text(text)
			}
		}
	}
	if _, hasProperty := m.Properties.Get(property); hasProperty {
		return m.Properties.Set(property, text)
	}
	return nil
}

// newContentText returns the last value that c sets for a property, or else for its header.
func (c *Change) newContentText(property Property) (text string, isSet bool) {
	for _, p := range slices.Backward(c.SetProperties) {
		if p.Property == property {
			return p.Text, true
		}
	}
	for _, h := range slices.Backward(c.SetHeaders) {
		if property.IsHeader(h.Name) {
			return h.Value.String(), true
		}
	}
	return "", false
}

// SetsContentEncoding reports whether c sets or clears the property content_encoding, or sets its header.
func (c *Change) SetsContentEncoding() bool {
	_, isSet := c.newContentText(ContentEncoding)
	return isSet
}
