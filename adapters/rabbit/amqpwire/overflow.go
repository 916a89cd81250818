package amqpwire

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"io"
	"reflect"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

const (
	// overflowHeader holds, as a message's JSON, the id, properties and headers
	// that AMQP cannot hold in their own places, or that a stream would not keep there.
	overflowHeader = "Router-Overflow"
	// compressedPrefix starts an overflow that is gzip in base64, because it did not fit the frame as JSON.
	compressedPrefix = "gzip:"
	// maxCompressedJSON bounds what a compressed overflow expands to.
	maxCompressedJSON = 1 << 20
)

func formatOverflow(o *message.Message) string {
	// A message always marshals.
	text, _ := message.Message{ID: o.ID, Headers: o.Headers, Properties: o.Properties}.MarshalJSON()
	return string(text)
}

// compressOverflow returns text itself if compressing does not help.
func compressOverflow(text string) string {
	if len(text) > maxCompressedJSON {
		return text
	}
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, _ = io.WriteString(w, text) // a bytes.Buffer does not fail
	_ = w.Close()
	if short := compressedPrefix + base64.StdEncoding.EncodeToString(compressed.Bytes()); len(short) < len(text) {
		return short
	}
	return text
}

// overflowText also takes bytes, which is how a stream of RabbitMQ 3.13 delivers a long string.
func overflowText(headers amqp.Table) (string, bool) {
	switch field := headers[overflowHeader].(type) {
	case string:
		return field, true
	case []byte:
		return string(field), true
	default:
		return "", false
	}
}

// parseOverflow fails unless text is as the router writes it.
func parseOverflow(text string) (o message.Message, ok bool) {
	if encoded, compressed := strings.CutPrefix(text, compressedPrefix); compressed {
		r, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
		if err != nil {
			return o, false
		}
		plain, err := io.ReadAll(io.LimitReader(r, maxCompressedJSON+1))
		if err != nil || len(plain) > maxCompressedJSON {
			return o, false
		}
		text = string(plain)
	}
	if o.UnmarshalJSON([]byte(text)) != nil || formatOverflow(&o) != text || text == "{}" {
		return o, false
	}
	return o, o.Properties.Priority == 0 && o.Properties.Timestamp.IsZero()
}

// shortID stands in for an id that is too long, so that consumers can still deduplicate.
func shortID(id string) string {
	sum := sha256.Sum256([]byte(id))
	return "sha256:" + hex.EncodeToString(sum[:])
}

// restoreOverflow merges text into m. It changes nothing, and reports false, unless text
// is as the router writes it and replaces nothing in m but what a stream has changed.
func restoreOverflow(m *message.Message, text string) bool {
	o, ok := parseOverflow(text)
	if !ok || o.ID != "" && shortID(o.ID) != m.ID && !isCopiedID(o.ID, m.ID) {
		return false
	}
	headers, ok := mergeHeaders(m.Headers, o.Headers)
	if !ok {
		return false
	}
	merged := m.Properties
	for i, s := range o.Properties.Texts() {
		if *s == "" {
			continue
		}
		place := merged.Texts()[i]
		if *place != "" && !isCopiedID(*s, *place) {
			return false
		}
		*place = *s
	}
	m.Properties, m.Headers = merged, headers
	if o.ID != "" {
		m.ID = o.ID
	}
	return true
}

// mergeHeaders adds the headers of an overflow to those of its message. Where the
// message has one of which the overflow holds a copy, the message's value counts,
// since an application may have set it. The copy only undoes a stream's change.
func mergeHeaders(own, overflow message.Headers) (message.Headers, bool) {
	var added, replaced []message.Header
	for _, h := range overflow {
		value, taken := own.Get(h.Name)
		switch effect := headerEffect(h); {
		case message.IsActive(h.Name), taken && effect != changed && effect != dropped:
			return nil, false
		case !taken:
			added = append(added, h)
		case reflect.DeepEqual(value, afterStream(h.Value)):
			replaced = append(replaced, h)
		}
	}
	return message.Sorted(append(own.With(replaced...), added...)), true
}
