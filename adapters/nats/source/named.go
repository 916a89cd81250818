package source

import (
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
)

// ampleAckPending stands for no limit, because `nats consumer edit` takes -1 to mean that the flag is not set.
const ampleAckPending = 1_000_000_000

func (s *Source) editCommand(conf *jetstream.ConsumerConfig, flags string) string {
	if conf.Durable == "" {
		return "name a durable consumer in its place, since the nats command edits no other, or remove consumer from the route"
	}
	return fmt.Sprintf("nats consumer edit %s %s %s", broker.ShellWord(s.conf.Stream), broker.ShellWord(s.consumerName()), flags)
}

// checkNamed checks a consumer that the routes file names, which the router never alters.
func (s *Source) checkNamed(conf *jetstream.ConsumerConfig) error {
	key, route, name := s.conf.Key+".consumer", "routes."+s.rules.Name, s.consumerName()
	var errs []error
	check := func(wrong bool, key, format string, args ...any) {
		if wrong {
			errs = append(errs, natsconn.ConfigErrorf(key, format, args...))
		}
	}
	check(conf.AckPolicy != jetstream.AckExplicitPolicy, key,
		"consumer %q has ack policy %s, so an undelivered message could count as acked: use a consumer with explicit acks, or remove this key",
		name, conf.AckPolicy)
	check(conf.HeadersOnly, key, "consumer %q delivers headers only, so bodies would be lost: %s", name, s.editCommand(conf, "--no-headers-only"))
	check(len(conf.PriorityGroups) > 0, key, "consumer %q has priority groups, which the router does not join: use another, or remove this key", name)
	check(conf.MaxDeliver == 1, key,
		"consumer %q has max_deliver 1, so a message in flight at a crash would never come again: raise it with %s",
		name, s.editCommand(conf, "--max-deliver=-1"))
	check(conf.MaxDeliver > 1 && conf.MaxDeliver <= s.rules.Attempts, route+".retry.attempts",
		"is %d, but consumer %q has max_deliver %d: use %d or fewer, or raise max_deliver",
		s.rules.Attempts, name, conf.MaxDeliver, conf.MaxDeliver-1)
	waitFlags := "--wait " + s.conf.AckWait.String()
	if len(conf.BackOff) > 0 {
		waitFlags += " --backoff none" // a backoff replaces the ack wait
	}
	check(s.conf.AckWait != 0 && s.conf.AckWait != conf.AckWait, s.conf.Key+".ack_wait",
		"is %s, but consumer %q has %s and is not the router's to change: remove this key, or %s",
		s.conf.AckWait, name, conf.AckWait, s.editCommand(conf, waitFlags))
	check(len(s.conf.Subjects) > 0 && !natsconn.SameSet(s.conf.Subjects, natsconn.FiltersOf(conf)), s.conf.Key+".subjects",
		"consumer %q filters by %q and is not the router's to change: remove this key, or make the two agree", name, natsconn.FiltersOf(conf))
	return errors.Join(errs...)
}

// consumerRisks lists the risks of a consumer that the routes file names.
func (s *Source) consumerRisks(stream *jetstream.StreamConfig, conf *jetstream.ConsumerConfig) []broker.Risk {
	var risks []broker.Risk
	add := func(applies bool, fix, format string, args ...any) {
		if applies {
			risks = append(risks, broker.Risk{What: fmt.Sprintf("consumer %q ", s.consumerName()) + fmt.Sprintf(format, args...), Fix: fix})
		}
	}
	// While the stream has a limit, the server refuses a higher value, or puts the limit in its place.
	lift := func(limited bool, limit, flags string) string {
		if limited {
			return natsconn.ConsumerLimitFix(stream, limit) + ", and then " + s.editCommand(conf, flags)
		}
		return s.editCommand(conf, flags)
	}
	limits := stream.ConsumerLimits
	add(conf.MaxDeliver > 0, s.editCommand(conf, "--max-deliver=-1"),
		"gives up on a message after %d deliveries; the router parks it on the one before", conf.MaxDeliver)
	add(conf.MaxAckPending > 0 && conf.MaxAckPending < ampleAckPending && !s.rules.Ordered,
		lift(limits.MaxAckPending > 0, "max_ack_pending", fmt.Sprint("--max-pending ", ampleAckPending)),
		"stops delivering while %d messages are in flight or wait for a retry or for their address", conf.MaxAckPending)
	add(conf.MaxAckPending > 0 && conf.MaxAckPending < s.rules.InFlight && s.rules.Ordered,
		lift(limits.MaxAckPending > 0 && limits.MaxAckPending < s.rules.InFlight, "max_ack_pending", fmt.Sprint("--max-pending ", s.rules.InFlight)),
		"stops delivering for all keys while %d messages are in flight or wait for their turn", conf.MaxAckPending)
	add(conf.InactiveThreshold > 0, lift(limits.InactiveThreshold > 0, "inactive_threshold", "--inactive-threshold=-1s"),
		"is deleted, with its position, when no router has run for %s", conf.InactiveThreshold)
	add(len(conf.BackOff) > 0, s.editCommand(conf, "--backoff none"), "has a backoff, which lengthens the route's retry delays")
	return risks
}
