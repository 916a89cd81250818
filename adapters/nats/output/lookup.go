package output

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
)

const (
	// staleAfter is how old a look at a stream may be, and still count as current.
	staleAfter = 250 * time.Millisecond
	// maxRemembered bounds the streams that a publisher keeps from one batch to the next, and its knownFilters.
	maxRemembered = 4096
)

// resolve brings the stream list up to date for the jobs. Its error concerns all of them.
// failed has the subjects whose own stream could not be looked up.
func (p *publisher) resolve(ctx context.Context, jobs []*broker.Job) (failed map[string]error, err error) {
	mustRefresh := p.streams == nil || !p.conn.Alive() || p.streamsStale && time.Since(p.streams.at) > staleAfter
	if !mustRefresh && !slices.ContainsFunc(jobs, p.needsLookup) {
		return nil, nil
	}
	if mustRefresh || p.hasOneStream() || len(p.streams.targets) > maxRemembered {
		err = p.refresh(ctx)
	}
	if err != nil || p.hasOneStream() {
		return nil, err
	}
	var subjects []string
	for _, job := range jobs {
		if p.needsLookup(job) {
			p.forget(job.Address)
			subjects = append(subjects, job.Address)
		}
	}
	slices.Sort(subjects)
	return p.lookUpSubjects(ctx, slices.Compact(subjects)), nil
}

func (p *publisher) needsLookup(job *broker.Job) bool {
	t := p.streams.target(job.Address)
	return t == nil || (t.unfit != nil || t.stale) && time.Since(t.seenAt) > staleAfter
}

// refresh replaces the stream list by a new survey.
func (p *publisher) refresh(ctx context.Context) error {
	p.streams, p.streamsStale = nil, false
	var streams *streamList
	err := p.withShortDeadline(ctx, func(ctx context.Context) (err error) {
		streams, err = p.findStreams(ctx, surveyToPublish)
		return err
	})
	if err != nil {
		return err
	}
	if streams.conn != p.conn {
		p.disconnect()
		if err := p.attach(streams.conn); err != nil {
			return err
		}
	}
	p.streams = streams
	for _, t := range streams.targets {
		p.noteFilters(t)
	}
	return nil
}

func (p *publisher) noteFilters(t *target) {
	for _, filter := range t.conf.Subjects {
		if !natsconn.AnyCovers(p.knownFilters, filter) {
			p.knownFilters = append(p.knownFilters[max(len(p.knownFilters)-maxRemembered, 0):], filter)
		}
	}
}

// forget drops the streams that take a subject, so that it is looked up again.
func (p *publisher) forget(subject string) {
	p.streams.targets = slices.DeleteFunc(p.streams.targets, func(t *target) bool { return natsconn.AnyCovers(t.conf.Subjects, subject) })
}

// lookUpSubjects adds the streams of the subjects to the list. The first subject goes alone, because its stream often takes the rest too.
func (p *publisher) lookUpSubjects(ctx context.Context, subjects []string) map[string]error {
	failed := map[string]error{}
	// One deadline covers all, so that a server that does not answer delays the batch only once.
	ctx, cancel := context.WithTimeout(ctx, natsconn.APITimeout)
	defer cancel()
	_ = p.withShortDeadline(ctx, func(ctx context.Context) (lastErr error) {
		for count := 1; len(subjects) > 0; count = lookupsAtOnce {
			round := subjects[:min(count, len(subjects))]
			for i, err := range p.lookUpRound(ctx, round) {
				if err != nil {
					failed[round[i]], lastErr = err, err
				}
			}
			subjects = slices.DeleteFunc(subjects[len(round):], func(subject string) bool { return p.streams.target(subject) != nil })
		}
		return lastErr
	})
	return failed
}

// lookUpRound looks the subjects up side by side, and returns an error or nil for each.
func (p *publisher) lookUpRound(ctx context.Context, subjects []string) []error {
	found, errs := make([]*target, len(subjects)), make([]error, len(subjects))
	var group sync.WaitGroup
	for i, subject := range subjects {
		group.Go(func() {
			errs[i] = p.conn.WithTimeout(ctx, natsconn.APITimeout, func(ctx context.Context) (err error) {
				found[i], err = p.streamOf(ctx, p.conn, subject)
				return err
			})
		})
	}
	group.Wait()
	for _, t := range found {
		if t != nil {
			others := slices.DeleteFunc(p.streams.targets, func(old *target) bool { return old.conf.Name == t.conf.Name })
			p.streams.targets = slices.Insert(others, 0, t) // before the surveyed streams, which may get no messages
			p.noteFilters(t)
		}
	}
	return errs
}

// streamOf returns the stream that takes a subject, or nil. It creates one that is declared and has been deleted.
func (o *Output) streamOf(ctx context.Context, c *natsconn.Conn, subject string) (*target, error) {
	name, err := c.JS.StreamNameBySubject(ctx, subject)
	if err == nil {
		return o.inspectStream(ctx, c, name)
	}
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, err
	}
	for _, declared := range o.client.Conf.Streams {
		if !natsconn.AnyCovers(declared.Subjects, subject) {
			continue
		}
		if t, err := o.inspectStream(ctx, c, declared.Name); t != nil || err != nil {
			return t, err
		}
		return o.createDeclared(ctx, c, declared, surveyToPublish)
	}
	return nil, nil
}

// lookupEvidence is for a message whose own stream could not be looked up. A denial may concern that subject alone.
func (p *publisher) lookupEvidence(err error) broker.Evidence {
	if errors.Is(err, natsconn.ErrDenied) {
		return p.maybeSubjectFault(broker.Unavailable(err))
	}
	return broker.Unavailable(err)
}
