package amqpwire

import (
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

const (
	ownerHeader     = "Router-Retry-Owner"
	attemptsHeader  = "Router-Retry-Attempts"
	confirmedHeader = "Router-Retry-Confirmed"
	partsHeader     = "Router-Retry-Parts"
	subjectHeader   = message.RetrySubjectHeader
	emptyKeyHeader  = message.RetryEmptyKeyHeader
	exchangeHeader  = message.RetryExchangeHeader
	savedExpiration = message.OriginalPrefix + expirationName
)

// Retry is what a route remembers about a message while it waits in a retry queue.
type Retry struct {
	// Attempts counts the message's own failures.
	Attempts int
	// Confirmed names the outputs that already have the message.
	Confirmed []string
	// ConfirmedParts is the text of a broker.PartKeys.
	ConfirmedParts string
}

// EncodeRetry returns m as a message for a retry queue. When the broker has
// dead-lettered it back, Decode with the same retryOwner returns m and r.
func EncodeRetry(m *message.Message, r Retry, retryOwner, publishID string, frameMax int) (amqp.Publishing, *message.Failure) {
	// An expiration that stayed in place would shorten the delay, and the broker would then erase it.
	p := m.Properties
	p.Expiration = ""
	out := placements{}.build(m, p, nil, publishID, true)
	if m.Properties.Expiration != "" {
		out.Headers[savedExpiration] = m.Properties.Expiration
	}
	out.Headers[ownerHeader] = retryOwner
	out.Headers[attemptsHeader] = int64(r.Attempts)
	out.Headers[subjectHeader] = m.Subject
	if m.Exchange != "" {
		out.Headers[exchangeHeader] = m.Exchange
	}
	if m.EmptyKey {
		out.Headers[emptyKeyHeader] = true
	}
	if len(r.Confirmed) > 0 {
		names := make([]any, len(r.Confirmed))
		for i, name := range r.Confirmed {
			names[i] = name
		}
		out.Headers[confirmedHeader] = names
	}
	if r.ConfirmedParts != "" {
		out.Headers[partsHeader] = r.ConfirmedParts
	}
	if IsDirectReply(p.ReplyTo) {
		return KeepDirectReply(&out, m, frameMax) // a retry queue is on the source's broker
	}
	return CheckSize(&out, frameMax)
}

// takeHeader reads a header, and reports whether it is one that EncodeRetry or the retry queue added.
// EncodeRetry renamed the message's earlier x-death and similar headers, so any such header is from the retry queue.
func (r *Retry) takeHeader(m *message.Message, name string, v message.Value) bool {
	switch name {
	case ownerHeader, "CC", "x-death", "x-delivery-count", "x-acquired-count":
		return true
	case attemptsHeader:
		n, ok := v.Count()
		if ok {
			r.Attempts = n
		}
		return ok
	case subjectHeader:
		return setText(&m.Subject, v)
	case exchangeHeader:
		return setText(&m.Exchange, v)
	case emptyKeyHeader:
		m.EmptyKey = true
		return true
	case savedExpiration:
		return m.Properties.Expiration == "" && setText(&m.Properties.Expiration, v)
	case partsHeader:
		return setText(&r.ConfirmedParts, v)
	case confirmedHeader:
		var names []string
		for _, item := range v.Members() {
			if item.Value.Kind() != message.KindText {
				return false
			}
			names = append(names, item.Value.String())
		}
		if v.Kind() == message.KindArray {
			r.Confirmed = names
		}
		return v.Kind() == message.KindArray
	default:
		return strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
	}
}

// checkAttempts fails a retry with no valid counter. Counting from zero again could retry for ever.
func checkAttempts(headers amqp.Table) *message.Failure {
	v := fromField(headers[attemptsHeader])
	if _, ok := v.Count(); ok {
		return nil
	}
	return message.NewFailure(message.Malformed, fmt.Sprintf("header %s is %.100q, which is not a count of attempts", attemptsHeader, v))
}
