package natsconn

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// ErrNotAllDeleted says that the server did not delete some message, which may have been gone already. DeleteIfPresent finds out.
var ErrNotAllDeleted = errors.New("not every message was deleted")

// DeleteAll deletes messages. It sends every request before it reads an
// answer, so the caller must keep their number well within the server's queue for its API.
func (s *Stream) DeleteAll(ctx context.Context, sequences []uint64) error {
	answers, err := s.Conn.SubscribeSync(s.Conn.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = answers.Unsubscribe() }() // fails only on a closed connection
	subject := s.Conn.APISubject("STREAM.MSG.DELETE", s.Conf.Name)
	for _, sequence := range sequences {
		if err := s.Conn.PublishRequest(subject, answers.Subject, fmt.Appendf(nil, `{"seq":%d,"no_erase":true}`, sequence)); err != nil {
			return err
		}
	}
	allDeleted := true
	for range sequences {
		msg, err := answers.NextMsgWithContext(ctx)
		if err != nil {
			return err
		}
		var answer struct {
			Success bool `json:"success"`
		}
		err = json.Unmarshal(msg.Data, &answer)
		allDeleted = allDeleted && err == nil && answer.Success
	}
	if allDeleted {
		return nil
	}
	return ErrNotAllDeleted
}
