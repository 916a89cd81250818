// Policy is a dead-letter policy that is driven by its config:
//
//	config = { retry = ["unroutable"], divert = { unroutable = "fallback" }, discard = ["unmatched"] }
//
// A reason in retry is retried while the route has attempts left. After that,
// and at once for any other reason, the message is diverted or discarded if its
// reason is listed there, and otherwise parked.
package main

import (
	"fmt"
	"maps"
	"slices"

	guest "wasmrouter/guests/sdk/go"
)

type policy struct {
	// Retry defaults to the reasons that may be temporary. An empty list retries nothing.
	Retry []guest.Reason `json:"retry"`
	// Divert maps a reason to an output of the route.
	Divert  map[guest.Reason]string `json:"divert"`
	Discard []guest.Reason          `json:"discard"`
}

var (
	retryable = []guest.Reason{guest.Unroutable, guest.GuestFailed}
	// known are the reasons that a policy is asked about.
	known = []guest.Reason{
		guest.Unroutable, guest.GuestFailed, guest.Refused, guest.TooLarge, guest.BadAddress,
		guest.ConditionFailed, guest.TransformFailed, guest.Unmatched, guest.Loop, guest.ConsumerExhausted, guest.DeadLettered,
	}
)

func init() {
	var p policy
	guest.OnInit(p.configure)
	guest.OnDeadLetter(p.rule)
}

func main() {}

// configure stops start-up at a mistake, which would else show only when a message fails.
func (p *policy) configure(c policy) error {
	diverted := slices.Sorted(maps.Keys(c.Divert))
	for _, reason := range slices.Concat(c.Retry, diverted, c.Discard) {
		if !slices.Contains(known, reason) {
			return fmt.Errorf("%q is not a reason that a policy rules on: use one of %q", reason, known)
		}
	}
	for _, reason := range diverted {
		if c.Divert[reason] == "" {
			return fmt.Errorf("divert.%s is empty: name an output of the route", reason)
		}
		if slices.Contains(c.Discard, reason) {
			return fmt.Errorf("%q is in both divert and discard: remove it from one", reason)
		}
	}
	if c.Retry == nil {
		c.Retry = retryable
	}
	*p = c
	return nil
}

func (p *policy) rule(c guest.Case) guest.Ruling {
	switch {
	// The router would park a retry on the last attempt, so that one goes on to the cases below.
	case slices.Contains(p.Retry, c.Reason) && c.Attempts < c.MaxAttempts:
		return guest.Retry(0) // on the route's schedule
	case p.Divert[c.Reason] != "":
		return guest.Divert(p.Divert[c.Reason])
	case slices.Contains(p.Discard, c.Reason):
		return guest.Discard()
	default:
		return guest.Park() // also for a reason that a later router adds
	}
}
