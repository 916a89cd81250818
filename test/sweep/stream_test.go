//go:build chaos

package sweep

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

const (
	routersConsumer = "router-main"
	usersConsumer   = "application"
	idHeader        = "Router-Message-Id"
	// codeStoreFailed is the server's answer to a publish into a full stream.
	codeStoreFailed jetstream.ErrorCode = 10077
)

// userStream is the user's stream.
type userStream struct {
	setup
	t      *testing.T
	rig    *rig.Rig
	conf   jetstream.StreamConfig
	stream jetstream.Stream
}

func newUserStream(t *testing.T, r *rig.Rig, s setup, conf jetstream.StreamConfig, length int64) *userStream {
	conf.Retention = map[kind]jetstream.RetentionPolicy{
		limitsStream: jetstream.LimitsPolicy, interestStream: jetstream.InterestPolicy, workQueueStream: jetstream.WorkQueuePolicy,
	}[s.kind]
	switch s.limit {
	case discardOld:
		conf.MaxMsgs = length
	case discardNew:
		conf.MaxMsgs, conf.Discard = length, jetstream.DiscardNew
	case perSubject:
		conf.MaxMsgsPerSubject = length
	case maxAge:
		conf.MaxAge = lifetime
	case inactiveThreshold:
		conf.ConsumerLimits.InactiveThreshold = lifetime
	case maxAckPending:
		conf.ConsumerLimits.MaxAckPending = capacity
	}
	return &userStream{setup: s, t: t, rig: r, conf: conf, stream: r.PutStream(conf)}
}

func (s *userStream) brokerTable() string { return "" }

func (s *userStream) label() string { return fmt.Sprintf("stream %q", s.conf.Name) }

func (s *userStream) routerStarted() {}

// consumer returns the user's own consumer, which is made again if it has expired.
func (s *userStream) consumer() jetstream.Consumer {
	consumer, err := s.stream.Consumer(s.t.Context(), usersConsumer)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		conf := jetstream.ConsumerConfig{Durable: usersConsumer, AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait}
		conf.FilterSubject = strings.ToLower(s.conf.Name) + ".>"
		if s.limit == maxDeliver {
			conf.MaxDeliver = deliveries
		}
		consumer, err = s.stream.CreateConsumer(s.t.Context(), conf)
	}
	rig.Must(s.t, err)
	return consumer
}

func isFull(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == codeStoreFailed
}

// streamSource is the route's source on NATS.
type streamSource struct {
	*userStream
	// stored has every message that the stream has confirmed. The first has sequence 1.
	stored []rig.Message
	// lostInterest is the last sequence at the time when an interest stream lost its only consumer.
	lostInterest int
}

func newStreamSource(t *testing.T, r *rig.Rig, s setup) *streamSource {
	conf := jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}}
	source := &streamSource{userStream: newUserStream(t, r, s, conf, sourceStreamCapacity)}
	if s.limit == maxDeliver {
		source.consumer()
	}
	return source
}

func (s *streamSource) fromTable() string {
	keys := fmt.Sprintf(`broker = "nats", stream = "IN", create = %t, ack_wait = %q`, s.create, ackWait)
	switch {
	case s.limit == maxDeliver:
		keys += fmt.Sprintf(", consumer = %q", usersConsumer)
	case s.limit == inactiveThreshold && s.kind != workQueueStream:
		keys += `, start = "new"`
	}
	if s.create {
		keys += `, subjects = ["in.>"]`
	}
	return "{ " + keys + " }"
}

func (s *streamSource) publish(messages []rig.Message) (confirmed []rig.Message, err error) {
	js := s.rig.JetStream()
	for _, m := range messages {
		if _, err := js.Publish(s.t.Context(), m.Subject, m.Body, jetstream.WithMsgID(m.ID)); err == nil {
			confirmed, s.stored = append(confirmed, m), append(s.stored, m)
		} else if !isFull(err) {
			return confirmed, err
		}
	}
	return confirmed, nil
}

// position returns the consumer that the route reads, or nil if there is none.
func (s *streamSource) position() *jetstream.ConsumerInfo {
	name := routersConsumer
	if s.limit == maxDeliver {
		name = usersConsumer
	}
	consumer, err := s.stream.Consumer(s.t.Context(), name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil
	}
	rig.Must(s.t, err)
	return consumer.CachedInfo()
}

func (s *streamSource) positionExpired() bool {
	if position := s.position(); position != nil {
		return position.Config.InactiveThreshold == 0
	}
	if s.kind == interestStream {
		s.lostInterest = len(s.stored)
	}
	return true
}

func (s *streamSource) has(sequence int) bool {
	_, err := s.stream.GetMsg(s.t.Context(), uint64(sequence))
	if !errors.Is(err, jetstream.ErrMsgNotFound) {
		rig.Must(s.t, err)
	}
	return err == nil
}

// discarded returns the messages that the stream no longer has and that its limit can explain.
func (s *streamSource) discarded() idSet {
	ids := idSet{}
	for i, m := range s.stored {
		if s.explains(i) && !s.has(i+1) {
			ids[m.ID] = true
		}
	}
	return ids
}

func (s *streamSource) explains(i int) bool {
	m, later := s.stored[i], s.stored[i+1:]
	switch s.limit {
	case discardOld:
		return len(later) >= sourceStreamCapacity
	case perSubject:
		others := func(other rig.Message) bool { return other.Subject != m.Subject }
		return len(slices.DeleteFunc(slices.Clone(later), others)) >= sourceStreamCapacity
	case maxAge:
		// Any other message reached the router in time, so it had to be delivered or parked.
		return sentWhileFull(m.ID)
	default:
		return i < s.lostInterest
	}
}

func (s *streamSource) outliveRouter() {}

// remaining returns what the stream has above the consumer's ack floor. With no consumer it cannot tell, and returns nothing.
func (s *streamSource) remaining() idSet {
	ids := idSet{}
	if position := s.position(); position != nil && position.NumPending+uint64(position.NumAckPending) > 0 {
		for i, m := range s.stored {
			if uint64(i) >= position.AckFloor.Stream && s.has(i+1) {
				ids[m.ID] = true
			}
		}
	}
	return ids
}

// streamDestination is the route's destination on NATS.
type streamDestination struct {
	*userStream
	// copies gets every message that the stream stores, and unread has those that the application has not read.
	copies *nats.Subscription
	unread idSet
	seen   idSet
}

func newStreamDestination(t *testing.T, r *rig.Rig, s setup) *streamDestination {
	copies, err := r.JetStream().Conn().SubscribeSync("copy.>")
	rig.Must(t, err)
	conf := jetstream.StreamConfig{
		Name: "OUT", Subjects: []string{"out.good"}, RePublish: &jetstream.RePublish{Source: "out.>", Destination: "copy.>"},
	}
	d := &streamDestination{userStream: newUserStream(t, r, s, conf, capacity), copies: copies, unread: idSet{}, seen: idSet{}}
	d.consumer()
	return d
}

func (d *streamDestination) outputKeys() (main, other string) {
	return fmt.Sprintf(`stream = "OUT", subject = "out.good", create = %t`, d.create), `subject = "out.{subject.2}", hold = "output"`
}

func (d *streamDestination) routeLateMessages() {
	d.conf.Subjects = []string{"out.good", "out.late"}
	info, err := d.stream.Info(d.t.Context())
	rig.Must(d.t, err)
	info.Config.Subjects = d.conf.Subjects
	d.rig.PutStream(info.Config)
}

func (d *streamDestination) read() (all []rig.Message, err error) {
	for consumer := d.consumer(); consumer.CachedInfo().NumPending > 0; consumer = d.consumer() {
		batch, err := consumer.FetchNoWait(capacity)
		if err != nil {
			return all, err
		}
		var last uint64
		for m := range batch.Messages() {
			id := m.Headers().Get(idHeader)
			all, d.seen[id] = append(all, rig.Message{ID: id, Body: m.Data()}), true
			position, err := m.Metadata()
			err = errors.Join(err, m.DoubleAck(d.t.Context()))
			if err != nil {
				return all, err
			}
			last = position.Sequence.Stream
		}
		// Nothing else makes room in a stream that keeps what was read and refuses more.
		if d.kind == limitsStream && last > 0 {
			rig.Must(d.t, d.stream.Purge(d.t.Context(), jetstream.WithPurgeSequence(last+1)))
		}
	}
	return all, nil
}

func (d *streamDestination) fill() int {
	full := d.conf
	full.MaxMsgs, full.Discard, full.MaxAge, full.MaxMsgsPerSubject = capacity, jetstream.DiscardNew, 0, 0
	d.rig.PutStream(full)
	return fillUp(d.t, d)
}

func (d *streamDestination) addFiller() bool {
	_, err := d.rig.JetStream().PublishMsg(d.t.Context(), &nats.Msg{Subject: "out.good", Header: nats.Header{idHeader: {fillerID}}})
	if !isFull(err) {
		rig.Must(d.t, err)
	}
	return err == nil
}

func (d *streamDestination) restoreLimit() { d.rig.PutStream(d.conf) }

func (d *streamDestination) limitReached() bool {
	unread := len(d.discarded())
	pending := int(d.consumer().CachedInfo().NumPending)
	if d.discards() {
		return unread > pending
	}
	return pending >= capacity
}

// discarded returns what the stream has stored and the application has not read. After a read, that is what the limit removed.
func (d *streamDestination) discarded() idSet {
	if !d.discards() {
		return nil
	}
	for {
		waiting, _, err := d.copies.Pending()
		rig.Must(d.t, err)
		if waiting == 0 {
			break
		}
		m, err := d.copies.NextMsg(rig.Patience)
		rig.Must(d.t, err)
		d.unread[m.Header.Get(idHeader)] = true
	}
	maps.DeleteFunc(d.unread, func(id string, _ bool) bool { return d.seen[id] || id == fillerID })
	return d.unread
}
