package nats

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

type storedMessage struct {
	Subject  string    `json:"subject"`
	Sequence uint64    `json:"seq"`
	Headers  []byte    `json:"hdrs"`
	Data     []byte    `json:"data"`
	Time     time.Time `json:"time"`
}

// lookup names the message at a sequence, or with a filter the first that matches from there on.
type lookup struct {
	Sequence uint64 `json:"seq"`
	Filter   string `json:"next_by_subj,omitempty"`
}

// stored asks a stream's leader for a message as it is. The client's GetMsg may
// ask a replica that lags, adds headers of its own, and fails on unparsable ones.
func (c *conn) stored(ctx context.Context, stream string, which lookup) (*storedMessage, error) {
	request, err := json.Marshal(which)
	if err != nil {
		return nil, err
	}
	reply, err := c.RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+stream, request)
	if err != nil {
		return nil, err
	}
	var answer struct {
		Error   *jetstream.APIError `json:"error"`
		Message storedMessage       `json:"message"`
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return nil, err
	}
	if answer.Error != nil {
		return nil, answer.Error
	}
	return &answer.Message, nil
}

// lastBefore returns the sequence up to which all was stored before a time. It
// bisects for itself, because the server's own search takes a block that holds
// only the marks of deletions for an old one, and so passes over newer messages.
func (c *conn) lastBefore(ctx context.Context, stream *jetstream.StreamInfo, t time.Time) (uint64, error) {
	var low uint64
	for high := stream.State.LastSeq; low < high; {
		middle := high - (high-low)/2
		msg, err := c.stored(ctx, stream.Config.Name, lookup{Sequence: middle, Filter: ">"})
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

// purgeThrough removes a subject's messages up to a sequence. The subject must not
// be ">": a purge of that to the stream's end also takes whatever has just arrived.
func purgeThrough(ctx context.Context, stream jetstream.Stream, subject string, sequence uint64) error {
	if sequence == 0 {
		return nil // some servers take a bound of 1 for none
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(sequence+1))
}
