package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"github.com/nats-io/nats.go/jetstream"
)

// attemptsOf is the filter for one route's entries.
func (s *Store) attemptsOf(route string) string { return s.attempts.prefix + route + ".*" }

// Retrying counts a route's entries of attempts, which is how many of its
// messages wait at their source for a retry or are being retried.
func (s *Store) Retrying(ctx context.Context, route string) (count uint64, err error) {
	err = s.broker.api(ctx, func(ctx context.Context, c *conn) (err error) {
		count, err = c.countSubjects(ctx, s.attempts.conf.Name, s.attemptsOf(route))
		return err
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0, nil
	}
	return count, err
}

// countSubjects asks for a page past the end of a stream's subjects, so that the
// answer has their total and none of them. The client would fetch them all.
func (c *conn) countSubjects(ctx context.Context, stream, filter string) (uint64, error) {
	request, err := json.Marshal(struct {
		Filter string `json:"subjects_filter"`
		Offset int    `json:"offset"`
	}{filter, math.MaxInt32 / 2})
	if err != nil {
		return 0, err
	}
	reply, err := c.RequestWithContext(ctx, "$JS.API.STREAM.INFO."+stream, request)
	if err != nil {
		return 0, err
	}
	var answer struct {
		Error *jetstream.APIError `json:"error"`
		Total uint64              `json:"total"`
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return 0, fmt.Errorf("counting the subjects of stream %q: %w", stream, err)
	}
	if answer.Error != nil {
		return 0, answer.Error
	}
	return answer.Total, nil
}
