package amqpwire

import (
	"crypto/sha256"
	"encoding/hex"

	"wasmrouter/engine"
)

// overflowHeader holds, as an envelope's JSON, the id, properties and headers
// that AMQP cannot hold in their own places.
const overflowHeader = "Router-Overflow"

func formatOverflow(o *engine.Envelope) string {
	// An envelope always marshals.
	text, _ := engine.Envelope{ID: o.ID, Headers: o.Headers, Properties: o.Properties}.MarshalJSON()
	return string(text)
}

// shortID stands in for an id that is too long, so that consumers can still deduplicate.
func shortID(id string) string {
	sum := sha256.Sum256([]byte(id))
	return "sha256:" + hex.EncodeToString(sum[:])
}

// restoreOverflow merges text into m. It changes nothing, and reports false,
// unless text is as the router writes it and replaces nothing in m.
func restoreOverflow(m *engine.Envelope, text string) bool {
	var o engine.Envelope
	if o.UnmarshalJSON([]byte(text)) != nil || formatOverflow(&o) != text || text == "{}" {
		return false
	}
	if (o.ID != "" && shortID(o.ID) != m.ID) || o.Properties.Priority != 0 || !o.Properties.Timestamp.IsZero() {
		return false
	}
	for _, h := range o.Headers {
		if _, taken := m.Headers.Get(h.Name); taken || engine.Live(h.Name) {
			return false
		}
	}
	merged := m.Properties
	for i, s := range o.Properties.Texts() {
		if *s == "" {
			continue
		}
		place := merged.Texts()[i]
		if *place != "" {
			return false
		}
		*place = *s
	}
	m.Properties = merged
	m.Headers = engine.Sorted(append(m.Headers, o.Headers...))
	if o.ID != "" {
		m.ID = o.ID
	}
	return true
}
