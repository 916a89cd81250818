package source

import (
	"strconv"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Expiry returns when a stream will delete a message for its age, by the router's
// clock, or the zero time if it never will. askedAt is when the router asked for
// the stream's info. Only the server's own times are compared with each other, so
// the two clocks may differ by any amount.
func Expiry(stream *jetstream.StreamInfo, askedAt, stored time.Time, header natsgo.Header) time.Time {
	maxAge := stream.Config.MaxAge
	if stream.Config.AllowMsgTTL {
		text := header.Get(jetstream.MsgTTLHeader)
		if strings.EqualFold(text, "never") {
			return time.Time{} // this overrides max_age
		}
		if ttl := parseTTL(text); ttl > 0 && (maxAge == 0 || ttl < maxAge) {
			maxAge = ttl
		}
	}
	if maxAge == 0 {
		return time.Time{}
	}
	return askedAt.Add(stored.Sub(stream.TimeStamp)).Add(maxAge)
}

// parseTTL reads a duration or a number of seconds, as the server does. It returns 0 for anything else.
func parseTTL(text string) time.Duration {
	if text == "" {
		return 0
	}
	if ttl, err := time.ParseDuration(text); err == nil {
		return ttl.Truncate(time.Second)
	}
	seconds, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0
	}
	return time.Duration(seconds) * time.Second
}
