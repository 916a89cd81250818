package output

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

const (
	// lookupsAtOnce bounds an output's open requests to the JetStream API.
	lookupsAtOnce = 32
	// publishPatience and inspectPatience are how long a survey goes on once it has a usable stream.
	// The others may be anyone's, and may never answer.
	publishPatience = 250 * time.Millisecond
	inspectPatience = 4 * time.Second
)

// surveyMode says what a survey is for. Both fail for the same reasons.
type surveyMode uint8

const (
	// surveyToPublish creates declared streams, and looks no further than it must.
	surveyToPublish surveyMode = iota
	// surveyToInspect changes nothing, and looks at every stream that the output can reach.
	surveyToInspect
)

// streamList is streams that an output can reach, as they were seen on one connection.
type streamList struct {
	conn    *natsconn.Conn
	at      time.Time
	targets []*target
	// uninspected counts the streams that the survey left out, or that did not answer.
	uninspected int
}

// target returns the stream that takes a subject, or nil.
func (l *streamList) target(subject string) *target {
	for _, t := range l.targets {
		if natsconn.AnyCovers(t.conf.Subjects, subject) {
			return t
		}
	}
	return nil
}

// findStreams fails unless the output has at least one stream that can keep its messages.
func (o *Output) findStreams(ctx context.Context, mode surveyMode) (*streamList, error) {
	streams := &streamList{at: time.Now()}
	err := o.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		streams.conn = c
		declared, err := o.addDeclared(ctx, streams, mode)
		if err != nil {
			return err
		}
		names, err := o.streamNames(ctx, c)
		if err != nil {
			return err
		}
		names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(declared, name) })
		err = o.addStreams(ctx, streams, names, mode)
		if slices.ContainsFunc(streams.targets, o.isUsable) {
			return nil
		}
		return cmp.Or(err, o.explainNoStream(streams))
	})
	if err != nil {
		return nil, err
	}
	return streams, nil
}

// addDeclared adds the output's streams that `create` asks for, and returns their names.
func (o *Output) addDeclared(ctx context.Context, streams *streamList, mode surveyMode) (names []string, err error) {
	c := streams.conn
	for _, declared := range o.client.Conf.Streams {
		if declared.Name != o.conf.Stream && (o.conf.Stream != "" || !o.reaches(declared.Subjects)) {
			continue
		}
		t, err := o.inspectStream(ctx, c, declared.Name)
		if t == nil && err == nil {
			t, err = o.createDeclared(ctx, c, declared, mode)
		}
		if err != nil {
			return nil, err
		}
		names = append(names, declared.Name)
		o.add(streams, t)
	}
	return names, nil
}

func (o *Output) createDeclared(ctx context.Context, c *natsconn.Conn, declared config.Stream, mode surveyMode) (*target, error) {
	conf, err := c.PlanDeclared(ctx, declared)
	if err != nil {
		return nil, err
	}
	t := o.newTarget(&jetstream.StreamInfo{Config: conf})
	t.toCreate = true
	if t.unfit != nil {
		t.unfit.fix = fmt.Sprintf("create would give it one replica, so use a cluster and more replicas, or set require = %q", t.level)
	} else if declared.Replicas == 0 && o.conf.Require != config.Replicated {
		t.level = config.Stored // the cluster may have no room for more replicas
	}
	if declared.MaxAge > 0 {
		t.risks = []broker.Risk{natsconn.DeclaredAgeRisk(declared)}
	}
	if mode == surveyToInspect || t.unfit != nil {
		return t, nil
	}
	stream, err := c.CreateDeclared(ctx, declared)
	if err != nil {
		return nil, err
	}
	return o.newTarget(stream.CachedInfo()), nil
}

// add keeps a stream that the output names even if it is out of reach, so that explainNoStream can say why.
func (o *Output) add(streams *streamList, t *target) {
	if t != nil && (o.conf.Stream != "" || o.reaches(t.conf.Subjects)) {
		streams.targets = append(streams.targets, t)
	}
}

// streamNames asks for names, not for streams: a listing leaves out a stream that has no leader.
func (o *Output) streamNames(ctx context.Context, c *natsconn.Conn) ([]string, error) {
	if o.conf.Stream != "" {
		return []string{o.conf.Stream}, nil
	}
	var names []string
	for _, pattern := range o.patterns {
		lister := c.JS.StreamNames(ctx, jetstream.WithStreamListSubject(pattern))
		for name := range lister.Name() {
			names = append(names, name)
		}
		if err := lister.Err(); err != nil {
			return nil, err
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// addStreams looks at several streams at a time. It returns the first failure, which matters only if no stream is usable.
func (o *Output) addStreams(ctx context.Context, streams *streamList, names []string, mode surveyMode) error {
	patience := publishPatience
	if mode == surveyToInspect {
		patience = inspectPatience
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	deadline := time.AfterFunc(natsconn.APITimeout+patience, cancel)
	defer deadline.Stop()
	var hasUsable atomic.Bool
	note := func(t *target) {
		if t != nil && o.isUsable(t) && !hasUsable.Swap(true) {
			deadline.Reset(patience)
		}
	}
	for _, t := range streams.targets {
		note(t)
	}

	found, errs := make([]*target, len(names)), make([]error, len(names))
	var group errgroup.Group
	group.SetLimit(lookupsAtOnce)
	for i, name := range names {
		if mode == surveyToPublish && i >= lookupsAtOnce && hasUsable.Load() {
			streams.uninspected = len(names) - i
			break
		}
		group.Go(func() error {
			found[i], errs[i] = o.inspectStream(ctx, streams.conn, name)
			note(found[i])
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	for i, t := range found {
		o.add(streams, t)
		// Nothing is sent to a stream that the router may not look at, so it has no bearing on the level.
		if errs[i] != nil && !errors.Is(errs[i], natsconn.ErrDenied) {
			streams.uninspected++
		}
	}
	return cmp.Or(errs...)
}

func (o *Output) isUsable(t *target) bool {
	return t.unfit == nil && o.reaches(t.conf.Subjects) &&
		(!t.hasInterestRetention() || slices.ContainsFunc(o.patterns, t.hasConsumerWithin))
}

// explainNoStream returns the error for a list that has no usable stream.
func (o *Output) explainNoStream(streams *streamList) error {
	key := o.conf.Key
	for _, t := range streams.targets {
		if t.unfit == nil && o.reaches(t.conf.Subjects) {
			return &broker.OutageError{Cause: broker.Unfit, Err: errors.New(noConsumerText(t.conf.Name, o.conf.Address.String()))}
		}
	}
	switch {
	case len(streams.targets) == 0 && o.conf.Stream != "":
		return natsconn.MissingErrorf(key+".stream", "stream %q does not exist: create it, or set create = true", o.conf.Stream)
	case len(streams.targets) == 0:
		return natsconn.MissingErrorf(key+".subject", "no JetStream stream takes %s, so nothing would be stored: create one, or set stream and create = true",
			o.describeSubjects())
	case streams.targets[0].unfit != nil:
		return streams.targets[0].unfitError()
	}
	return natsconn.MissingErrorf(key+".subject", "stream %q takes %q, which does not include %q: change the subject, or add it to the stream",
		o.conf.Stream, streams.targets[0].conf.Subjects, o.conf.Address)
}

func (o *Output) describeSubjects() string {
	if slices.Equal(o.patterns, []string{o.conf.Address.Pattern()}) {
		return fmt.Sprintf("%q", o.conf.Address)
	}
	return fmt.Sprintf("%q, which is %q for the source's subjects", o.conf.Address, o.patterns)
}
