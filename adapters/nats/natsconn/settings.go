package natsconn

import (
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// InMemory reports whether a stream loses what it acked when its server stops.
func InMemory(conf *jetstream.StreamConfig) bool { return conf.Storage == jetstream.MemoryStorage }

// LevelOf returns the durability that a stream's ack stands for.
func LevelOf(conf *jetstream.StreamConfig) config.Level {
	switch {
	case InMemory(conf), conf.PersistMode == jetstream.AsyncPersistMode:
		return config.Accepted
	case conf.Replicas > 1:
		return config.Replicated
	default:
		return config.Stored
	}
}

// CopiesStreams reports whether a stream is a mirror, or has sources.
func CopiesStreams(conf *jetstream.StreamConfig) bool {
	return conf.Mirror != nil || len(conf.Sources) > 0
}

// BucketKind names the kind of bucket whose contents a stream holds, or is empty for an ordinary stream.
func BucketKind(conf *jetstream.StreamConfig) string {
	// A bucket that mirrors another has no subjects.
	isBucket := func(namePrefix, subjects string) bool {
		return strings.HasPrefix(conf.Name, namePrefix) &&
			(conf.Mirror != nil || slices.ContainsFunc(conf.Subjects, func(s string) bool { return strings.HasPrefix(s, subjects) }))
	}
	switch {
	case isBucket("KV_", "$KV."):
		return "key-value bucket"
	case isBucket("OBJ_", "$O."):
		return "object store"
	}
	return ""
}

// AnyCovers reports whether one of the filters matches all that subject matches.
func AnyCovers(filters []string, subject string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return message.SubjectCovers(filter, subject) })
}

// AnyOverlaps reports whether some subject matches both pattern and one of the filters.
func AnyOverlaps(filters []string, pattern string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return message.SubjectsOverlap(filter, pattern) })
}

// FiltersOf returns a consumer's subjects. Nil means all of them.
func FiltersOf(conf *jetstream.ConsumerConfig) []string {
	if conf.FilterSubject != "" {
		return []string{conf.FilterSubject}
	}
	return conf.FilterSubjects
}

// OrEverySubject replaces an empty list of filters by the one that matches every subject.
func OrEverySubject(filters []string) []string {
	if len(filters) == 0 {
		return []string{">"}
	}
	return filters
}

// SameSet reports whether two lists of subjects differ only in their order.
func SameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// MayEvict reports whether a stream's own settings can remove a message that is not acked.
func MayEvict(conf *jetstream.StreamConfig) bool {
	return conf.MaxAge > 0 || conf.AllowMsgTTL || conf.AllowRollup || conf.MaxMsgsPerSubject > 0 && !conf.DiscardNewPerSubject ||
		conf.Discard == jetstream.DiscardOld && (conf.MaxMsgs > 0 || conf.MaxBytes > 0)
}

// SafeFloor is a sequence up to which nothing needs delivering again.
func SafeFloor(info *jetstream.ConsumerInfo) uint64 {
	if info.NumAckPending == 0 {
		return info.Delivered.Stream
	}
	return info.AckFloor.Stream
}
