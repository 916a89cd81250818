package engine

import "fmt"

// No value from a body or a header goes into the log. A detail can quote one, so
// the functions here choose the texts that are known to hold none. The parked
// record and `router status` keep the whole detail.

// reasonSummaries are for failures that have no Summary of their own.
var reasonSummaries = map[Reason]string{
	Unroutable:      "no queue or stream takes the message's address",
	GuestFailed:     "the guest failed, or named an output or a header that it may not",
	Refused:         "the guest refused the message",
	TooLarge:        "the message is over a size limit",
	BadAddress:      "the message has no valid address for the output",
	Malformed:       "a header or a property of the message cannot be read or sent",
	ConditionFailed: "the output's condition failed",
	Unmatched:       "no output takes this message",
	Loop:            "the message has passed too many routes",
	DeliveryLimit:   "the source allows no more deliveries of the message",
	InternalError:   "the router panicked on this message",
}

// failureSummary says why a message failed.
func (r *Rules) failureSummary(f *flight) string {
	failure := f.failure
	if failure.Summary != "" {
		return failure.Summary
	}
	if d := f.Death; d != nil && (failure.Reason == ConsumerExhausted || failure.Reason == DeadLetter) {
		// The note is the application's own text. The other fields are the broker's.
		withoutNote := *d
		withoutNote.Note = ""
		return withoutNote.String()
	}
	for _, g := range f.legs {
		if e := g.evidence; g.lane.name == failure.Output && Reason(e.Cause) == failure.Reason && r.mayLogDetail(failure.Output, e.Cause) {
			return e.Detail
		}
	}
	summary := reasonSummaries[failure.Reason]
	if address, ok := r.headerAddress(failure.Output); ok {
		summary += fmt.Sprintf(" (the address is %s)", address)
	}
	return summary
}

// holdSummary says why a route holds.
func (r *Rules) holdSummary(h *Hold) string {
	if r.mayLogDetail(h.On, h.Cause) {
		return h.Detail
	}
	if address, ok := r.headerAddress(h.On); ok {
		return fmt.Sprintf("`router status` has the detail, which may quote a header through the address %s", address)
	}
	return "`router status` has the detail, which may quote a message"
}

// mayLogDetail reports whether an adapter's detail is free of values from the message.
func (r *Rules) mayLogDetail(destination string, cause Cause) bool {
	switch cause {
	case Unreachable, TimedOut, Blocked, Standby:
		return true // These are about the connection.
	case Nacked, Missing, Denied, Unfit, NoRoute, Oversized, Misdirected:
		_, fromHeader := r.headerAddress(destination) // These may quote the address.
		return !fromHeader
	default:
		return false // RabbitMQ, for one, quotes the property or header for which it closes a channel.
	}
}

// headerAddress returns an output's address, if that is made from a header.
func (r *Rules) headerAddress(output string) (Template, bool) {
	i := r.output(output)
	if i < 0 {
		return Template{}, false
	}
	return r.Outputs[i].Address, len(r.Outputs[i].Address.Headers()) > 0
}
