package message

import (
	"errors"
	"fmt"
	"slices"
)

// Change is what an edit or a guest does to the headers and properties of a message.
// Both go through Apply, so neither can set what the other cannot.
type Change struct {
	// RemoveHeaders is applied before SetHeaders.
	RemoveHeaders []string
	SetHeaders    []Header
	SetProperties []PropertyText
}

// PropertyText is a property's new value, as Properties.Set takes it.
type PropertyText struct {
	Property Property
	Text     string
}

// CheckSettable refuses the name of a header that neither an edit nor a guest may set.
func CheckSettable(name string) error {
	switch {
	case name == "":
		return errors.New("a header must have a name")
	case IsReserved(name):
		return fmt.Errorf("the header %.80q is reserved, because the router or a broker acts on it", name)
	}
	return nil
}

// Apply changes m, which must be the caller's own copy. It leaves the headers that m shares with other copies alone.
// If c sets only one of Content-Type and content_type, and m has the other, that one follows. So it is with Content-Encoding.
func (c *Change) Apply(m *Message) error {
	for _, h := range c.SetHeaders {
		if err := CheckSettable(h.Name); err != nil {
			return err
		}
	}
	if len(c.RemoveHeaders) > 0 {
		m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h Header) bool { return slices.Contains(c.RemoveHeaders, h.Name) })
	}
	for _, h := range contentHeaders {
		if err := c.updateOtherCopies(m, h.property); err != nil {
			return err
		}
	}
	if len(c.SetHeaders) > 0 {
		m.Headers = m.Headers.With(c.SetHeaders...)
	}
	for _, p := range c.SetProperties {
		if err := m.Properties.Set(p.Property, p.Text); err != nil {
			return err
		}
	}
	return nil
}
