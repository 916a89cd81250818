package natsconn

import (
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// InMemory reports whether a stream loses what it acked when its server stops.
func InMemory(conf *jetstream.StreamConfig) bool { return conf.Storage == jetstream.MemoryStorage }

// LevelOf returns the durability that a stream's ack stands for.
func LevelOf(conf *jetstream.StreamConfig) config.Level {
	switch {
	case InMemory(conf):
		return config.Accepted
	case conf.Replicas > 1:
		return config.Replicated
	default:
		return config.Stored
	}
}

// StreamRisks lists the settings by which a stream discards messages that nobody has read.
func StreamRisks(conf *jetstream.StreamConfig) []broker.Risk {
	var risks []broker.Risk
	add := func(applies bool, flags, format string, args ...any) {
		if applies {
			risks = append(risks, broker.Risk{
				What: fmt.Sprintf("stream %q ", conf.Name) + fmt.Sprintf(format, args...),
				Fix:  "nats stream edit " + broker.ShellWord(conf.Name) + " " + flags,
			})
		}
	}
	add(conf.Discard == jetstream.DiscardOld && (conf.MaxMsgs > 0 || conf.MaxBytes > 0),
		"--discard new", "drops its oldest messages when it is full")
	add(conf.MaxAge > 0, "--max-age 0", "drops messages older than %s", conf.MaxAge)
	add(conf.MaxMsgsPerSubject > 0 && !conf.DiscardNewPerSubject,
		"--discard new --discard-per-subject", "keeps only the last %d messages of each subject", conf.MaxMsgsPerSubject)
	add(conf.AllowRollup, "--no-allow-rollup", "lets a publisher erase it with a Nats-Rollup header")
	if InMemory(conf) {
		risks = append(risks, broker.Risk{
			What: fmt.Sprintf("stream %q is kept in memory", conf.Name),
			Fix:  "storage cannot be changed: drain it, run nats stream rm " + broker.ShellWord(conf.Name) + ", and add it again with --storage file",
		})
	}
	return risks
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
