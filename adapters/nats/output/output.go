// Package output publishes to the JetStream streams behind a subject, and turns their answers into evidence.
//
// Of engine/ it may import message, config and broker.
package output

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// Output publishes to the streams behind one subject or subject template.
type Output struct {
	client *natsconn.Client
	conf   config.Output
	window int
}

// New returns an output for a route that has at most window messages in flight.
func New(client *natsconn.Client, conf config.Output, window int) *Output {
	return &Output{client: client, conf: conf, window: window}
}

// streamList is the streams that an output can reach, as they were seen on one connection.
type streamList struct {
	conn    *natsconn.Conn
	at      time.Time
	targets []target
	// toCreate names declared streams that do not exist yet.
	toCreate []string
}

// target is one stream that an output can reach.
type target struct {
	conf  jetstream.StreamConfig
	level config.Level
	// transform is nil unless the stream changes subjects.
	transform *subjectTransform
	// consumers are an interest stream's consumers, oldest first.
	consumers []interestConsumer
}

// Prepare implements broker.Output.
func (o *Output) Prepare(ctx context.Context) error {
	_, err := o.findStreams(ctx, true)
	return err
}

// Inspect reports the output's real guarantee, and changes nothing.
func (o *Output) Inspect(ctx context.Context) (broker.Capabilities, error) {
	streams, err := o.findStreams(ctx, false)
	if err != nil {
		return broker.Capabilities{}, err
	}
	found := broker.Capabilities{Level: config.Replicated}
	var names []string
	for _, t := range streams.targets {
		names = append(names, fmt.Sprintf("stream %q", t.conf.Name))
		if !t.level.AtLeast(found.Level) {
			found.Level = t.level
		}
		if t.conf.Duplicates > 0 {
			found.Facts = append(found.Facts, fmt.Sprintf("stream %q stores a resend once within %s", t.conf.Name, t.conf.Duplicates))
		}
		found.Risks = append(found.Risks, natsconn.StreamRisks(&t.conf)...)
		found.Risks = append(found.Risks, t.expiryRisks(o.conf.Address.Pattern())...)
	}
	for _, name := range streams.toCreate {
		names = append(names, fmt.Sprintf("stream %q (to be created)", name))
		if found.Level == config.Replicated {
			found.Level = config.Stored
		}
	}
	found.Summary = strings.Join(names, ", ")
	return found, nil
}

// findStreams finds the output's streams and checks that they can keep its messages.
func (o *Output) findStreams(ctx context.Context, create bool) (*streamList, error) {
	streams := &streamList{at: time.Now()}
	err := o.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		streams.conn = c
		names, err := o.streamNames(ctx, c)
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := o.addStream(ctx, streams, name, create); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return streams, o.checkStreams(streams)
}

// streamNames asks for names, not for streams: a listing leaves out a stream that has no leader.
func (o *Output) streamNames(ctx context.Context, c *natsconn.Conn) ([]string, error) {
	if o.conf.Stream != "" {
		return []string{o.conf.Stream}, nil
	}
	pattern := o.conf.Address.Pattern()
	var names []string
	lister := c.JS.StreamNames(ctx, jetstream.WithStreamListSubject(pattern))
	for name := range lister.Name() {
		names = append(names, name)
	}
	for _, s := range o.client.Conf.Streams {
		if natsconn.AnyOverlaps(s.Subjects, pattern) && !slices.Contains(names, s.Name) {
			names = append(names, s.Name)
		}
	}
	return names, lister.Err()
}

func (o *Output) addStream(ctx context.Context, streams *streamList, name string, create bool) error {
	stream, err := streams.conn.JS.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		declared, ok := o.client.DeclaredStream(name)
		if ok && !create {
			streams.toCreate = append(streams.toCreate, name)
		}
		if !ok || !create {
			return nil
		}
		stream, err = streams.conn.CreateDeclared(ctx, declared)
	}
	if err != nil {
		return fmt.Errorf("looking at stream %q: %w", name, err)
	}
	t := target{conf: stream.CachedInfo().Config}
	t.level = natsconn.LevelOf(&t.conf)
	t.transform = newSubjectTransform(t.conf.SubjectTransform)
	// No address can begin with $, so buckets and the store are out of reach.
	reachable := slices.DeleteFunc(slices.Clone(t.conf.Subjects), func(s string) bool { return strings.HasPrefix(s, "$") })
	if !natsconn.AnyOverlaps(reachable, o.conf.Address.Pattern()) {
		if o.conf.Stream == "" {
			return nil
		}
		return natsconn.MissingErrorf(o.conf.Key+".subject", "stream %q takes %q, which does not include %q: change the subject, or add it to the stream",
			name, t.conf.Subjects, o.conf.Address)
	}
	if t.hasInterestRetention() {
		t.consumers, err = listConsumers(ctx, stream)
		if err != nil {
			return fmt.Errorf("listing the consumers of stream %q: %w", name, err)
		}
	}
	streams.targets = append(streams.targets, t)
	return nil
}

func (o *Output) checkStreams(streams *streamList) error {
	key := o.conf.Key
	switch {
	case len(streams.targets)+len(streams.toCreate) > 0:
	case o.conf.Stream != "":
		return natsconn.MissingErrorf(key+".stream", "stream %q does not exist: create it, or set create = true", o.conf.Stream)
	default:
		return natsconn.MissingErrorf(key+".subject", "no JetStream stream takes %q, so nothing would be stored: create one, or set stream and create = true",
			o.conf.Address)
	}
	keeps := len(streams.toCreate) > 0
	for _, t := range streams.targets {
		switch name := t.conf.Name; {
		case t.conf.NoAck:
			return natsconn.ConfigErrorf(key, "stream %q sends no acks, so no publish can be confirmed: nats stream edit %s --ack", name, broker.ShellWord(name))
		case o.conf.Require == "" && natsconn.InMemory(&t.conf):
			return natsconn.ConfigErrorf(key, `stream %q is kept in memory and would lose messages at a restart: use a file stream, or set require = "accepted"`, name)
		case !t.level.AtLeast(o.conf.Require):
			return natsconn.ConfigErrorf(key+".require", "is %q, but stream %q is only %s: give it file storage and more replicas, or require less",
				o.conf.Require, name, t.level)
		}
		keeps = keeps || !t.hasInterestRetention() || t.hasConsumerWithin(o.conf.Address.Pattern())
	}
	if !keeps {
		return &broker.OutageError{Cause: broker.Unfit, Err: errors.New(noConsumerText(streams.targets[0].conf.Name, o.conf.Address.String()))}
	}
	return nil
}

func noConsumerText(stream, subject string) string {
	return fmt.Sprintf("stream %q has interest retention and no consumer for %q, so it would keep nothing: add a consumer", stream, subject)
}

// target returns the stream that takes a subject, or nil.
func (l *streamList) target(subject string) *target {
	for i := range l.targets {
		if natsconn.AnyCovers(l.targets[i].conf.Subjects, subject) {
			return &l.targets[i]
		}
	}
	return nil
}

// CheckAccess implements broker.Endpoint.
func (o *Output) CheckAccess(ctx context.Context) error { return ctx.Err() }
