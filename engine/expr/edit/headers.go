package edit

import (
	"slices"

	"wasmrouter/engine/message"
)

// editHeaders gives m its new headers and properties.
func (a *application) editHeaders(m *message.Message) error {
	change, err := a.change()
	if err != nil {
		return err
	}
	// A header that is set is removed too, so that no old value stays under a name in another case.
	removeHeaders(m, a.EditsHeader)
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

// EditsHeader reports whether the edits set or remove the header of that name, in any case.
func (e *Edits) EditsHeader(name string) bool {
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
