package message

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

// MaxNesting is how deep arrays and tables go in a Value. It is well below what
// encoding/json reads, so every value can be parked. A deeper field is KindEncoded.
const MaxNesting = 100

// binaryPrefix marks a string that JSON could not hold, or that begins with this prefix.
const binaryPrefix = "base64:"

func encodeText(s string) string {
	if utf8.ValidString(s) && !strings.HasPrefix(s, binaryPrefix) {
		return s
	}
	return binaryPrefix + base64.StdEncoding.EncodeToString([]byte(s))
}

func decodeText(s string) (string, error) {
	encoded, ok := strings.CutPrefix(s, binaryPrefix)
	if !ok {
		return s, nil
	}
	b, err := base64.StdEncoding.DecodeString(encoded)
	if err == nil && encodeText(string(b)) != s {
		err = errors.New("a plain string is written in base64")
	}
	return string(b), err
}

func appendQuoted(b []byte, s string) []byte {
	quoted, _ := json.Marshal(encodeText(s)) // A string always marshals.
	return append(b, quoted...)
}

// MarshalJSON writes text, booleans, null and arrays as themselves. Every other
// kind names itself, as in {"int32":"5"} and {"table":{"a":"b"}}.
func (v Value) MarshalJSON() ([]byte, error) { return v.appendJSON(nil), nil }

func (v Value) appendJSON(b []byte) []byte {
	switch v.kind {
	case KindText:
		return appendQuoted(b, v.text)
	case KindNull:
		return append(b, "null"...)
	case KindBool:
		return append(b, v.String()...)
	case KindArray:
		b = append(b, '[')
		for i, item := range v.members {
			if i > 0 {
				b = append(b, ',')
			}
			b = item.Value.appendJSON(b)
		}
		return append(b, ']')
	case KindTable:
		return append(v.members.appendJSON(append(b, `{"table":`...)), '}')
	default:
		return fmt.Appendf(b, `{"%s":"%s"}`, v.kind, v.Literal())
	}
}

// MarshalJSON writes an object with a member for each header.
func (h Headers) MarshalJSON() ([]byte, error) { return h.appendJSON(nil), nil }

func (h Headers) appendJSON(b []byte) []byte {
	b = append(b, '{')
	for i, header := range h {
		if i > 0 {
			b = append(b, ',')
		}
		b = header.Value.appendJSON(append(appendQuoted(b, header.Name), ':'))
	}
	return append(b, '}')
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (v *Value) UnmarshalJSON(data []byte) (err error) {
	var tree any
	err = json.Unmarshal(data, &tree)
	if err == nil {
		*v, err = valueFromJSON(tree, 0)
	}
	return err
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (h *Headers) UnmarshalJSON(data []byte) (err error) {
	var tree map[string]any
	err = json.Unmarshal(data, &tree)
	if err == nil {
		*h, err = headersFromJSON(tree, 0)
	}
	return err
}

func valueFromJSON(tree any, depth int) (Value, error) {
	if depth > MaxNesting {
		return Value{}, fmt.Errorf("a header is nested more than %d deep", MaxNesting)
	}
	switch node := tree.(type) {
	case nil:
		return Null(), nil
	case bool:
		return Bool(node), nil
	case string:
		s, err := decodeText(node)
		return Text(s), err
	case []any:
		items := make([]Value, len(node))
		for i, item := range node {
			var err error
			items[i], err = valueFromJSON(item, depth+1)
			if err != nil {
				return Value{}, err
			}
		}
		return Array(items...), nil
	case map[string]any:
		if table, ok := node["table"].(map[string]any); ok && len(node) == 1 {
			fields, err := headersFromJSON(table, depth+1)
			return Table(fields...), err
		}
		for kind, member := range node {
			// A container inside a string would escape the bound on nesting.
			if literal, ok := member.(string); ok && len(node) == 1 && kind != "array" && kind != "table" {
				if v, ok := ParseValue(kind, literal); ok {
					return v, nil
				}
			}
		}
	}
	return Value{}, errors.New(`a header value is not a string, boolean, null, array or typed value such as {"int32":"5"}`)
}

func headersFromJSON(tree map[string]any, depth int) (Headers, error) {
	fields := make([]Header, 0, len(tree))
	for key, member := range tree {
		name, err := decodeText(key)
		if err != nil {
			return nil, err
		}
		v, err := valueFromJSON(member, depth)
		if err != nil {
			return nil, err
		}
		fields = append(fields, Header{name, v})
	}
	return Sorted(fields), nil
}

// rawString is a string that keeps every byte in JSON.
type rawString string

func (s rawString) MarshalText() ([]byte, error) { return []byte(encodeText(string(s))), nil }

func (s *rawString) UnmarshalText(text []byte) error {
	plain, err := decodeText(string(text))
	*s = rawString(plain)
	return err
}

type propertiesJSON struct {
	ContentType     rawString `json:"content_type,omitempty"`
	ContentEncoding rawString `json:"content_encoding,omitempty"`
	CorrelationID   rawString `json:"correlation_id,omitempty"`
	ReplyTo         rawString `json:"reply_to,omitempty"`
	Expiration      rawString `json:"expiration,omitempty"`
	Type            rawString `json:"type,omitempty"`
	AppID           rawString `json:"app_id,omitempty"`
	Priority        uint8     `json:"priority,omitempty"`
	Timestamp       string    `json:"timestamp,omitempty"`
}

// MarshalJSON writes the properties that are set, under their AMQP names.
func (p Properties) MarshalJSON() ([]byte, error) {
	out := propertiesJSON{
		ContentType: rawString(p.ContentType), ContentEncoding: rawString(p.ContentEncoding),
		CorrelationID: rawString(p.CorrelationID), ReplyTo: rawString(p.ReplyTo), Expiration: rawString(p.Expiration),
		Type: rawString(p.Type), AppID: rawString(p.AppID), Priority: p.Priority,
	}
	if !p.Timestamp.IsZero() {
		out.Timestamp = Timestamp(p.Timestamp.Unix()).Literal()
	}
	return json.Marshal(out)
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (p *Properties) UnmarshalJSON(data []byte) error {
	var in propertiesJSON
	if err := json.Unmarshal(data, &in); err != nil {
		return err
	}
	*p = Properties{
		ContentType: string(in.ContentType), ContentEncoding: string(in.ContentEncoding),
		CorrelationID: string(in.CorrelationID), ReplyTo: string(in.ReplyTo), Expiration: string(in.Expiration),
		Type: string(in.Type), AppID: string(in.AppID), Priority: in.Priority,
	}
	if in.Timestamp != "" {
		v, ok := ParseValue(KindTime.String(), in.Timestamp)
		if !ok {
			return fmt.Errorf("timestamp %q is not in RFC 3339, in UTC and whole seconds", in.Timestamp)
		}
		p.Timestamp = time.Unix(v.Int(), 0).UTC()
	}
	return nil
}

type messageJSON struct {
	ID         rawString  `json:"id,omitempty"`
	Subject    rawString  `json:"subject,omitempty"`
	EmptyKey   bool       `json:"empty_key,omitempty"`
	Origin     rawString  `json:"origin,omitempty"`
	Exchange   rawString  `json:"exchange,omitempty"`
	Route      rawString  `json:"route,omitempty"`
	Hops       int        `json:"hops,omitempty"`
	Headers    Headers    `json:"headers,omitempty"`
	Properties Properties `json:"properties,omitzero"`
}

// MarshalJSON writes everything but the body. A struct that embeds a Message
// inherits this method and loses its other fields, so give the field a name.
func (m Message) MarshalJSON() ([]byte, error) {
	return json.Marshal(messageJSON{
		rawString(m.ID), rawString(m.Subject), m.EmptyKey, rawString(m.Origin), rawString(m.Exchange),
		rawString(m.Route), m.Hops, m.Headers, m.Properties,
	})
}

// UnmarshalJSON reads what MarshalJSON wrote, and leaves the body alone.
func (m *Message) UnmarshalJSON(data []byte) error {
	var in messageJSON
	if err := json.Unmarshal(data, &in); err != nil {
		return err
	}
	m.ID, m.Subject, m.Origin, m.Exchange, m.Route = string(in.ID), string(in.Subject), string(in.Origin), string(in.Exchange), string(in.Route)
	m.EmptyKey, m.Hops, m.Headers, m.Properties = in.EmptyKey, in.Hops, in.Headers, in.Properties
	return nil
}
