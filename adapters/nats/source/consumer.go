package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/config"
)

// bindMode says what bind may change.
type bindMode uint8

const (
	// bindInspect changes nothing.
	bindInspect bindMode = iota
	// bindPrepare creates and updates. It leaves a missing consumer alone while the store cannot say where it was.
	bindPrepare
	// bindOpen creates the consumer even then, because the route must be able to run.
	bindOpen
	// bindRestore only creates a missing consumer. During a reload the file may already ask for other settings.
	bindRestore
)

// bind finds and checks the consumer. What is yet to be created stays nil.
func (s *Source) bind(ctx context.Context, mode bindMode) (snap snapshot, err error) {
	err = s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		snap.conn, snap.askedAt = c, time.Now()
		stream, err := s.findStream(ctx, c, mode == bindPrepare || mode == bindOpen)
		if stream == nil || err != nil {
			return err
		}
		snap.stream = stream.CachedInfo()
		if err := s.checkSubjects(&snap.stream.Config); err != nil {
			return err
		}
		consumer, err := stream.Consumer(ctx, s.consumerName())
		switch {
		case errors.Is(err, jetstream.ErrConsumerNotFound) && s.conf.Consumer != "":
			return s.noConsumerError()
		case errors.Is(err, jetstream.ErrConsumerNotFound):
			snap.consumer, err = s.createOwn(ctx, c, stream, mode)
		case errors.Is(err, jetstream.ErrNotPullConsumer):
			return natsconn.ConfigErrorf(s.conf.Key+".consumer", "%q is a push consumer: name a pull consumer, or remove this key", s.consumerName())
		case err != nil:
			return fmt.Errorf("looking at consumer %q: %w", s.consumerName(), err)
		case s.conf.Consumer != "":
			snap.consumer = consumer.CachedInfo()
			err = s.checkNamed(&snap.consumer.Config)
		default:
			snap.consumer, err = s.updateOwn(ctx, stream, consumer.CachedInfo(), mode)
		}
		return err
	})
	if err == nil && (mode == bindInspect || mode == bindPrepare) {
		err = s.checkCompetitors(ctx, snap.consumer)
	}
	if err == nil && snap.consumer != nil && mode != bindInspect {
		s.checkIfNew(ctx, &snap)
	}
	return snap, err
}

// checkIfNew saves the position of a consumer that is new to this process, or has a new filter, before a session moves it on.
func (s *Source) checkIfNew(ctx context.Context, snap *snapshot) {
	seen := s.tracker.latest.Swap(new(*snap))
	if seen == nil || !seen.consumer.Created.Equal(snap.consumer.Created) || !natsconn.SameSet(seen.filters(), snap.filters()) {
		s.checkBriefly(ctx)
	}
}

// checkBriefly updates the checkpoint under a short deadline, because the route waits for it.
func (s *Source) checkBriefly(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout+time.Second)
	defer cancel()
	_ = s.check(ctx, bindCheck) // Maintain tries again
}

func (s *Source) findStream(ctx context.Context, c *natsconn.Conn, create bool) (jetstream.Stream, error) {
	stream, err := c.JS.Stream(ctx, s.conf.Stream)
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return stream, err
	}
	declared, ok := s.client.DeclaredStream(s.conf.Stream)
	switch {
	case s.redirected && !create:
		return nil, nil
	case !ok:
		return nil, natsconn.MissingErrorf(s.conf.Key+".stream", "stream %q does not exist: create it, or set subjects and create = true", s.conf.Stream)
	}
	planned, err := c.PlanDeclared(ctx, declared)
	if err == nil {
		err = s.checkSubjects(&planned)
	}
	switch {
	case err != nil:
		return nil, err
	case create:
		return c.CreateDeclared(ctx, declared)
	case s.conf.Consumer != "":
		return nil, s.noConsumerError()
	}
	return nil, nil
}

func (s *Source) noConsumerError() error {
	return natsconn.MissingErrorf(s.conf.Key+".consumer", "stream %q has no consumer %q: create it, or remove this key and the router makes its own",
		s.conf.Stream, s.consumerName())
}

func (s *Source) checkSubjects(stream *jetstream.StreamConfig) error {
	if natsconn.CopiesStreams(stream) || stream.SubjectTransform != nil {
		return nil // it holds subjects that its configuration does not list
	}
	for _, filter := range s.conf.Subjects {
		if !natsconn.AnyOverlaps(stream.Subjects, filter) {
			return natsconn.ConfigErrorf(s.conf.Key+".subjects", "stream %q takes %q, so the filter %q can match nothing: change the filter, or add it to the stream",
				stream.Name, stream.Subjects, filter)
		}
	}
	return nil
}

// ownConfig sets what the router needs of its own consumer. It has no delivery limit
// and no backoff, because the router counts and times the retries. Unless the route is ordered,
// pending acks are unlimited, because messages that wait for a retry count among them. It has no
// inactive threshold, unless the server gives it that of the stream's consumer limits.
func (s *Source) ownConfig(stream *jetstream.StreamConfig, conf jetstream.ConsumerConfig) jetstream.ConsumerConfig {
	conf.Durable, conf.AckPolicy = s.consumerName(), jetstream.AckExplicitPolicy
	conf.AckWait = cmp.Or(s.conf.AckWait, config.DefaultAckWait)
	conf.MaxDeliver, conf.BackOff, conf.MaxAckPending = -1, nil, -1
	conf.HeadersOnly, conf.InactiveThreshold = false, 0
	if s.rules.Ordered {
		conf.MaxAckPending = min(s.rules.InFlight, cmp.Or(max(stream.ConsumerLimits.MaxAckPending, 0), s.rules.InFlight))
	}
	conf.FilterSubject, conf.FilterSubjects = "", s.conf.Subjects
	if len(s.conf.Subjects) == 1 {
		conf.FilterSubject, conf.FilterSubjects = s.conf.Subjects[0], nil
	}
	return conf
}

func generationOf(consumer *jetstream.ConsumerInfo) uint64 {
	generation, _ := strconv.ParseUint(consumer.Config.Metadata[metaGeneration], 10, 64) // 0 if there is none
	return generation
}

// createOwn returns nil if the mode leaves the consumer for later.
func (s *Source) createOwn(ctx context.Context, c *natsconn.Conn, stream jetstream.Stream, mode bindMode) (*jetstream.ConsumerInfo, error) {
	info := stream.CachedInfo()
	conf := s.ownConfig(&info.Config, jetstream.ConsumerConfig{Metadata: map[string]string{metaDeployment: s.rules.Deployment, metaRoute: s.rules.Name}})
	storeErr := s.tracker.locked(ctx, func() error { return s.loadCheckpoint(ctx) })
	var after uint64
	var err error
	switch saved, deferredAt := s.tracker.current.Load(), s.deferredAt.Load(); {
	case saved.appliesTo(s.client.Conf.Name, info):
		// The route has run before, so `start` would skip or repeat messages.
		conf.Metadata[metaGeneration] = strconv.FormatUint(saved.Generation+1, 10)
		after, err = resumeAfter(ctx, c, info, saved)
	case storeErr != nil && info.Config.Retention == jetstream.InterestPolicy:
		// The stream keeps nothing without a consumer, so this cannot wait for the store. It takes all that is there.
	case storeErr != nil && mode == bindPrepare:
		s.deferredAt.CompareAndSwap(nil, &info.TimeStamp)
		return nil, nil
	case s.conf.Start == config.StartNew && deferredAt != nil:
		after, err = c.LastSequenceBefore(ctx, info, *deferredAt)
	case s.conf.Start == config.StartNew:
		conf.DeliverPolicy = jetstream.DeliverNewPolicy
	case s.conf.Start == config.StartUnset:
		err = s.checkOrphans(ctx, stream)
	}
	if after > 0 {
		conf.DeliverPolicy, conf.OptStartSeq = jetstream.DeliverByStartSequencePolicy, after+1
	}
	if err == nil {
		err = s.checkRoomFor(ctx, stream, &conf)
	}
	if err != nil || mode == bindInspect {
		return nil, err
	}
	consumer, err := putConsumer(ctx, stream.CreateConsumer, conf)
	if errors.Is(err, jetstream.ErrConsumerExists) {
		consumer, err = stream.Consumer(ctx, s.consumerName())
		if err == nil {
			return s.updateOwn(ctx, stream, consumer.CachedInfo(), mode) // another replica was first
		}
	}
	if err != nil {
		return nil, s.consumerError("create", err)
	}
	s.client.Changes.Created(s.describeConsumer())
	return consumer.CachedInfo(), nil
}

// resumeAfter returns the sequence after which a new consumer goes on from a checkpoint.
func resumeAfter(ctx context.Context, c *natsconn.Conn, stream *jetstream.StreamInfo, saved *checkpoint) (uint64, error) {
	// All that a new stream holds is new, and all that a work queue holds is unacked.
	if !saved.isOfStream(stream) || stream.Config.Retention == jetstream.WorkQueuePolicy {
		return 0, nil
	}
	// A stream that lost its last messages in a crash uses their sequences again.
	seen, err := c.LastSequenceBefore(ctx, stream, saved.SeenAt)
	return min(saved.Floor, seen), err
}

// checkOrphans keeps a renamed route from sending its whole stream again.
func (s *Source) checkOrphans(ctx context.Context, stream jetstream.Stream) error {
	var orphan *jetstream.ConsumerInfo
	lister := stream.ListConsumers(ctx)
	for info := range lister.Info() {
		if info.Config.Metadata[metaDeployment] == s.rules.Deployment && !slices.Contains(s.consumersInFile, info.Name) {
			orphan = info
		}
	}
	if orphan == nil {
		return lister.Err()
	}
	return natsconn.ConfigErrorf(s.conf.Key, `a new consumer would send stream %q from its start, and route %q, which is no longer in the file, has read it before: `+
		`to go on where that route stopped set consumer = %q, else set start = "all" or "new"`,
		s.conf.Stream, orphan.Config.Metadata[metaRoute], orphan.Name)
}

// updateOwn brings the router's consumer into line with the file.
func (s *Source) updateOwn(ctx context.Context, stream jetstream.Stream, info *jetstream.ConsumerInfo, mode bindMode) (*jetstream.ConsumerInfo, error) {
	have, want := info.Config, s.ownConfig(&stream.CachedInfo().Config, info.Config)
	if have.Metadata[metaDeployment] != s.rules.Deployment || have.Metadata[metaRoute] != s.rules.Name {
		return nil, natsconn.ConfigErrorf(s.conf.Key, "stream %q has a consumer %q that this route did not make: set consumer = %q to use it, or rename the route",
			s.conf.Stream, info.Name, info.Name)
	}
	if s.isUpToDate(&stream.CachedInfo().Config, &have) || mode == bindRestore {
		return info, nil
	}
	if err := s.checkWorkQueue(ctx, stream, &want); err != nil || mode == bindInspect {
		return info, err
	}
	if !natsconn.SameSet(natsconn.FiltersOf(&have), natsconn.FiltersOf(&want)) {
		s.checkBriefly(ctx) // the checkpoint must have the old filter, to show what that passed over
	}
	consumer, err := putConsumer(ctx, stream.UpdateConsumer, want)
	if err != nil {
		return nil, s.consumerError("update", err)
	}
	return consumer.CachedInfo(), nil
}

// putConsumer creates or updates the consumer. If the account or the server does not allow its
// max_ack_pending it asks for no limit, which they allow. The session keeps to its window all the same.
func putConsumer(ctx context.Context, put func(context.Context, jetstream.ConsumerConfig) (jetstream.Consumer, error), conf jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	consumer, err := put(ctx, conf)
	if natsconn.HasCode(err, natsconn.CodeMaxAckPendingTooLarge) {
		conf.MaxAckPending = -1
		return put(ctx, conf)
	}
	return consumer, err
}

// isUpToDate reports whether the router's consumer is as the file asks.
func (s *Source) isUpToDate(stream *jetstream.StreamConfig, have *jetstream.ConsumerConfig) bool {
	want := s.ownConfig(stream, *have)
	return have.AckWait == want.AckWait && have.MaxDeliver == want.MaxDeliver && len(have.BackOff) == 0 &&
		have.MaxAckPending == want.MaxAckPending && !have.HeadersOnly &&
		(have.InactiveThreshold == 0 || have.InactiveThreshold == stream.ConsumerLimits.InactiveThreshold) &&
		natsconn.SameSet(natsconn.FiltersOf(have), natsconn.FiltersOf(&want))
}

// consumerError returns a *broker.ConfigError for what the server calls a bad request.
func (s *Source) consumerError(verb string, err error) error {
	api, ok := errors.AsType[*jetstream.APIError](err)
	// A replica may have created the consumer a moment ago.
	if ok && api.Code == http.StatusBadRequest && !errors.Is(err, jetstream.ErrConsumerExists) && api.ErrorCode != natsconn.CodeNoSuitablePeers {
		return natsconn.ConfigErrorf(s.conf.Key, "NATS will not %s consumer %q on stream %q (%s): change subjects or start, or name an existing one with consumer",
			verb, s.consumerName(), s.conf.Stream, api.Description)
	}
	return fmt.Errorf("trying to %s consumer %q: %w", verb, s.consumerName(), err)
}
