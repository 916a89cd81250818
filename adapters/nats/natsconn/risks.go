package natsconn

import (
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// StreamRisks is RisksOf for a stream of which only the settings are known.
func StreamRisks(conf *jetstream.StreamConfig) []broker.Risk {
	return RisksOf(&jetstream.StreamInfo{Config: *conf})
}

// RisksOf lists the settings by which a stream discards messages that nobody has read.
// Each fix is one that the server accepts for this stream, and that leaves its publishers working.
func RisksOf(stream *jetstream.StreamInfo) []broker.Risk {
	conf := &stream.Config
	if kind := BucketKind(conf); kind != "" && (!conf.Sealed || InMemory(conf)) {
		return []broker.Risk{bucketRisk(conf, kind)}
	}
	var risks []broker.Risk
	add := func(applies bool, fix, format string, args ...any) {
		if applies {
			risks = append(risks, broker.Risk{What: fmt.Sprintf("stream %q ", conf.Name) + fmt.Sprintf(format, args...), Fix: fix})
		}
	}
	if !conf.Sealed { // no limit removes anything from a sealed stream
		add(conf.Discard == jetstream.DiscardOld && (conf.MaxMsgs > 0 || conf.MaxBytes > 0), sizeLimitFix(stream), "drops its oldest messages when it is full")
		add(conf.MaxAge > 0, EditCommand(conf, "--max-age 0"), "drops messages older than %s", conf.MaxAge)
		add(conf.MaxMsgsPerSubject > 0 && !conf.DiscardNewPerSubject, subjectLimitFix(conf),
			"keeps only the last %d messages of each subject", conf.MaxMsgsPerSubject)
		add(conf.AllowRollup, rollupFix(conf), "lets a publisher erase it with a Nats-Rollup header")
		add(conf.PersistMode == jetstream.AsyncPersistMode, StorageFix(conf), "has persist_mode async, and so acks messages before it has written them")
	}
	add(InMemory(conf), StorageFix(conf), "is kept in memory")
	return risks
}

// DeclaredAgeRisk is the risk of a max_age in `create`, while the stream does not exist.
func DeclaredAgeRisk(s config.Stream) broker.Risk {
	return broker.Risk{What: fmt.Sprintf("stream %q will drop messages older than %s", s.Name, s.MaxAge), Fix: "remove max_age from create"}
}

// EditCommand returns the command that changes a stream's settings by flags, and no other setting.
func EditCommand(conf *jetstream.StreamConfig, flags string) string {
	if conf.NoAck {
		flags += " --no-ack" // or the command would turn acks on
	}
	return "nats stream edit " + broker.ShellWord(conf.Name) + " " + flags
}

// ConsumerLimitFix says how to remove one of a stream's consumer_limits, for which the nats command has no flag.
func ConsumerLimitFix(conf *jetstream.StreamConfig, limit string) string {
	return fmt.Sprintf("remove %s from the stream's consumer_limits with nats stream edit %s --interactive", limit, broker.ShellWord(conf.Name))
}

// StorageFix says how to replace a stream that is kept in memory, or has persist_mode async.
func StorageFix(conf *jetstream.StreamConfig) string {
	setting, flag := "storage", "--storage file"
	if !InMemory(conf) {
		setting, flag = "persist_mode", "--persist-mode default"
	}
	return fmt.Sprintf("%s cannot be changed: drain it, run nats stream rm %s, and add it again with %s", setting, broker.ShellWord(conf.Name), flag)
}

// bucketRisk proposes a copy, because a bucket's clients depend on its limits and its rollups.
func bucketRisk(conf *jetstream.StreamConfig, kind string) broker.Risk {
	return broker.Risk{
		What: fmt.Sprintf("stream %q holds a NATS %s, which drops what is replaced, deleted or expired even if it has not been read", conf.Name, kind),
		Fix: fmt.Sprintf("leave its settings alone, and read a copy that keeps the changes: nats stream add %s --source %s --storage file --defaults",
			broker.ShellWord("CHANGES_"+conf.Name), broker.ShellWord(conf.Name)),
	}
}

// canRefuseWhenFull reports whether discard new suits a stream. The server forbids it with counters
// and schedules, and a copy has no publisher who would hear of the refusal.
func canRefuseWhenFull(conf *jetstream.StreamConfig) bool {
	return !conf.AllowMsgCounter && !conf.AllowMsgSchedules && !CopiesStreams(conf)
}

func sizeLimitFix(stream *jetstream.StreamInfo) string {
	conf, state := &stream.Config, &stream.State
	// Acks make no room under limits retention, so with discard new such a stream would refuse its publishers for good.
	staysFull := conf.Retention == jetstream.LimitsPolicy &&
		(conf.MaxMsgs > 0 && state.Msgs > uint64(conf.MaxMsgs)/2 || conf.MaxBytes > 0 && state.Bytes > uint64(conf.MaxBytes)/2)
	if canRefuseWhenFull(conf) && !staysFull {
		return EditCommand(conf, "--discard new")
	}
	var flags []string
	if conf.MaxMsgs > 0 {
		flags = append(flags, "--max-msgs=-1")
	}
	if conf.MaxBytes > 0 {
		flags = append(flags, "--max-bytes=-1")
	}
	return EditCommand(conf, strings.Join(flags, " "))
}

func subjectLimitFix(conf *jetstream.StreamConfig) string {
	if canRefuseWhenFull(conf) && conf.Retention != jetstream.LimitsPolicy {
		return EditCommand(conf, "--discard new --discard-per-subject")
	}
	return EditCommand(conf, "--max-msgs-per-subject=-1")
}

// rollupFix allows for the two settings with which the server turns rollups on again.
func rollupFix(conf *jetstream.StreamConfig) string {
	switch {
	case conf.AllowMsgSchedules:
		return "schedules need rollups and cannot be turned off: use a stream that does not allow schedules"
	case conf.SubjectDeleteMarkerTTL > 0:
		return EditCommand(conf, "--no-allow-rollup --subject-del-markers-ttl 0s")
	}
	return EditCommand(conf, "--no-allow-rollup")
}
