package tail

import (
	"cmp"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/export"
	"wasmrouter/engine/message"
)

// These bound the parts of a sample.
const (
	maxBodyBytes   = 8 << 10
	maxHeaderBytes = 4 << 10
	maxTextBytes   = 512
)

// Sample is one message, as it came from its source, and where it went.
type Sample struct {
	At      time.Time `json:"at"`
	Route   string    `json:"route"`
	Replica string    `json:"replica"`
	// Outcome is the name of a broker.Disposition, or a broker.RequestOutcome.
	Outcome string `json:"outcome"`
	// To has this attempt's publishes, and OmittedTo counts those that are left out.
	To        []Send `json:"to,omitempty"`
	OmittedTo int    `json:"omitted_to,omitempty"`
	// Reason, Detail and Output are as in a parked record.
	Reason   message.Reason `json:"reason,omitempty"`
	Detail   string         `json:"detail,omitempty"`
	Output   string         `json:"output,omitempty"`
	Attempts int            `json:"attempts,omitempty"`
	// Delay is until a retried or deferred message comes again, and Took is how long a request took.
	Delay    time.Duration `json:"delay_ns,omitempty"`
	Took     time.Duration `json:"took_ns,omitempty"`
	ParkedID uint64        `json:"parked_id,omitempty"`

	Sequence       uint64           `json:"sequence,omitempty"`
	Message        *message.Message `json:"message"`
	OmittedHeaders int              `json:"omitted_headers,omitempty"`
	BodySize       int              `json:"body_size"`
	// A sample has its Body, or else a BodyStart. So nothing that reads exports can take a clipped body for a whole one.
	*export.Body
	BodyStart []byte `json:"body_start,omitempty"`
}

// Send is one publish to an output.
type Send struct {
	Output string `json:"output"`
	// Exchange is set if the output's exchange is a template.
	Exchange string `json:"exchange,omitempty"`
	Address  string `json:"address"`
	// Outcome is empty for a request, and for a publish that was never tried.
	Outcome broker.Outcome `json:"outcome,omitempty"`
	Cause   broker.Cause   `json:"cause,omitempty"`
}

// ShownBody returns as much of the body as the sample has.
func (s *Sample) ShownBody() []byte {
	if s.Body == nil {
		return s.BodyStart
	}
	return s.Base64
}

func newSample(route, replica string, o *delivery.Outcome) *Sample {
	s := &Sample{
		At: o.At.UTC(), Route: route, Replica: replica, Outcome: cmp.Or(string(o.Request), o.Disposition.String()), OmittedTo: o.MoreSends,
		Attempts: o.Attempts, Delay: o.Delay, Took: o.Took, ParkedID: o.RecordID, Sequence: o.Sequence, BodySize: len(o.Message.Body),
	}
	for _, send := range o.Sends {
		s.To = append(s.To, Send{send.Output, clip(send.Exchange), clip(send.Address), send.Evidence.Outcome, send.Evidence.Cause})
	}
	switch {
	case o.Failure != nil:
		s.Reason, s.Detail, s.Output = o.Failure.Reason, o.Failure.Detail, o.Failure.Output
	case o.Disposition == broker.Dropped:
		s.Detail = `no output takes it, by a guest's choice or by unmatched = "drop"`
	case o.Disposition == broker.Ignored:
		s.Detail = "it came from a route that ignore_from names"
	}
	s.Message, s.OmittedHeaders = clipMessage(o.Message)
	if s.BodySize > maxBodyBytes {
		s.BodyStart = o.Message.Body[:maxBodyBytes]
	} else {
		s.Body = new(export.NewBody(o.Message.Body))
	}
	return s
}

func clip(text string) string {
	if len(text) <= maxTextBytes {
		return text
	}
	return message.Clip(text, maxTextBytes)
}

// clipMessage returns a copy with bounded texts, and with the headers that fit.
func clipMessage(m *message.Message) (clipped *message.Message, omittedHeaders int) {
	clipped = new(*m)
	clipped.ID, clipped.Subject, clipped.Route, clipped.Headers = clip(m.ID), clip(m.Subject), clip(m.Route), nil
	for _, text := range clipped.Properties.Texts() {
		*text = clip(*text)
	}
	room := maxHeaderBytes
	for _, header := range m.Headers {
		value, _ := header.Value.MarshalJSON() // it never fails
		if size := len(header.Name) + len(value) + len(`"":,`); size <= room {
			clipped.Headers, room = append(clipped.Headers, header), room-size
		}
	}
	return clipped, len(m.Headers) - len(clipped.Headers)
}
