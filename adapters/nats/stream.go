package nats

import (
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// volatile reports whether a stream loses what it acked when its server stops.
func volatile(conf *jetstream.StreamConfig) bool { return conf.Storage == jetstream.MemoryStorage }

// level rates a stream's ack.
func level(conf *jetstream.StreamConfig) config.Level {
	switch {
	case volatile(conf):
		return config.Accepted
	case conf.Replicas > 1:
		return config.Replicated
	default:
		return config.Stored
	}
}

// streamRisks lists the settings by which a stream discards messages that nobody has read.
func streamRisks(conf *jetstream.StreamConfig) []broker.Risk {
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
	if volatile(conf) {
		risks = append(risks, broker.Risk{
			What: fmt.Sprintf("stream %q is kept in memory", conf.Name),
			Fix:  "storage cannot be changed: drain it, run nats stream rm " + broker.ShellWord(conf.Name) + ", and add it again with --storage file",
		})
	}
	return risks
}

func anyCovers(filters []string, subject string) bool {
	for _, filter := range filters {
		if message.SubjectCovers(filter, subject) {
			return true
		}
	}
	return false
}

func anyOverlaps(filters []string, pattern string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return message.SubjectsOverlap(filter, pattern) })
}

// filtersOf returns a consumer's subjects. Nil means all of them.
func filtersOf(conf *jetstream.ConsumerConfig) []string {
	if conf.FilterSubject != "" {
		return []string{conf.FilterSubject}
	}
	return conf.FilterSubjects
}
