package nats

import (
	"strconv"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// expiry returns when a stream will delete a message for its age, by the router's
// clock, or the zero time if it never will. askedAt is when the router asked for
// the stream's info. Only the server's own times are compared with each other, so
// the two clocks may differ by any amount.
func expiry(stream *jetstream.StreamInfo, askedAt, stored time.Time, header natsgo.Header) time.Time {
	life := stream.Config.MaxAge
	if stream.Config.AllowMsgTTL {
		text := header.Get(jetstream.MsgTTLHeader)
		if strings.EqualFold(text, "never") {
			return time.Time{} // this overrides max_age
		}
		if ttl := parseTTL(text); ttl > 0 && (life == 0 || ttl < life) {
			life = ttl
		}
	}
	if life == 0 {
		return time.Time{}
	}
	return askedAt.Add(stored.Sub(stream.TimeStamp)).Add(life)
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

// earliest returns the earlier of two expiry times, of which a zero one means never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// evicts reports whether a stream's own settings can remove a message that is not acked.
func evicts(conf *jetstream.StreamConfig) bool {
	return conf.MaxAge > 0 || conf.AllowMsgTTL || conf.AllowRollup || conf.MaxMsgsPerSubject > 0 && !conf.DiscardNewPerSubject ||
		conf.Discard == jetstream.DiscardOld && (conf.MaxMsgs > 0 || conf.MaxBytes > 0)
}
