package output

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
)

func (p *publisher) readReplies() {
	now := time.Now()
	for range len(p.replies) {
		p.onReply(<-p.replies, now)
	}
}

func (p *publisher) onReply(reply *natsgo.Msg, now time.Time) {
	serial, _ := strconv.ParseUint(reply.Subject[len(p.inbox):], 36, 64)
	sent, ok := p.pending[serial]
	if !ok {
		return
	}
	e, ok := parseAck(reply, sent.target)
	if !ok {
		return
	}
	if e.Outcome != broker.Confirmed {
		e = p.onRefusal(sent, e)
	}
	e.Took, e.Resent = now.Sub(sent.at), sent.resent
	delete(p.pending, serial)
	p.resendAfterConfirm(serial, e, now)
	sent.target.noteAck(&e, sent.at)
	if e.Outcome == broker.Confirmed && (sent.consumerID != "" || sent.target.mayBeReplaced) {
		p.unverified = append(p.unverified, answeredPublish{sent, e})
		return
	}
	if e.Cause == broker.Nacked && sent.target.conf.DiscardNewPerSubject && !p.conf.Address.Fixed() {
		p.refused = append(p.refused, answeredPublish{sent, e})
		return
	}
	p.results = append(p.results, broker.Result{Job: sent.job, Evidence: e})
}

// parseAck turns the answer to a publish into evidence. It reports false for one that is not JetStream's, or decides nothing.
func parseAck(reply *natsgo.Msg, t *target) (broker.Evidence, bool) {
	if len(reply.Data) == 0 && reply.Header.Get("Status") == "503" {
		return broker.Declined(broker.Missing, fmt.Sprintf("stream %q does not answer", t.conf.Name)), true
	}
	if ack, ok := parsePlainAck(reply.Data, t.conf.Name); ok {
		return natsconn.Confirmed(&ack, t.level), true
	}
	var ack struct {
		Error *jetstream.APIError `json:"error"`
		jetstream.PubAck
	}
	switch err := json.Unmarshal(reply.Data, &ack); {
	case err != nil, ack.Stream == "" && (ack.Error == nil || ack.Error.ErrorCode == 0):
		return broker.Evidence{}, false
	case ack.Error != nil && ack.Error.ErrorCode == natsconn.CodeStillStoring, ack.Error == nil && ack.Sequence == 0:
		return broker.Evidence{}, false // an earlier copy is on its way to the replicas
	case ack.Error != nil:
		return declined(ack.Error), true
	case ack.Stream != t.conf.Name:
		return broker.Declined(broker.Unfit, fmt.Sprintf("stream %q answered in place of %q", ack.Stream, t.conf.Name)), true
	}
	return natsconn.Confirmed(&ack.PubAck, t.level), true
}

// parsePlainAck reads the ack that nearly every publish gets, {"stream":"NAME","seq":N}. encoding/json would spend an eighth of a route's CPU on it.
func parsePlainAck(data []byte, stream string) (jetstream.PubAck, bool) {
	for _, part := range [...]string{`{"stream":"`, stream, `","seq":`} {
		if len(data) < len(part) || string(data[:len(part)]) != part {
			return jetstream.PubAck{}, false
		}
		data = data[len(part):]
	}
	digits, closed := bytes.CutSuffix(data, []byte("}"))
	sequence, err := strconv.ParseUint(string(digits), 10, 64)
	return jetstream.PubAck{Stream: stream, Sequence: sequence}, closed && err == nil && sequence > 0
}

func declined(err *jetstream.APIError) broker.Evidence {
	if err.ErrorCode == natsconn.CodeMessageTooLarge || err.ErrorCode == natsconn.CodeHeadersTooLarge {
		return broker.Declined(broker.Oversized, err.Description)
	}
	e := broker.Declined(broker.Nacked, err.Description)
	e.WholeOutput = err.ErrorCode == natsconn.CodeAccountFull
	return e
}

func (p *publisher) onDenied(subjects []string) {
	p.readReplies()
	slices.Sort(subjects)
	for _, subject := range slices.Compact(subjects) {
		p.resolveIf(func(sent publish) bool { return sent.job.Address == subject },
			p.maybeSubjectFault(broker.Declined(broker.Denied, fmt.Sprintf("NATS denies this user the subject %q", subject))))
	}
}

func (p *publisher) expire() {
	p.readReplies()
	oldest := time.Now().Add(-p.conf.Timeout)
	if p.resolveIf(func(sent publish) bool { return sent.at.Before(oldest) },
		broker.Unknown(broker.TimedOut, "no ack within "+p.conf.Timeout.String())) {
		p.streams = nil
	}
}

// resolveIf reports e for the pending publishes that match, and whether there were any.
func (p *publisher) resolveIf(match func(publish) bool, e broker.Evidence) bool {
	before := len(p.pending)
	for serial, sent := range p.pending {
		if match(sent) {
			e.Took, e.Resent = time.Since(sent.at), sent.resent
			delete(p.pending, serial)
			p.results = append(p.results, broker.Result{Job: sent.job, Evidence: e})
		}
	}
	return len(p.pending) < before
}

// findFullSubjects reports the publishes that a stream with discard_new_per_subject refused.
// The server has one error code for a full stream, and for a full subject, which
// concerns only that subject's messages. So it counts the subjects, side by side.
func (p *publisher) findFullSubjects(ctx context.Context) {
	if len(p.refused) == 0 {
		return
	}
	// One deadline covers all, so that a server that does not answer delays the batch only once.
	ctx, cancel := context.WithTimeout(ctx, natsconn.APITimeout)
	defer cancel()
	full := map[string]*bool{}
	var group errgroup.Group
	group.SetLimit(lookupsAtOnce)
	for _, r := range p.refused {
		if full[r.job.Address] == nil {
			isFull := new(bool)
			full[r.job.Address] = isFull
			group.Go(func() error {
				*isFull = p.subjectIsFull(ctx, r.target.conf.Name, r.target.storedSubject(r.job.Address))
				return nil
			})
		}
	}
	_ = group.Wait() // a look-up that fails shows no full subject
	for _, r := range p.refused {
		e, conf := r.ack, &r.target.conf
		switch {
		case *full[r.job.Address]:
			e.Cause, e.WholeOutput = broker.NoRoute, false
			e.Detail = fmt.Sprintf("subject %q of stream %q is at its max_msgs_per_subject of %d",
				r.target.storedSubject(r.job.Address), conf.Name, conf.MaxMsgsPerSubject)
		case conf.MaxMsgs <= 0 && conf.MaxBytes <= 0:
			e.WholeOutput = false // the stream has no limit of its own, so the subject may have been read meanwhile
		}
		p.results = append(p.results, broker.Result{Job: r.job, Evidence: e})
	}
	p.refused = nil
}

func (p *publisher) subjectIsFull(ctx context.Context, name, subject string) (full bool) {
	err := p.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		info, err := c.InfoWithSubjects(ctx, name, subject)
		if err != nil {
			return err
		}
		limit := info.Config.MaxMsgsPerSubject
		full = limit > 0 && info.State.Subjects[subject] >= uint64(limit)
		return nil
	})
	return err == nil && full
}
