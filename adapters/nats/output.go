package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// Output publishes to the streams behind one subject or subject template.
type Output struct {
	broker *Broker
	conf   config.Output
	window int
}

// Output implements broker.Broker.
func (b *Broker) Output(route *config.Route, conf config.Output) broker.Output {
	return &Output{broker: b, conf: conf, window: route.Rules.InFlight}
}

// view is what was seen behind an output, on one connection.
type view struct {
	conn    *conn
	at      time.Time
	streams []target
	// toCreate names declared streams that do not exist yet.
	toCreate []string
}

// target is one stream that an output can reach.
type target struct {
	conf  jetstream.StreamConfig
	level config.Level
	// transform is nil unless the stream changes subjects.
	transform *subjectTransform
	// readers are an interest stream's consumers, oldest first.
	readers []reader
}

// Prepare implements broker.Output.
func (o *Output) Prepare(ctx context.Context) error {
	_, err := o.look(ctx, true)
	return err
}

// Inspect reports the output's real guarantee, and changes nothing.
func (o *Output) Inspect(ctx context.Context) (broker.Capabilities, error) {
	v, err := o.look(ctx, false)
	if err != nil {
		return broker.Capabilities{}, err
	}
	found := broker.Capabilities{Level: config.Replicated}
	var names []string
	for _, t := range v.streams {
		names = append(names, fmt.Sprintf("stream %q", t.conf.Name))
		if !t.level.AtLeast(found.Level) {
			found.Level = t.level
		}
		if t.conf.Duplicates > 0 {
			found.Facts = append(found.Facts, fmt.Sprintf("stream %q stores a resend once within %s", t.conf.Name, t.conf.Duplicates))
		}
		found.Risks = append(found.Risks, streamRisks(&t.conf)...)
		found.Risks = append(found.Risks, t.expiryRisks(o.conf.Address.Pattern())...)
	}
	for _, name := range v.toCreate {
		names = append(names, fmt.Sprintf("stream %q (to be created)", name))
		if found.Level == config.Replicated {
			found.Level = config.Stored
		}
	}
	found.Summary = strings.Join(names, ", ")
	return found, nil
}

// look finds the output's streams and judges them.
func (o *Output) look(ctx context.Context, create bool) (*view, error) {
	v := &view{at: time.Now()}
	err := o.broker.api(ctx, func(ctx context.Context, c *conn) error {
		v.conn = c
		names, err := o.streamNames(ctx, c)
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := o.add(ctx, v, name, create); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return v, o.judge(v)
}

// streamNames asks for names, not for streams: a listing leaves out a stream that has no leader.
func (o *Output) streamNames(ctx context.Context, c *conn) ([]string, error) {
	if o.conf.Stream != "" {
		return []string{o.conf.Stream}, nil
	}
	pattern := o.conf.Address.Pattern()
	var names []string
	lister := c.js.StreamNames(ctx, jetstream.WithStreamListSubject(pattern))
	for name := range lister.Name() {
		names = append(names, name)
	}
	for _, s := range o.broker.conf.Streams {
		if anyOverlaps(s.Subjects, pattern) && !slices.Contains(names, s.Name) {
			names = append(names, s.Name)
		}
	}
	return names, lister.Err()
}

func (o *Output) add(ctx context.Context, v *view, name string, create bool) error {
	stream, err := v.conn.js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		declared, ok := o.broker.declared(name)
		if ok && !create {
			v.toCreate = append(v.toCreate, name)
		}
		if !ok || !create {
			return nil
		}
		stream, err = v.conn.createDeclared(ctx, declared)
	}
	if err != nil {
		return fmt.Errorf("looking at stream %q: %w", name, err)
	}
	t := target{conf: stream.CachedInfo().Config}
	t.level = level(&t.conf)
	t.transform = newSubjectTransform(t.conf.SubjectTransform)
	// No address can begin with $, so buckets and the store are out of reach.
	reachable := slices.DeleteFunc(slices.Clone(t.conf.Subjects), func(s string) bool { return strings.HasPrefix(s, "$") })
	if !anyOverlaps(reachable, o.conf.Address.Pattern()) {
		if o.conf.Stream == "" {
			return nil
		}
		return missing(o.conf.Key+".subject", "stream %q takes %q, which does not include %q: change the subject, or add it to the stream",
			name, t.conf.Subjects, o.conf.Address)
	}
	if t.byInterest() {
		if t.readers, err = listReaders(ctx, stream); err != nil {
			return fmt.Errorf("listing the consumers of stream %q: %w", name, err)
		}
	}
	v.streams = append(v.streams, t)
	return nil
}

func (o *Output) judge(v *view) error {
	key := o.conf.Key
	switch {
	case len(v.streams)+len(v.toCreate) > 0:
	case o.conf.Stream != "":
		return missing(key+".stream", "stream %q does not exist: create it, or set create = true", o.conf.Stream)
	default:
		return missing(key+".subject", "no JetStream stream takes %q, so nothing would be stored: create one, or set stream and create = true",
			o.conf.Address)
	}
	keeps := len(v.toCreate) > 0
	for _, t := range v.streams {
		switch name := t.conf.Name; {
		case t.conf.NoAck:
			return refuse(key, "stream %q sends no acks, so no publish can be confirmed: nats stream edit %s --ack", name, broker.ShellWord(name))
		case o.conf.Require == "" && volatile(&t.conf):
			return refuse(key, `stream %q is kept in memory and would lose messages at a restart: use a file stream, or set require = "accepted"`, name)
		case !t.level.AtLeast(o.conf.Require):
			return refuse(key+".require", "is %q, but stream %q is only %s: give it file storage and more replicas, or require less",
				o.conf.Require, name, t.level)
		}
		keeps = keeps || !t.byInterest() || t.wantsSome(o.conf.Address.Pattern())
	}
	if !keeps {
		return &broker.OutageError{Cause: broker.Unfit, Err: errors.New(unwanted(v.streams[0].conf.Name, o.conf.Address.String()))}
	}
	return nil
}

func unwanted(stream, subject string) string {
	return fmt.Sprintf("stream %q has interest retention and no consumer for %q, so it would keep nothing: add a consumer", stream, subject)
}

// target returns the stream that takes a subject, or nil.
func (v *view) target(subject string) *target {
	for i := range v.streams {
		if anyCovers(v.streams[i].conf.Subjects, subject) {
			return &v.streams[i]
		}
	}
	return nil
}
