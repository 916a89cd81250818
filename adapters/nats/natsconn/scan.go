package natsconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/internal/wait"
)

const (
	// scanBatch and scanBytes bound what one pull of a scan brings.
	scanBatch = 1024
	scanBytes = 2 << 20
	// firstScanBatch is small, because many scans want only a page. Each further pull is twice the last.
	firstScanBatch = 128
	// RetryReadsFor is how long a failed read is tried again. It outlasts a reconnection or an election.
	RetryReadsFor = 15 * time.Second
	// deleteTimeout is short, because a user who may not delete consumers gets no answer.
	deleteTimeout = 2 * time.Second
)

// ErrRecreated says that a stream is not the one in which a scan began. RetryScan does not try again after it.
var ErrRecreated = errors.New("has been recreated")

// RetryScan repeats a scan that breaks off part-way. read goes on from where
// it was, and returns how far it has come. One that fails at the outset is not repeated.
func RetryScan(ctx context.Context, from uint64, read func() (reached uint64, err error)) error {
	var deadline time.Time
	for {
		reached, err := read()
		if reached > from {
			from, deadline = reached, time.Now().Add(RetryReadsFor)
		}
		if err == nil || errors.Is(err, ErrRecreated) || time.Now().After(deadline) {
			return err
		}
		if !wait.Sleep(ctx, 250*time.Millisecond) {
			return ctx.Err()
		}
	}
}

// Scan reads from a sequence on, until no message is left or visit returns false.
// visit may be slow: a consumer that expires meanwhile is replaced. The stream,
// and not the consumer, is asked whether anything is left.
func (s *Stream) Scan(ctx context.Context, filters []string, next uint64, visit func(*natsgo.Msg, Position) bool) error {
	return s.ScanWithMetadata(ctx, filters, next, func(msg *natsgo.Msg, meta *natsgo.MsgMetadata) bool { return visit(msg, PositionOf(meta)) })
}

// ScanWithMetadata is Scan for a caller that needs more than each message's position.
func (s *Stream) ScanWithMetadata(ctx context.Context, filters []string, next uint64, visit func(*natsgo.Msg, *natsgo.MsgMetadata) bool) error {
	var readErr error
	for emptyReads := 0; ; emptyReads++ {
		if more, err := s.hasMore(ctx, filters, next); !more {
			return err
		}
		if emptyReads > 5 {
			return cmp.Or(readErr, errGap)
		}
		wanted := true
		readErr = s.readOnce(ctx, filters, next, func(msg *natsgo.Msg, meta *natsgo.MsgMetadata) bool {
			next, emptyReads = meta.Sequence.Stream+1, 0
			wanted = visit(msg, meta)
			return wanted
		})
		if readErr != nil && !errors.Is(readErr, errGap) || !wanted {
			return readErr
		}
	}
}

func (s *Stream) hasMore(ctx context.Context, filters []string, from uint64) (bool, error) {
	for _, filter := range filters {
		err := s.Conn.WithTimeout(ctx, APITimeout, func(ctx context.Context) error {
			_, err := s.Conn.GetStored(ctx, s.Conf.Name, Lookup{Sequence: from, Filter: filter})
			return err
		})
		if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err == nil, err
		}
	}
	return false, nil
}

// errGap means that a temporary consumer is gone, or some of its messages were lost on the way.
var errGap = errors.New("the stream stopped sending")

// readOnce visits what one temporary consumer sends.
func (s *Stream) readOnce(ctx context.Context, filters []string, from uint64, visit func(*natsgo.Msg, *natsgo.MsgMetadata) bool) error {
	threshold := 30 * time.Second
	if limit := s.Conf.ConsumerLimits.InactiveThreshold; limit > 0 {
		threshold = min(threshold, limit) // the server refuses more
	}
	consumer, err := s.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubjects: filters, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: threshold,
	})
	if err != nil {
		return err
	}
	name := consumer.CachedInfo().Name
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deleteTimeout)
		defer cancel()
		_ = s.DeleteConsumer(ctx, name) // else it expires
	}()
	next := s.startPull(consumer.CachedInfo(), firstScanBatch)
	defer func() { next.close() }()
	for serial := uint64(0); ; {
		batch, err := s.collect(ctx, next)
		if err != nil || len(batch) == 0 {
			return err
		}
		// The server works on the next pull while this batch is visited, except for the first batch, which is often all that is wanted.
		size, isFirst := min(2*next.size, scanBatch), serial == 0
		next.close()
		if !isFirst {
			next = s.startPull(consumer.CachedInfo(), size)
		}
		for _, msg := range batch {
			meta, err := msg.Metadata()
			serial++
			if err != nil || meta.Sequence.Consumer != serial {
				return errors.Join(errGap, err)
			}
			if !visit(msg, meta) {
				return nil
			}
		}
		if isFirst {
			next = s.startPull(consumer.CachedInfo(), size)
		}
	}
}

// scanPull is a request for at most size messages, which gather in its inbox.
type scanPull struct {
	inbox *natsgo.Subscription
	size  int
	// err is why the request could not be sent.
	err error
}

func (s *Stream) startPull(consumer *jetstream.ConsumerInfo, size int) *scanPull {
	p := &scanPull{size: size}
	if limit := consumer.Config.MaxRequestBatch; limit > 0 {
		p.size = min(size, limit) // the server gives each consumer its max_request_batch, and refuses a larger pull
	}
	p.inbox, p.err = s.Conn.SubscribeSync(s.Conn.NewInbox())
	if p.err == nil {
		p.err = s.Conn.Pull(s.Conf.Name, consumer.Name, p.inbox.Subject,
			fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"no_wait":true}`, p.size, max(scanBytes, 2*s.Conn.MaxPayload())))
	}
	return p
}

func (p *scanPull) close() {
	_ = p.inbox.Unsubscribe() // fails only if there is nothing left to close
}

// collect returns no messages only if the consumer has none left.
func (s *Stream) collect(ctx context.Context, p *scanPull) ([]*natsgo.Msg, error) {
	var batch []*natsgo.Msg
	err := s.Conn.WithTimeout(ctx, APITimeout, func(ctx context.Context) error {
		err := p.err
		for err == nil && len(batch) < p.size {
			var msg *natsgo.Msg
			switch msg, err = p.inbox.NextMsgWithContext(ctx); {
			case err != nil:
			case msg.Reply != "":
				batch = append(batch, msg)
			case len(batch) == 0 && msg.Header.Get("Status") != "404":
				return errGap
			default:
				return nil
			}
		}
		return err
	})
	switch {
	case ctx.Err() != nil || !s.Conn.Alive() || err == nil:
		return batch, err
	case len(batch) > 0:
		return batch, nil
	default:
		return nil, errors.Join(errGap, err)
	}
}
