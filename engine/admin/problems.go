package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/delivery"
	"wasmrouter/internal/display"
)

// stuckKeyAge is how long a key must have waited to be a problem.
const stuckKeyAge = time.Minute

// Severity says how soon a problem needs an operator.
type Severity string

// The severities.
const (
	// Critical means that messages have stopped, or have been lost.
	Critical Severity = "critical"
	// Warning means that some messages wait or have failed, while others flow.
	Warning Severity = "warning"
	// Notice is for what somebody has chosen, such as a pause.
	Notice Severity = "notice"
)

// Urgency is 0 for no severity, and highest for Critical.
func (s Severity) Urgency() int { return 1 + slices.Index([]Severity{Notice, Warning, Critical}, s) }

// Problem is something that is unhealthy, with its cause and its fix.
type Problem struct {
	Severity Severity `json:"severity"`
	// Route is empty if the problem is the deployment's.
	Route string    `json:"route,omitempty"`
	What  string    `json:"what"`
	Cause string    `json:"cause,omitempty"`
	Fix   string    `json:"fix,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Parked is set if the problem is that so many messages are parked.
	Parked uint64 `json:"parked,omitempty"`
}

// Problems lists what is unhealthy, the most severe first.
func (s *Status) Problems() []Problem {
	all := []Problem{}
	if len(s.Replicas) == 0 {
		all = append(all, Problem{Severity: Critical, What: "No replica is running", Cause: "Messages wait at their sources.", Fix: "start one with router run"})
	}
	if s.StoreFull != "" {
		all = append(all, Problem{
			Severity: Critical, What: "The store is full, so no message can be parked", Cause: s.StoreFull, Fix: "redrive or discard parked messages, or raise the limit",
		})
	}
	for _, replica := range s.Replicas {
		if replica.ReloadError != "" {
			all = append(all, Problem{
				Severity: Warning, What: replica.Replica + " refused its last reload", Cause: replica.ReloadError, Fix: "correct the routes file, and run router reload",
			})
		}
	}
	for _, r := range s.Routes {
		all = append(all, r.stateProblems(len(s.Replicas))...)
		all = append(all, r.messageProblems()...)
	}
	for _, incident := range s.Incidents {
		problem := Problem{Severity: Critical, Route: incident.Route, What: DescribeIncident(incident), Since: incident.Last}
		if n := len(incident.Details); n > 0 {
			problem.Cause, problem.Fix = incident.Details[n-1].Detail, incident.Details[n-1].Fix
		}
		all = append(all, problem)
	}
	slices.SortStableFunc(all, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(b.Severity.Urgency(), a.Severity.Urgency()), cmp.Compare(b.Parked, a.Parked))
	})
	return all
}

func (r *RouteStatus) stateProblems(replicas int) []Problem {
	p := Problem{Route: r.Route}
	switch {
	case r.Hold != nil:
		p.Severity, p.Since, p.Fix = Critical, r.Hold.Since, r.Fix()
		p.What, p.Cause = fmt.Sprintf("%s is %s on %s", r.Route, r.State, r.Hold.On), fmt.Sprintf("%s: %s", r.Hold.Cause, r.Hold.Detail)
	case r.PausedBy != "":
		p.Severity, p.What, p.Cause, p.Fix = Notice, r.Route+" is paused", "Paused by "+r.PausedBy, "resume it when its messages may flow again"
	case r.State == notRunning && replicas > 0:
		p.Severity, p.What, p.Fix = Warning, r.Route+" is in the routes file, but no replica runs it", "run router reload"
	default:
		return nil
	}
	return []Problem{p}
}

// messageProblems are those of some of a route's messages.
func (r *RouteStatus) messageProblems() (all []Problem) {
	if held := r.HeldAddresses; held != nil && held.Oldest != nil {
		all = append(all, Problem{
			Severity: Warning, Route: r.Route, Since: held.Oldest.Since, Fix: held.Fix,
			What:  fmt.Sprintf("%s has %s waiting for an address", r.Route, display.Plural(held.Messages, "message")),
			Cause: fmt.Sprintf("%q on %s has waited longest: %s", held.Address, held.Oldest.On, held.Oldest.Detail),
		})
	}
	if wait := r.LongestWait; wait != nil && time.Since(wait.Since) > stuckKeyAge {
		all = append(all, Problem{
			Severity: Warning, Route: r.Route, Since: wait.Since, What: r.Route + " has a key that is held back",
			Cause: fmt.Sprintf("message %q has had %s, and has %s behind it", wait.MessageID, display.Plural(wait.Attempts, "failed attempt"), display.Plural(wait.Behind, "message")),
			Fix:   "see why it fails in the log; the key goes on once it is delivered or parked",
		})
	}
	if r.Parked != nil && *r.Parked > 0 {
		all = append(all, Problem{
			Severity: Warning, Route: r.Route, Parked: *r.Parked, Fix: "remove the cause, and then redrive them or discard them",
			What: fmt.Sprintf("%s has %s", r.Route, display.Plural(*r.Parked, "parked message")),
		})
	}
	return all
}

// Fix says what to do about the route's hold. It is empty if there is none.
func (r *RouteStatus) Fix() string {
	switch {
	case r.Hold == nil:
		return ""
	case r.State == delivery.Halted:
		return "remove the cause, and then run router resume " + broker.ShellWord(r.Route)
	case r.Refused:
		return "do as the cause says, and run router reload if you change the routes file"
	}
	return cmp.Or(holdFixes[r.Hold.Cause], "remove the cause") + "; the route then goes on by itself"
}

var holdFixes = map[broker.Cause]string{
	broker.Unreachable: "start the broker, or restore the link to it",
	broker.TimedOut:    "check the broker's load and the link to it",
	broker.Blocked:     "free memory or disk on RabbitMQ, to clear its alarm",
	broker.Nacked:      "consume from the full queue or stream, or raise its limit",
	broker.Missing:     "create the queue, exchange or stream",
	broker.Denied:      "give the router's user the permission",
	broker.Unfit:       "change the destination so that it keeps what it confirms",
}

// DescribeIncident says in a phrase what has happened, and where.
func DescribeIncident(s cluster.IncidentSummary) string {
	where, messages := "route "+s.Route, "messages"
	if s.Route == "" {
		where = "the store"
	}
	if s.Messages > 0 {
		messages = display.Plural(s.Messages, "message")
	}
	what := string(s.Kind) // a newer replica may report other kinds
	switch s.Kind {
	case broker.SourceDiscarded:
		return fmt.Sprintf("%s: the source discarded %s", where, messages)
	case broker.SourceSkipped:
		return fmt.Sprintf("%s: the consumer skipped %s", where, messages)
	case broker.ResourceDeleted:
		what = "something that it uses was deleted"
	}
	if s.Messages > 0 {
		what += ", affecting " + messages
	}
	return where + ": " + what
}
