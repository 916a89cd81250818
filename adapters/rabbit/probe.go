package rabbit

import (
	"context"
	"errors"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// AMQP has no query for a queue's settings. These probes learn some from how the
// broker answers requests that take no message from the queue and change nothing in it.
//
// Several answers share one reply code and differ only in their text. A queue whose
// answer is worded otherwise counts as one that may be auto-delete.

// queueKind is what a queue's type and flags, which never change, mean for a source.
type queueKind uint8

const (
	// maybeAutoDelete is an auto-delete queue, or one that is not shown to be anything else.
	maybeAutoDelete queueKind = iota
	// lastingClassic is a classic queue that is not auto-delete.
	lastingClassic
	quorumQueue
	streamQueue
)

func (q *queueInfo) kind() queueKind {
	switch {
	case q.Type == amqp.QueueTypeStream:
		return streamQueue
	case q.Type == amqp.QueueTypeQuorum:
		return quorumQueue
	case q.AutoDelete:
		return maybeAutoDelete
	default:
		return lastingClassic
	}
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
func (b *Broker) probeKind(ctx context.Context, queue string) (queueKind, error) {
	err := b.ask(ctx, func(ch *amqp.Channel) error {
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		_, err := ch.Consume(queue, "router.probe", false, false, false, false, amqp.Table{"x-stream-offset": "next"})
		return err
	})
	switch {
	case err == nil:
		return streamQueue, nil
	case code(err) != amqp.PreconditionFailed:
		return maybeAutoDelete, err
	case strings.HasSuffix(preconditionText(err), "does not have a running replica on the local node"):
		return streamQueue, nil
	case strings.HasSuffix(preconditionText(err), "of queue type rabbit_quorum_queue"):
		return quorumQueue, nil
	}
	// An auto-delete quorum queue cannot exist, so this declare creates nothing. It needs the configure permission.
	for _, durable := range []bool{true, false} {
		text := preconditionText(b.ask(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(queue, durable, true, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
			return err
		}))
		if strings.HasPrefix(text, "PRECONDITION_FAILED - inequivalent arg 'auto_delete'") {
			return lastingClassic, nil
		}
		if !strings.HasPrefix(text, "PRECONDITION_FAILED - inequivalent arg 'durable'") {
			break
		}
	}
	return maybeAutoDelete, nil
}

const (
	// probeExpiry removes a probe queue that a crash left behind.
	probeExpiry = 30 * time.Second
	// probePublishes allows for a quorum queue taking a few messages beyond its limit.
	probePublishes = 8
)

// probeRejectsWhenFull reports whether a retry queue keeps its overflow argument, which a policy
// would override. It overfills a new queue with nearly the same name, which the same policies match.
//
// id keeps replicas apart. It must seldom change, as RabbitMQ keeps every quorum queue's name in memory until it restarts.
func (s *Source) probeRejectsWhenFull(ctx context.Context, queue retryQueueID, id string) (bool, error) {
	b, name := s.broker, s.ownName(queue.purpose()+".probe-"+id)
	c, err := b.connect(ctx, b.publishing)
	if err == nil {
		err = c.blocked()
	}
	if err != nil {
		return false, err
	}
	if err := b.declareQueue(ctx, name, amqp.Table{
		amqp.QueueTypeArg: amqp.QueueTypeQuorum, amqp.QueueTTLArg: probeExpiry.Milliseconds(),
		amqp.QueueMaxLenArg: int64(0), amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish,
		// What the queue drops must go nowhere, and not to a policy's dead-letter exchange.
		"x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.ownName("nowhere"),
	}); err != nil {
		return false, err
	}
	defer func() {
		_ = b.ask(ctx, func(ch *amqp.Channel) error { // failing that, it expires
			_, err := ch.QueueDelete(name, false, false, false)
			return err
		})
	}()
	err = c.ask(ctx, func(ch *amqp.Channel) error { return overfill(ch, name) })
	if errors.Is(err, errPublishRejected) {
		return true, nil
	}
	return false, err
}

var errPublishRejected = errors.New("the queue rejected a publish")

func overfill(ch *amqp.Channel, queue string) error {
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	if err := ch.Confirm(false); err != nil {
		return err
	}
	for range probePublishes {
		confirm, err := ch.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{})
		switch {
		case err != nil:
			return err
		case confirm.Wait():
		case !ch.IsClosed():
			return errPublishRejected
		default:
			if why := <-closes; why != nil {
				return why
			}
			return errLost
		}
	}
	return nil
}
