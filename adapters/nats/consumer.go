package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine"
	"wasmrouter/engine/config"
)

// own sets what the router needs of its own consumer. It has no delivery limit
// and no backoff, because the router counts and times the retries. Pending acks
// are unlimited, because messages that wait for a retry count among them.
func (s *Source) own(conf jetstream.ConsumerConfig) jetstream.ConsumerConfig {
	conf.Durable, conf.AckPolicy = s.name(), jetstream.AckExplicitPolicy
	conf.AckWait = cmp.Or(s.conf.AckWait, defaultAckWait)
	conf.MaxDeliver, conf.BackOff, conf.MaxAckPending = -1, nil, -1
	conf.HeadersOnly, conf.InactiveThreshold = false, 0
	if s.rules.Ordered {
		conf.MaxAckPending = 1 // across all replicas
	}
	conf.FilterSubject, conf.FilterSubjects = "", s.conf.Subjects
	if len(s.conf.Subjects) == 1 {
		conf.FilterSubject, conf.FilterSubjects = s.conf.Subjects[0], nil
	}
	return conf
}

func (s *Source) createOwn(ctx context.Context, stream jetstream.Stream, create bool) (*jetstream.ConsumerInfo, error) {
	conf := s.own(jetstream.ConsumerConfig{Metadata: map[string]string{metaDeployment: s.rules.Deployment, metaRoute: s.rules.Name}})
	s.mu.Lock()
	resume := s.resume
	s.mu.Unlock()
	switch {
	case resume != nil && resume.streamCreated.Equal(stream.CachedInfo().Created):
		// The consumer was deleted under a live route. `start` would skip or repeat messages.
		conf.DeliverPolicy, conf.OptStartSeq = jetstream.DeliverByStartSequencePolicy, resume.ackFloor+1
	case resume != nil:
		// So was the stream, and all that the new one holds is new.
	case s.conf.Start == config.StartNew:
		conf.DeliverPolicy = jetstream.DeliverNewPolicy
	case s.conf.Start == config.StartUnset:
		if err := s.checkOrphans(ctx, stream); err != nil {
			return nil, err
		}
	}
	if stream.CachedInfo().Config.Retention == jetstream.WorkQueuePolicy && resume != nil {
		conf.DeliverPolicy, conf.OptStartSeq = jetstream.DeliverAllPolicy, 0 // it holds only what is unacked
	}
	if !create {
		return nil, nil
	}
	consumer, err := stream.CreateConsumer(ctx, conf)
	if err != nil {
		return nil, s.rejected("create", err)
	}
	return consumer.CachedInfo(), nil
}

// checkOrphans keeps a renamed route from sending its whole stream again.
func (s *Source) checkOrphans(ctx context.Context, stream jetstream.Stream) error {
	var orphan *jetstream.ConsumerInfo
	lister := stream.ListConsumers(ctx)
	for info := range lister.Info() {
		if info.Config.Metadata[metaDeployment] == s.rules.Deployment && !slices.Contains(s.claimed, info.Name) {
			orphan = info
		}
	}
	if orphan == nil {
		return lister.Err()
	}
	return refuse(s.conf.Key, `a new consumer would send stream %q from its start, and route %q, which is no longer in the file, has read it before: `+
		`to go on where that route stopped set consumer = %q, else set start = "all" or "new"`,
		s.conf.Stream, orphan.Config.Metadata[metaRoute], orphan.Name)
}

// updateOwn brings the router's consumer into line with the file.
func (s *Source) updateOwn(ctx context.Context, stream jetstream.Stream, info *jetstream.ConsumerInfo, update bool) (*jetstream.ConsumerInfo, error) {
	have, want := info.Config, s.own(info.Config)
	if have.Metadata[metaDeployment] != s.rules.Deployment || have.Metadata[metaRoute] != s.rules.Name {
		return nil, refuse(s.conf.Key, "stream %q has a consumer %q that this route did not make: set consumer = %q to use it, or rename the route",
			s.conf.Stream, info.Name, info.Name)
	}
	same := have.AckWait == want.AckWait && have.MaxDeliver == want.MaxDeliver && len(have.BackOff) == 0 &&
		have.MaxAckPending == want.MaxAckPending && !have.HeadersOnly && have.InactiveThreshold == 0 &&
		sameSet(filtersOf(&have), filtersOf(&want))
	if same || !update {
		return info, nil
	}
	consumer, err := stream.UpdateConsumer(ctx, want)
	if err != nil {
		return nil, s.rejected("update", err)
	}
	return consumer.CachedInfo(), nil
}

// rejected makes a Refusal of what the server calls a bad request.
func (s *Source) rejected(verb string, err error) error {
	api, ok := errors.AsType[*jetstream.APIError](err)
	// A replica may have created the consumer a moment ago.
	if ok && api.Code == http.StatusBadRequest && !errors.Is(err, jetstream.ErrConsumerExists) && api.ErrorCode != codeNoSuitablePeers {
		return refuse(s.conf.Key, "NATS will not %s consumer %q on stream %q (%s): change subjects or start, or name an existing one with consumer",
			verb, s.name(), s.conf.Stream, api.Description)
	}
	return fmt.Errorf("trying to %s consumer %q: %w", verb, s.name(), err)
}

func (s *Source) edit(flags string) string {
	return fmt.Sprintf("nats consumer edit %s %s %s", engine.ShellWord(s.conf.Stream), engine.ShellWord(s.name()), flags)
}

// checkBound judges someone else's consumer, which the router never alters.
func (s *Source) checkBound(conf *jetstream.ConsumerConfig) error {
	key, route, name := s.conf.Key+".consumer", "routes."+s.rules.Name, s.name()
	var errs []error
	check := func(wrong bool, key, format string, args ...any) {
		if wrong {
			errs = append(errs, refuse(key, format, args...))
		}
	}
	check(conf.AckPolicy != jetstream.AckExplicitPolicy, key,
		"consumer %q has ack policy %s, so an undelivered message could count as acked: use a consumer with explicit acks, or remove this key",
		name, conf.AckPolicy)
	check(conf.HeadersOnly, key, "consumer %q delivers headers only, so bodies would be lost: %s", name, s.edit("--no-headers-only"))
	check(len(conf.PriorityGroups) > 0, key, "consumer %q has priority groups, which the router does not join: use another, or remove this key", name)
	check(conf.MaxDeliver == 1, key,
		"consumer %q has max_deliver 1, so a message in flight at a crash would never come again: raise it with %s",
		name, s.edit("--max-deliver=-1"))
	check(conf.MaxDeliver > 1 && conf.MaxDeliver <= s.rules.Attempts, route+".retry.attempts",
		"is %d, but consumer %q has max_deliver %d: use %d or fewer, or raise max_deliver",
		s.rules.Attempts, name, conf.MaxDeliver, conf.MaxDeliver-1)
	check(s.rules.Ordered && conf.MaxAckPending != 1, route+".ordered",
		"consumer %q has max_ack_pending %d, so competing workers could overtake each other: %s",
		name, conf.MaxAckPending, s.edit("--max-pending 1"))
	check(s.conf.AckWait != 0 && s.conf.AckWait != conf.AckWait, s.conf.Key+".ack_wait",
		"is %s, but consumer %q has %s and is not the router's to change: remove this key, or %s",
		s.conf.AckWait, name, conf.AckWait, s.edit("--wait "+s.conf.AckWait.String()))
	check(len(s.conf.Subjects) > 0 && !sameSet(s.conf.Subjects, filtersOf(conf)), s.conf.Key+".subjects",
		"consumer %q filters by %q and is not the router's to change: remove this key, or make the two agree", name, filtersOf(conf))
	return errors.Join(errs...)
}

func (s *Source) consumerRisks(conf *jetstream.ConsumerConfig) []engine.Risk {
	var risks []engine.Risk
	add := func(applies bool, flags, format string, args ...any) {
		if applies {
			risks = append(risks, engine.Risk{What: fmt.Sprintf("consumer %q ", s.name()) + fmt.Sprintf(format, args...), Mend: s.edit(flags)})
		}
	}
	add(conf.MaxDeliver > 0, "--max-deliver=-1",
		"gives up on a message after %d deliveries; the router parks it on the one before", conf.MaxDeliver)
	add(conf.MaxAckPending > 0 && conf.MaxAckPending < 1e9 && !s.rules.Ordered, "--max-pending 1000000000",
		"stops delivering while %d messages are in flight or wait for a retry", conf.MaxAckPending)
	add(conf.InactiveThreshold > 0, "--inactive-threshold=-1s", "is deleted, with its position, after %s unused", conf.InactiveThreshold)
	add(len(conf.BackOff) > 0, "--backoff none", "has a backoff, which lengthens the route's retry delays")
	return risks
}
