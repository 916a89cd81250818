package natswire

import (
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// sourceHeader is what a stream adds to each message that it copies from one of its sources.
const sourceHeader = "Nats-Stream-Source"

// IsDeleteMarker reports whether a stream wrote the message itself, to say that a subject's last
// message is gone. It must be exactly as the server writes one, because a producer can set any of the headers.
func IsDeleteMarker(msg *nats.Msg) bool {
	if len(msg.Data) > 0 || len(msg.Header) < 3 {
		return false
	}
	for name, values := range msg.Header {
		switch name {
		case jetstream.MarkerReasonHeader, jetstream.MsgTTLHeader, jetstream.MsgRollup, sourceHeader:
		default:
			return false
		}
		if len(values) != 1 {
			return false
		}
	}
	switch msg.Header.Get(jetstream.MarkerReasonHeader) {
	case "MaxAge", "Purge", "Remove":
		return msg.Header.Get(jetstream.MsgTTLHeader) != "" && msg.Header.Get(jetstream.MsgRollup) == jetstream.MsgRollupSubject
	}
	return false
}
