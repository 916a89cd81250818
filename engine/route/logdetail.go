package route

import (
	"cmp"
	"fmt"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// No value from a body or a header goes into the log. A detail can quote one, so
// the functions here choose the texts that are known to contain none. The parked
// record and `router status` keep the whole detail.

// reasonSummaries are for failures that have no Summary of their own.
var reasonSummaries = map[message.Reason]string{
	message.Unroutable:        "no queue or stream takes the message's address",
	message.GuestFailed:       "the guest failed, or named an output or a header that it may not",
	message.Refused:           "the guest refused the message",
	message.TooLarge:          "the message is over a size limit",
	message.BadAddress:        "the message has no valid address for the output",
	message.Malformed:         "a header or a property of the message cannot be read or sent",
	message.ConditionFailed:   "the output's condition failed",
	message.TransformFailed:   "an edit, a split or a transform failed",
	message.Unmatched:         "no output takes this message",
	message.Loop:              "the message has passed too many routes",
	message.DeliveryLimit:     "the source allows no more deliveries of the message",
	message.ConsumerExhausted: "an application's consumer gave up on the message",
	message.DeadLetter:        "an application's queue dead-lettered the message",
	message.InternalError:     "the router panicked on this message",
}

// Summary says why a step failed, with no value from the message.
func Summary(f *message.Failure) string { return cmp.Or(f.Summary, reasonSummaries[f.Reason]) }

// failureSummary says why a message failed.
func failureSummary(r *config.Rules, f *delivery.Failure) string {
	if f.Note != "" {
		return causeSummary(r, f) + "; " + f.Note
	}
	return causeSummary(r, f)
}

func causeSummary(r *config.Rules, f *delivery.Failure) string {
	if f.Summary != "" {
		return f.Summary
	}
	if e := f.Evidence; message.Reason(e.Cause) == f.Reason && mayLogDetail(r, f.Output, e.Cause) {
		return e.Detail
	}
	summary := reasonSummaries[f.Reason]
	if address, ok := contentAddress(r, f.Output); ok {
		summary += fmt.Sprintf(" (the address is %s)", address)
	}
	return summary
}

// holdSummary says why a route holds.
func holdSummary(r *config.Rules, h *delivery.Hold) string {
	if mayLogDetail(r, h.On, h.Cause) {
		return h.Detail
	}
	if address, ok := contentAddress(r, h.On); ok {
		return fmt.Sprintf("`router status` has the detail, which may quote the message through the address %s", address)
	}
	return "`router status` has the detail, which may quote a message"
}

// mayLogDetail reports whether an adapter's detail is free of values from the message.
func mayLogDetail(r *config.Rules, destination string, cause broker.Cause) bool {
	switch cause {
	case broker.Unreachable, broker.TimedOut, broker.Blocked, broker.Standby:
		return true // These are about the connection.
	case broker.Nacked, broker.Missing, broker.Denied, broker.Unfit, broker.NoRoute, broker.Oversized, broker.InvalidAddress:
		_, fromContent := contentAddress(r, destination) // These may quote the address or the exchange.
		return !fromContent
	default:
		return false // RabbitMQ, for one, quotes the property or header for which it closes a channel.
	}
}

// contentAddress returns an output's address or exchange, if that is made from the body, a header or a property.
func contentAddress(r *config.Rules, output string) (expr.Template, bool) {
	i := r.OutputIndex(output)
	if i < 0 {
		return expr.Template{}, false
	}
	out := &r.Outputs[i]
	readsContent := func(t expr.Template) bool {
		return t.ReadsContent() || r.OriginFromHeaders && (t.ReadsOrigin() || t.ReadsDeath())
	}
	if readsContent(out.Exchange) {
		return out.Exchange, true
	}
	return out.Address, readsContent(out.Address)
}
