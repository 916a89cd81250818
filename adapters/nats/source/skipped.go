package source

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine/broker"
)

// maxFilterPeriods bounds how many earlier filters a checkpoint remembers.
const maxFilterPeriods = 16

// filterHistory is the part of a checkpoint that says which subjects the
// consumer took over which sequences. A consumer never goes back for the
// messages that a later filter matches, so the router reports them.
type filterHistory struct {
	// Current has no Through.
	Current filterPeriod   `json:"current"`
	Earlier []filterPeriod `json:"earlier,omitempty"`
	// Provisional means that the last earlier period may end too late. A single server does not
	// show how far a consumer has passed over other subjects, but the next new delivery does.
	Provisional bool `json:"provisional,omitempty"`
	// ChangedAt is the consumer's last delivered sequence when the filter changed.
	ChangedAt uint64 `json:"changed_at,omitempty"`
}

// filterPeriod is a range of sequences, and the subjects in it that were delivered or have been reported as skipped.
type filterPeriod struct {
	After    uint64   `json:"after"`
	Through  uint64   `json:"through,omitempty"`
	Subjects []string `json:"subjects"`
}

// endCurrent ends the current period, and starts the next.
func (h *filterHistory) endCurrent(through uint64, next filterPeriod) {
	h.Current.Through = through
	h.Earlier = append(h.Earlier, h.Current)
	h.Earlier = h.Earlier[max(len(h.Earlier)-maxFilterPeriods, 0):]
	h.Current, h.Provisional = next, false
}

func (c *comparison) filterChanged() bool {
	return !natsconn.SameSet(c.previous.Filters.Current.Subjects, c.snapshot.filters())
}

func (c *comparison) trackFilters(ctx context.Context) error {
	h, filters, start := &c.next.Filters, c.snapshot.filters(), c.next.Start
	if c.previous == nil {
		h.Current = filterPeriod{After: start, Subjects: filters}
		return nil
	}
	*h = c.previous.Filters
	h.Earlier = slices.Clone(h.Earlier)
	delivered := c.snapshot.consumer.Delivered.Stream
	switch floor := c.previous.Floor; {
	case !c.sameConsumer && start > floor:
		h.endCurrent(floor, filterPeriod{After: floor}) // the new consumer began further on, so no subject was taken
		h.endCurrent(start, filterPeriod{After: start, Subjects: filters})
	case !c.sameConsumer && c.filterChanged():
		h.endCurrent(start, filterPeriod{After: start, Subjects: filters})
	case c.filterChanged():
		if c.source.conf.Consumer != "" {
			delivered = c.previous.Discards.Passed // someone else changed it, at some time since then
		}
		// The consumer cannot have passed a message that the old filter matched and that it has not delivered.
		undelivered, err := c.snapshot.firstAfter(ctx, h.Current.Subjects, delivered)
		if err != nil {
			return err
		}
		through := c.snapshot.stream.State.LastSeq
		if undelivered != 0 {
			through = min(through, undelivered-1)
		}
		h.endCurrent(through, filterPeriod{After: through, Subjects: filters})
		h.Provisional, h.ChangedAt = c.snapshot.consumer.NumPending > 0, delivered
	case h.Provisional && len(h.Earlier) > 0 && c.session.firstNew > h.ChangedAt:
		through := min(h.Current.After, c.session.firstNew-1)
		h.Earlier[len(h.Earlier)-1].Through, h.Current.After, h.Provisional = through, through, false
	case delivered > h.ChangedAt || c.snapshot.consumer.NumPending == 0:
		h.Provisional = false // another replica got the next delivery
	}
	return nil
}

// findSkipped reports the messages in earlier periods that match the current filter and were not delivered.
func (c *comparison) findSkipped(ctx context.Context) {
	h := &c.next.Filters
	if h.Provisional {
		return
	}
	for i, period := range h.Earlier {
		added := slices.DeleteFunc(slices.Clone(h.Current.Subjects), func(filter string) bool { return natsconn.AnyCovers(period.Subjects, filter) })
		if len(added) == 0 || period.Through <= period.After {
			continue
		}
		var first uint64
		if err := c.snapshot.conn.WithTimeout(ctx, natsconn.APITimeout, func(ctx context.Context) (err error) {
			first, err = c.snapshot.firstAfter(ctx, added, period.After)
			return err
		}); err != nil {
			return // the next check tries again
		}
		if first != 0 && first <= period.Through {
			if err := c.reportSkipped(ctx, period, added, first); err != nil {
				return
			}
		} else if c.retention() == jetstream.InterestPolicy && tookAny(h.Earlier[:i], added) {
			c.reportLostInterest(period, added)
		}
		h.Earlier[i].Subjects = slices.Concat(period.Subjects, added)
	}
}

// tookAny reports whether one of the filters was in force in one of the periods.
func tookAny(periods []filterPeriod, filters []string) bool {
	return slices.ContainsFunc(periods, func(p filterPeriod) bool {
		return slices.ContainsFunc(filters, func(filter string) bool { return natsconn.AnyCovers(p.Subjects, filter) })
	})
}

func (c *comparison) reportLostInterest(period filterPeriod, added []string) {
	lost := upTo(period.Through - period.After)
	c.incidents = append(c.incidents, broker.Incident{
		Kind: broker.SourceDiscarded, Messages: lost.Count,
		Detail: fmt.Sprintf("stream %q has interest retention, and removed %s on %q while the route's filter left them out, from sequence %d through %d",
			c.source.conf.Stream, lost, added, period.After+1, period.Through),
	})
}

// reportSkipped fails only if ctx ends, as at a reload. It then leaves the report to the route's next check.
func (c *comparison) reportSkipped(ctx context.Context, period filterPeriod, added []string, first uint64) error {
	s := c.source
	incident := broker.Incident{Kind: broker.SourceSkipped}
	from, through, what := first, period.Through, "messages"
	if c.retention() == jetstream.WorkQueuePolicy {
		// A work queue cannot be replayed, but a new consumer gets all that it still holds.
		incident.Fix = fmt.Sprintf("nats consumer rm %s %s", broker.ShellWord(s.conf.Stream), broker.ShellWord(s.consumerName()))
	} else {
		switch found, err := c.countSkipped(ctx, period, added, first); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil: // without a count, the whole range is reported
		case found.count == 0:
			return nil
		default:
			from, through, what, incident.Messages = found.from, found.through, exactly(found.count).String(), found.count
		}
		incident.Fix = s.replayCommand(from, through, period.Subjects, c.snapshot.filters())
	}
	incident.Detail = fmt.Sprintf("consumer %q passed over %s on %q in stream %q, from sequence %d through %d, and will not go back for them",
		s.consumerName(), what, added, s.conf.Stream, from, through)
	c.incidents = append(c.incidents, incident)
	return nil
}

type skippedRange struct{ from, through, count uint64 }

func (c *comparison) countSkipped(ctx context.Context, period filterPeriod, added []string, first uint64) (found skippedRange, err error) {
	ctx, cancel := context.WithTimeout(ctx, natsconn.APITimeout)
	defer cancel()
	a, err := c.source.openArchive(ctx)
	if err != nil {
		return found, err
	}
	err = a.Scan(ctx, added, first, func(msg *natsgo.Msg, at natsconn.Position) bool {
		if at.Sequence <= period.Through && !natsconn.AnyCovers(period.Subjects, msg.Subject) && !natswire.IsDeleteMarker(msg) {
			found.count++
			if found.count == 1 {
				found.from = at.Sequence
			}
			found.through = at.Sequence
		}
		return at.Sequence < period.Through
	})
	return found, err
}

// replayCommand returns the command that sends a range through the route, without the subjects that were delivered.
func (s *Source) replayCommand(from, through uint64, delivered, filters []string) string {
	if s.conf.DeadLettersOf != "" {
		return "" // dead letters cannot be replayed
	}
	command := fmt.Sprintf("router replay %s --from-seq %d --to-seq %d", broker.ShellWord(s.rules.Name), from, through)
	if s.routesFile != "routes.toml" {
		command += " -c " + broker.ShellWord(s.routesFile)
	}
	var patterns []string
	for _, filter := range delivered {
		if natsconn.AnyOverlaps(filters, filter) {
			patterns = append(patterns, subjectPattern(filter))
		}
	}
	if len(patterns) > 0 {
		command += " --where " + broker.ShellWord("not (subject matches "+strconv.Quote("^("+strings.Join(patterns, "|")+")$")+")")
	}
	return command
}

// subjectPattern turns a NATS filter into a regular expression.
func subjectPattern(filter string) string {
	tokens := strings.Split(filter, ".")
	for i, token := range tokens {
		switch token {
		case "*":
			tokens[i] = "[^.]+"
		case ">":
			tokens[i] = ".+"
		default:
			tokens[i] = regexp.QuoteMeta(token)
		}
	}
	return strings.Join(tokens, "[.]")
}
