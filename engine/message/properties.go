package message

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Properties are the AMQP message properties that belong to the application.
type Properties struct {
	ContentType     string
	ContentEncoding string
	CorrelationID   string
	ReplyTo         string
	Expiration      string
	Type            string
	AppID           string
	Priority        uint8
	Timestamp       time.Time
}

// Texts returns pointers to the string properties, in the order of their declaration.
func (p *Properties) Texts() [7]*string {
	return [...]*string{&p.ContentType, &p.ContentEncoding, &p.CorrelationID, &p.ReplyTo, &p.Expiration, &p.Type, &p.AppID}
}

// Property is one of the fields of Properties.
type Property uint8

// The properties, in the order of their declaration.
const (
	ContentType Property = iota
	ContentEncoding
	CorrelationID
	ReplyTo
	Expiration
	Type
	AppID
	Priority
	TimestampProperty
)

var propertyNames = [...]string{"content_type", "content_encoding", "correlation_id", "reply_to", "expiration", "type", "app_id", "priority", "timestamp"}

// maxPropertyLength is AMQP's limit on a string property.
const maxPropertyLength = 255

// PropertyNames lists the names that users write, in the order of the Property values.
func PropertyNames() []string { return slices.Clone(propertyNames[:]) }

// ParseProperty returns the property that has the name.
func ParseProperty(name string) (Property, error) {
	i := slices.Index(propertyNames[:], name)
	if i < 0 {
		return 0, fmt.Errorf("%.80q is not a property: use one of %s", name, strings.Join(propertyNames[:], ", "))
	}
	return Property(i), nil
}

func (p Property) String() string { return propertyNames[p] }

// Get returns a property, or false if it is not set.
func (p *Properties) Get(which Property) (Value, bool) {
	switch which {
	case Priority:
		return Integer(p.Priority), p.Priority != 0
	case TimestampProperty:
		return Timestamp(p.Timestamp.Unix()), !p.Timestamp.IsZero()
	default:
		text := *p.Texts()[which]
		return Text(text), text != ""
	}
}

// Set sets a property from its text. The empty text clears it. An error does not quote the text.
func (p *Properties) Set(which Property, text string) error {
	switch which {
	case Priority:
		return p.setPriority(text)
	case TimestampProperty:
		return p.setTimestamp(text)
	case Expiration:
		if _, err := strconv.ParseUint(text, 10, 32); text != "" && err != nil {
			return errors.New("the property expiration must be a whole number of milliseconds, up to 4294967295")
		}
	default:
		if len(text) > maxPropertyLength {
			return fmt.Errorf("the property %s would be %d bytes long, over the limit of %d", which, len(text), maxPropertyLength)
		}
	}
	*p.Texts()[which] = text
	return nil
}

func (p *Properties) setPriority(text string) error {
	priority, err := strconv.ParseUint(text, 10, 8)
	if text != "" && err != nil {
		return errors.New("the property priority must be a whole number from 0 to 255")
	}
	p.Priority = uint8(priority)
	return nil
}

func (p *Properties) setTimestamp(text string) error {
	if text == "" {
		p.Timestamp = time.Time{}
		return nil
	}
	seconds, err := strconv.ParseInt(text, 10, 64)
	if at, notRFC3339 := time.Parse(time.RFC3339, text); notRFC3339 == nil {
		seconds, err = at.Unix(), nil
	}
	if err != nil || seconds < 0 || seconds > lastDate {
		return errors.New("the property timestamp must be a time in RFC 3339, or whole seconds since 1970")
	}
	p.Timestamp = time.Unix(seconds, 0).UTC()
	return nil
}
