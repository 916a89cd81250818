package config

import (
	"slices"
	"time"

	"wasmrouter/engine/expr"
)

// HoldScope is what waits when a destination is full.
type HoldScope string

// The values of `hold`.
const (
	// HoldOutput stops the whole route. A message whose address is missing is retried, and then parked.
	HoldOutput HoldScope = "output"
	// HoldAddress keeps back only the messages for the address that is full or missing.
	HoldAddress HoldScope = "address"
)

// LongestDeferral is the last of DeferralDelays.
const LongestDeferral = time.Minute

// DeferralDelays are the times for which a message whose address is on hold may go back to its source, shortest first.
func DeferralDelays() []time.Duration {
	return []time.Duration{time.Second, 10 * time.Second, LongestDeferral}
}

// holdScope returns an output's `hold`. A subject or key that is only forwarded seldom names a destination of
// its own, so by default it has no hold. Neither has a dead letter's address, since a dead letter is better
// parked, nor an output of a route whose policy is there to decide about unroutable messages.
func holdScope(t *table, out *Output, route *Route) HoldScope {
	given := HoldScope(t.text("hold"))
	fixed := out.Address.Fixed() && out.ExchangeTemplate.Fixed()
	switch {
	case fixed && given == HoldAddress && !t.failed("subject") && !t.failed("key") && !t.failed("queue") && out.Broker != nil:
		t.fail("hold", "is for an address that has a placeholder, and this one is fixed: remove hold, or give each output a route of its own")
		return HoldOutput
	case given != "":
		return given
	case fixed, route.From.DeadLetters, route.From.DeadLettersOf != "", route.DeadLetterPolicy != nil:
		return HoldOutput
	case isForwarded(out.Address) && out.ExchangeTemplate.Fixed() && !t.has("queue"):
		return HoldOutput
	default:
		return HoldAddress
	}
}

func isForwarded(address expr.Template) bool {
	return address.String() == "{subject}" || address.String() == "{subject|escape}" || address.String() == "{subject|unescape}"
}

// HoldsAddressesAt reports whether the output with a key path has hold = "address".
func (r *Route) HoldsAddressesAt(key string) bool {
	i := slices.IndexFunc(r.To, func(to Output) bool { return to.Key == key })
	return i >= 0 && r.Rules.Outputs[i].Hold == HoldAddress
}
