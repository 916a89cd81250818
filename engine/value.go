package engine

// Value is a header's value, with its AMQP type.
type Value struct{ text string }

// Text returns a string value.
func Text(s string) Value { return Value{text: s} }

// String returns the value as plain text.
func (v Value) String() string { return v.text }
