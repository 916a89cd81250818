package guest

import "slices"

// MaxParts is the most messages that a transform may make of one.
const MaxParts = 10_000

// Result is what a transform makes of a message. Make one with Emit; the zero
// Result fails the call, so a handler cannot drop a message by accident.
type Result struct {
	Choice Choice
	Parts  []Part
}

// Emit sends these messages in place of the input. With none, it drops the input.
func Emit(parts ...Part) Result {
	if len(parts) == 0 {
		return Result{Choice: ChoiceDrop}
	}
	return Result{Choice: ChoiceSend, Parts: parts}
}

// Part is one message of a Result: the input, with these changes. Make one with
// NewBody or SameBody; the zero Part fails the call.
type Part struct {
	BodyKind BodyKind
	Body     []byte
	// RemoveHeaders is applied before SetHeaders.
	RemoveHeaders []string
	SetHeaders    []Header
	SetProperties []PropertyValue
}

// BodyKind says which body a Part has.
type BodyKind uint32

// The kinds, numbered as in the ABI.
const (
	BodyNew BodyKind = iota + 1
	BodySame
)

// Property names an AMQP property.
type Property string

// The properties that a transform can set.
const (
	ContentType     Property = "content_type"
	ContentEncoding Property = "content_encoding"
	CorrelationID   Property = "correlation_id"
	ReplyTo         Property = "reply_to"
	Expiration      Property = "expiration" // in milliseconds
	Type            Property = "type"
	AppID           Property = "app_id"
	Priority        Property = "priority"  // from 0 to 255
	Timestamp       Property = "timestamp" // in RFC 3339, or in seconds since 1970
)

// PropertyValue is a property's new value, as text.
type PropertyValue struct {
	Name  Property
	Value string
}

// NewBody is the input with another body.
func NewBody(body []byte) Part { return Part{BodyKind: BodyNew, Body: body} }

// SameBody is the input with the body that it has, which is not copied.
func SameBody() Part { return Part{BodyKind: BodySame} }

// WithHeader returns a Part that also sets a header.
func (p Part) WithHeader(name, value string) Part {
	p.SetHeaders = append(slices.Clip(p.SetHeaders), Header{name, value})
	return p
}

// WithoutHeader returns a Part that also leaves out the input's header with exactly that name.
func (p Part) WithoutHeader(name string) Part {
	p.RemoveHeaders = append(slices.Clip(p.RemoveHeaders), name)
	return p
}

// WithProperty returns a Part that also sets a property. The empty value clears it.
func (p Part) WithProperty(name Property, value string) Part {
	p.SetProperties = append(slices.Clip(p.SetProperties), PropertyValue{name, value})
	return p
}
