package output

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// target is one stream that an output can reach.
type target struct {
	conf   jetstream.StreamConfig
	seenAt time.Time
	level  config.Level
	risks  []broker.Risk
	// lastSequence is the highest that the stream is known to have used. mayBeReplaced means that it has acked a lower one since.
	lastSequence  uint64
	mayBeReplaced bool
	// subjectCount is on how many subjects the stream has messages.
	subjectCount uint64
	// unfit is nil if the output may publish to the stream.
	unfit *unfitness
	// stale means that the stream has refused a message, and may have changed since it was seen.
	stale bool
	// toCreate means that the stream is only declared so far.
	toCreate bool
	// transform is nil unless the stream changes subjects.
	transform *subjectTransform
	// consumers are an interest stream's consumers, oldest first.
	consumers []interestConsumer
}

// unfitness says why an output must not publish to a stream.
type unfitness struct {
	// key is the key of the routes file that the error names, and problem follows the stream's name.
	key, problem, fix string
}

func (o *Output) newTarget(info *jetstream.StreamInfo) *target {
	t := &target{
		conf: info.Config, seenAt: time.Now(), level: natsconn.LevelOf(&info.Config), risks: natsconn.RisksOf(info),
		transform: newSubjectTransform(info.Config.SubjectTransform), subjectCount: info.State.NumSubjects, lastSequence: info.State.LastSeq,
	}
	t.unfit = o.judge(t)
	return t
}

// judge returns nil for a stream that can keep the output's messages as it requires.
func (o *Output) judge(t *target) *unfitness {
	const useAnother = "send to another stream"
	key, conf := o.conf.Key, &t.conf
	switch kind := natsconn.BucketKind(conf); {
	case kind != "":
		return &unfitness{key, "holds a NATS " + kind + ", which only its own clients can write", useAnother}
	case conf.Mirror != nil:
		return &unfitness{key, "is a mirror, and takes no publishes", fmt.Sprintf("send to its origin, stream %q", conf.Mirror.Name)}
	case conf.Sealed:
		return &unfitness{key, "is sealed, and will never take another message", useAnother}
	case conf.AllowMsgCounter:
		return &unfitness{key, "holds counters, and takes nothing but increments", useAnother}
	case conf.NoAck && natsconn.AnyOverlaps(conf.Subjects, "$SYS.REQ.>"):
		return &unfitness{key, "takes the server's own subjects, and so can send no acks", "narrow its subjects, and then run " + ackCommand(conf)}
	case conf.NoAck:
		return &unfitness{key, "sends no acks, so no publish can be confirmed", ackCommand(conf)}
	case o.conf.Require == "" && natsconn.InMemory(conf):
		return &unfitness{key, "is kept in memory and would lose messages at a restart", `use a file stream, or set require = "accepted"`}
	case !t.level.AtLeast(o.conf.Require):
		return &unfitness{key + ".require", fmt.Sprintf("is only %s, and require is %q", t.level, o.conf.Require),
			fmt.Sprintf("%s; or set require = %q", o.strengthenAdvice(t), t.level)}
	}
	return nil
}

func ackCommand(conf *jetstream.StreamConfig) string {
	return "nats stream edit " + broker.ShellWord(conf.Name) + " --ack"
}

func (o *Output) strengthenAdvice(t *target) string {
	switch {
	case t.level == config.Stored:
		return "give it more replicas, which takes a cluster: " + natsconn.EditCommand(&t.conf, "--replicas 3")
	case o.conf.Require == config.Replicated:
		return "its " + natsconn.StorageFix(&t.conf) + " --replicas 3"
	}
	return "its " + natsconn.StorageFix(&t.conf)
}

// noteAck watches the stream's sequences, which alone show that another stream of the same name has taken its place.
// Those of a stream that was empty cannot go back, so its first ack is in doubt unless it was seen just before the publish.
func (t *target) noteAck(e *broker.Evidence, sentAt time.Time) {
	if e.Outcome == broker.Confirmed && !e.Duplicate {
		t.mayBeReplaced = t.mayBeReplaced || e.Sequence <= t.lastSequence || t.lastSequence == 0 && sentAt.Sub(t.seenAt) > staleAfter
		t.lastSequence = e.Sequence
	}
}

// unfitError is for a target that is unfit.
func (t *target) unfitError() error {
	return natsconn.ConfigErrorf(t.unfit.key, "stream %q %s: %s", t.conf.Name, t.unfit.problem, t.unfit.fix)
}

// inspectStream returns nil for a stream that does not exist. It does not wait for an answer that NATS has denied.
func (o *Output) inspectStream(ctx context.Context, c *natsconn.Conn, name string) (*target, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer c.OnDenied(func(subject string) {
		if strings.HasSuffix(subject, ".STREAM.INFO."+name) || strings.HasSuffix(subject, ".CONSUMER.LIST."+name) {
			cancel(&broker.OutageError{Cause: broker.Denied, Err: fmt.Errorf("%w %q", natsconn.ErrDenied, subject)})
		}
	})()
	t, err := o.fetchTarget(ctx, c, name)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, natsconn.ErrDenied) {
		return nil, cause
	}
	return t, err
}

func (o *Output) fetchTarget(ctx context.Context, c *natsconn.Conn, name string) (*target, error) {
	stream, err := c.JS.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("looking at stream %q: %w", name, err)
	}
	t := o.newTarget(stream.CachedInfo())
	if t.hasInterestRetention() && t.unfit == nil {
		t.consumers, err = listConsumers(ctx, stream)
		if err != nil {
			return nil, fmt.Errorf("listing the consumers of stream %q: %w", name, err)
		}
	}
	return t, nil
}
