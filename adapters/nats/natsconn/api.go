package natsconn

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// request makes an API request that the client library has no method for, and decodes the reply into answer.
func (c *Conn) request(ctx context.Context, subject string, body, answer any) error {
	var data []byte
	if body != nil {
		var err error
		data, err = json.Marshal(body)
		if err != nil {
			return err
		}
	}
	reply, err := c.RequestWithContext(ctx, subject, data)
	if err != nil {
		return err
	}
	return json.Unmarshal(reply.Data, answer)
}

// Pull asks a consumer to send messages to inbox. The request is JSON.
func (c *Conn) Pull(stream, consumer, inbox string, request []byte) error {
	return c.PublishRequest(c.PullSubject(stream, consumer), inbox, request)
}

// StoredMessage is a message as its stream has it, with its headers unparsed.
type StoredMessage struct {
	Subject  string    `json:"subject"`
	Sequence uint64    `json:"seq"`
	Headers  []byte    `json:"hdrs"`
	Data     []byte    `json:"data"`
	Time     time.Time `json:"time"`
}

// Lookup names the message at a sequence, or with a filter the first that matches from there on.
type Lookup struct {
	Sequence uint64 `json:"seq"`
	Filter   string `json:"next_by_subj,omitempty"`
}

// GetStored asks a stream's leader for a message as it is. The client's GetMsg may
// ask a replica that lags, adds headers of its own, and fails on unparsable ones.
func (c *Conn) GetStored(ctx context.Context, stream string, which Lookup) (*StoredMessage, error) {
	var answer struct {
		Error   *jetstream.APIError `json:"error"`
		Message StoredMessage       `json:"message"`
	}
	if err := c.request(ctx, c.APISubject("STREAM.MSG.GET", stream), which, &answer); err != nil {
		return nil, err
	}
	if answer.Error != nil {
		return nil, answer.Error
	}
	return &answer.Message, nil
}

// LastSequenceBefore returns the sequence up to which every message was stored before a time. It
// does its own binary search, because the server's own search takes a block that holds
// only deletion markers for an old one, and so passes over newer messages.
func (c *Conn) LastSequenceBefore(ctx context.Context, stream *jetstream.StreamInfo, t time.Time) (uint64, error) {
	var low uint64
	for high := stream.State.LastSeq; low < high; {
		middle := high - (high-low)/2
		msg, err := c.GetStored(ctx, stream.Config.Name, Lookup{Sequence: middle, Filter: ">"})
		switch {
		case err == nil && msg.Time.Before(t):
			low = min(msg.Sequence, high)
		case err == nil, errors.Is(err, jetstream.ErrMsgNotFound):
			high = middle - 1
		default:
			return 0, err
		}
	}
	return low, nil
}

// PurgeThrough removes a subject's messages up to a sequence. The subject must not
// be ">": a purge of that to the stream's end also takes whatever has just arrived.
func PurgeThrough(ctx context.Context, stream jetstream.Stream, subject string, sequence uint64) error {
	if sequence == 0 {
		return nil // some servers take a bound of 1 for none
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(sequence+1))
}

// CountSubjects counts a stream's subjects under filter. It asks for a page past their end, so
// that the answer has their total and none of them. The client library would fetch them all.
func (c *Conn) CountSubjects(ctx context.Context, stream, filter string) (uint64, error) {
	var answer struct {
		Error *jetstream.APIError `json:"error"`
		Total uint64              `json:"total"`
	}
	page := map[string]any{"subjects_filter": filter, "offset": math.MaxInt32 / 2}
	if err := c.request(ctx, c.APISubject("STREAM.INFO", stream), page, &answer); err != nil {
		return 0, err
	}
	if answer.Error != nil {
		return 0, answer.Error
	}
	return answer.Total, nil
}

// InfoWithSubjects also counts a stream's messages on each subject under filter. It asks through
// a new handle, because the client library keeps the answer in the handle without a lock.
func (c *Conn) InfoWithSubjects(ctx context.Context, name, filter string) (*jetstream.StreamInfo, error) {
	stream, err := c.JS.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	return stream.Info(ctx, jetstream.WithSubjectFilter(filter))
}
