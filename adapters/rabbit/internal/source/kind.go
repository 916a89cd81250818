package source

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/adapters/rabbit/internal/management"
)

// AMQP has no query for a queue's settings. The probe in this file learns its kind from how the
// broker answers requests that take no message from the queue and change nothing in it.
//
// Several answers share one reply code and differ only in their text. A queue whose
// answer is worded otherwise counts as one that may be auto-delete.

// queueKind is what a queue's type and flags, which never change, mean for a source.
type queueKind uint8

const (
	// maybeAutoDelete is an auto-delete queue, or one that is not shown to be anything else.
	maybeAutoDelete queueKind = iota
	// classicQueue is a classic queue that is not auto-delete.
	classicQueue
	quorumQueue
	streamQueue
)

func kindOf(q *management.Queue) queueKind {
	switch {
	case q.Type == amqp.QueueTypeStream:
		return streamQueue
	case q.Type == amqp.QueueTypeQuorum:
		return quorumQueue
	case q.AutoDelete:
		return maybeAutoDelete
	default:
		return classicQueue
	}
}

// probedKind is the result of a probe. It is kept because the broker logs each probe as an error.
type probedKind struct {
	kind queueKind
	at   time.Time
}

const (
	anyAge = time.Duration(math.MaxInt64)
	// freshProbe lets a session use the probe from its route's start.
	freshProbe = 5 * time.Second
)

// kind probes the queue, unless that was done within maxAge. A stream is probed each time, as it is expected to be replaced.
func (s *Source) kind(ctx context.Context, maxAge time.Duration) (queueKind, error) {
	if last := s.shared.probed.Load(); last != nil && last.kind != streamQueue && time.Since(last.at) < maxAge {
		return last.kind, nil
	}
	kind, err := probeKind(ctx, s.client, s.conf.Queue)
	if err != nil {
		return kind, fmt.Errorf("reading queue %q: %w", s.conf.Queue, err)
	}
	s.shared.probed.Store(&probedKind{kind: kind, at: time.Now()})
	return kind, nil
}

// preconditionText returns the text of a 406 reply, and "" for any other error.
func preconditionText(err error) string {
	if reply, ok := errors.AsType[*amqp.Error](err); ok && reply.Code == amqp.PreconditionFailed {
		return reply.Reason
	}
	return ""
}

// probeKind finds a queue's kind. Only a stream accepts x-stream-offset, and any
// other queue refuses it before a consumer exists.
func probeKind(ctx context.Context, client *connection.Client, queue string) (queueKind, error) {
	err := client.WithChannel(ctx, func(ch *amqp.Channel) error {
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		_, err := ch.Consume(queue, "router.probe", false, false, false, false, amqp.Table{"x-stream-offset": "next"})
		return err
	})
	switch {
	case err == nil:
		return streamQueue, nil
	case connection.ReplyCode(err) != amqp.PreconditionFailed:
		return maybeAutoDelete, err
	case strings.HasSuffix(preconditionText(err), "does not have a running replica on the local node"):
		return streamQueue, nil
	case strings.HasSuffix(preconditionText(err), "of queue type rabbit_quorum_queue"):
		return quorumQueue, nil
	}
	// An auto-delete quorum queue cannot exist, so this declare creates nothing. It needs the configure permission.
	for _, durable := range []bool{true, false} {
		text := preconditionText(client.WithChannel(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(queue, durable, true, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
			return err
		}))
		if strings.HasPrefix(text, "PRECONDITION_FAILED - inequivalent arg 'auto_delete'") {
			return classicQueue, nil
		}
		if !strings.HasPrefix(text, "PRECONDITION_FAILED - inequivalent arg 'durable'") {
			break
		}
	}
	return maybeAutoDelete, nil
}
