package route

import (
	"time"

	"golang.org/x/time/rate"

	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
)

// These are how long an address and a key must have waited for the log to say so.
const (
	logAddressAfter = time.Second
	logKeyAfter     = 10 * time.Second
)

// waitLog decides when to log the beginning and the end of one kind of wait: once each
// however long it lasts, and only now and then if it keeps coming back.
type waitLog struct {
	after  time.Duration
	begins *rate.Limiter
	// since is when the wait began that has been logged, or zero.
	since time.Time
}

func newWaitLog(after time.Duration) waitLog {
	return waitLog{after: after, begins: rate.NewLimiter(rate.Every(10*time.Minute), 3)}
}

// update takes the beginning of the longest wait, or the zero time, and calls began or ended if a line is due.
// It returns when to call it again, or the zero time.
func (w *waitLog) update(since, now time.Time, began func(), ended func(after string)) time.Time {
	isLong := !since.IsZero() && now.Sub(since) >= w.after
	switch {
	case !isLong && !w.since.IsZero():
		ended(now.Sub(w.since).Round(time.Second).String())
		w.since = time.Time{}
		return w.update(since, now, began, ended)
	case since.IsZero(), !w.since.IsZero():
		return time.Time{}
	case !isLong:
		return since.Add(w.after).Truncate(time.Second).Add(time.Second)
	case w.begins.TokensAt(now) < 1:
		return now.Truncate(time.Minute).Add(time.Minute)
	}
	w.begins.AllowN(now, 1)
	w.since = since
	began()
	return time.Time{}
}

// logAddresses names the output's template. The address, and the detail that quotes it, may be values from a message.
func (l *routeLogger) logAddresses(s *delivery.Status, now time.Time) time.Time {
	var since time.Time
	hold := s.Addresses.Oldest
	if hold != nil {
		since = hold.Since
	}
	return l.addresses.update(since, now, func() {
		l.log.Warn("addresses holding", "on", hold.On, "cause", hold.Cause, "addresses", s.Addresses.Addresses,
			"template", l.rules.Outputs[l.rules.OutputIndex(hold.On)].Address.String(), "see", "router status")
	}, func(after string) {
		l.log.Info("addresses flowing", "after", after)
	})
}

// logKey says nothing unless the route flows, since every key waits in a hold, and a drain gives the messages back.
func (l *routeLogger) logKey(s *delivery.Status, now time.Time) time.Time {
	if s.State != delivery.Flowing && s.State != delivery.Limited {
		return time.Time{}
	}
	wait := &s.LongestWait
	return l.keys.update(wait.Since, now, func() {
		l.log.Warn("key waiting", "message_id", message.Clip(wait.MessageID, maxLoggedID), "sequence", wait.Sequence,
			"attempts", wait.Attempts, "behind", wait.Behind)
	}, func(after string) {
		l.log.Info("keys flowing", "after", after)
	})
}

// logLimited says once in a run that a rate has begun to matter.
func (l *routeLogger) logLimited(s *delivery.Status) {
	if s.State == delivery.Limited && !l.loggedLimited {
		l.loggedLimited = true
		l.log.Info("route limited")
	}
}
