package admin

import (
	"bytes"
	"reflect"
	"unicode/utf8"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
	"wasmrouter/engine/route"
)

// PredictedMessage is one message that an output would get. Of its content, it has only what differs from the original.
type PredictedMessage struct {
	Output    string `json:"output"`
	Address   string `json:"address"`
	Exchange  string `json:"exchange,omitempty"`
	MessageID string `json:"message_id"`
	// Changed means that it is a part, or that one of the fields below is set.
	Changed bool `json:"changed"`

	// A changed body is decompressed. It is in Body if it is UTF-8, and otherwise in BinaryBody.
	Body           *string                  `json:"body,omitempty"`
	BinaryBody     []byte                   `json:"body_base64,omitempty"`
	Headers        map[string]message.Value `json:"headers,omitempty"`
	RemovedHeaders []string                 `json:"removed_headers,omitempty"`
	// Properties has the empty text for one that is removed.
	Properties map[string]string `json:"properties,omitempty"`
}

func predictMessage(original *message.Message, sent route.SentMessage) PredictedMessage {
	m := sent.Message
	p := changedMetadata(original, m)
	p.Output, p.Address, p.Exchange, p.MessageID = sent.Output, sent.Address, sent.Exchange, m.ID
	bodyChanged := !bytes.Equal(m.Body, original.Body)
	if bodyChanged {
		p.setBody(m)
	}
	p.Changed = bodyChanged || m.ID != original.ID || len(p.Headers)+len(p.RemovedHeaders)+len(p.Properties) > 0
	return p
}

// changedMetadata fills in only the headers and properties.
func changedMetadata(original, m *message.Message) PredictedMessage {
	p := PredictedMessage{Headers: map[string]message.Value{}, Properties: map[string]string{}}
	for _, header := range m.Headers {
		if before, ok := original.Headers.Get(header.Name); !ok || !reflect.DeepEqual(before, header.Value) {
			p.Headers[header.Name] = header.Value
		}
	}
	for _, header := range original.Headers {
		if _, ok := m.Headers.Get(header.Name); !ok {
			p.RemovedHeaders = append(p.RemovedHeaders, header.Name)
		}
	}
	for i, name := range message.PropertyNames() {
		if after := propertyText(&m.Properties, message.Property(i)); after != propertyText(&original.Properties, message.Property(i)) {
			p.Properties[name] = after
		}
	}
	return p
}

func (p *PredictedMessage) setBody(m *message.Message) {
	body, err := expr.Decompress(m.Properties.ContentEncoding, m.Body)
	if err != nil {
		body = m.Body // It is not what its content_encoding says, and would be sent as it is.
	}
	if utf8.Valid(body) {
		p.Body = new(string(body))
	} else {
		p.BinaryBody = body
	}
}
