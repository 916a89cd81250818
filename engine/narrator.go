package engine

import (
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
)

// narrator writes a route's log: a few lines for an outage, however long it
// lasts or often it flaps, and a sample of the messages that fail.
type narrator struct {
	log     *slog.Logger
	rules   *Rules
	changes *rate.Limiter
	told    Status
	// samples and unsaid are indexed by Fate, so that retries cannot crowd out parkings.
	samples [fates]*rate.Limiter
	unsaid  [fates]int
}

const changeInterval = 15 * time.Second

func newNarrator(log *slog.Logger, rules *Rules) *narrator {
	n := &narrator{log: log, rules: rules, changes: rate.NewLimiter(rate.Every(changeInterval), 8), told: Status{State: Starting}}
	for fate := range n.samples {
		n.samples[fate] = rate.NewLimiter(rate.Every(5*time.Second), 5)
	}
	return n
}

// status logs s if it is news. If that must wait, it returns when to ask again.
func (n *narrator) status(s Status, now time.Time) time.Time {
	if s.State == n.told.State && (s.State != Holding || s.Hold.On == n.told.Hold.On && s.Hold.Cause == n.told.Hold.Cause) {
		return time.Time{}
	}
	if (s.State == Holding || s.State == Flowing) && !n.changes.AllowN(now, 1) {
		return now.Truncate(time.Second).Add(time.Second)
	}
	switch s.State {
	case Holding:
		n.log.Warn("route holding", "on", s.Hold.On, "cause", s.Hold.Cause, "detail", n.rules.holdSummary(s.Hold), "held", s.InFlight)
	case Halted:
		n.log.Error("route halted: its connection keeps ending before anything is settled, which uses up deliveries",
			"detail", n.rules.holdSummary(s.Hold))
	case Draining:
		n.log.Debug("route draining", "held", s.InFlight)
	case Flowing:
		if n.told.Hold == nil {
			n.log.Info("route flowing")
		} else {
			n.log.Info("route flowing", "after", now.Sub(n.told.Hold.Since).Round(time.Millisecond).String())
		}
	case Starting:
	}
	n.told = s
	return time.Time{}
}

func (n *narrator) mishap(m mishap) {
	if !n.samples[m.fate].Allow() {
		n.unsaid[m.fate]++
		return
	}
	f := m.flight
	attrs := []any{"reason", f.failure.Reason, "detail", n.rules.failureSummary(f),
		"message_id", Clip(f.Message.ID, 256), "attempts", f.attempts}
	if f.failure.Output != "" {
		attrs = append(attrs, "output", f.failure.Output)
	}
	if more := n.unsaid[m.fate]; more > 0 {
		attrs, n.unsaid[m.fate] = append(attrs, "not_logged", more), 0
	}
	switch m.fate {
	case Parked:
		attrs = append(attrs, "see", fmt.Sprintf("router parked show %d", f.record))
		n.log.Warn("message parked", append([]any{"id", f.record}, attrs...)...)
	case Retried:
		n.log.Info("message retried", append(attrs, "in", f.delay.String())...)
	default:
		n.log.Warn("message "+m.fate.String(), attrs...)
	}
}

func (n *narrator) finish(abandoned []*flight) {
	for _, f := range abandoned {
		n.log.Error("message neither delivered nor parked on the last delivery that its source allows",
			"message_id", Clip(f.Message.ID, 256), "sequence", f.Sequence)
	}
	for fate, more := range n.unsaid {
		if more > 0 {
			n.log.Info("more messages "+Fate(fate).String(), "not_logged", more)
		}
	}
}
