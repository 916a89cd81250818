package guest

import "time"

// Message is what a guest sees of a message.
type Message struct {
	// Body is overwritten by the next call. Copy what must outlive this one.
	Body []byte
	// Subject is the NATS subject or the AMQP routing key.
	Subject string
	ID      string
	// Origin is the stream or queue that the message was read from.
	Origin string
	// Headers are the application's, sorted by name.
	Headers []Header
	// Route is the last route that carried the message, and Hops how many have.
	Route string
	Hops  int

	// The AMQP properties are zero where the message has none.
	ContentType     string
	ContentEncoding string
	Type            string
	CorrelationID   string
	ReplyTo         string
	AppID           string
	Expiration      string
	Priority        uint8
	Timestamp       time.Time
}

// Header is one header, with its value as plain text.
type Header struct{ Name, Value string }

// Header returns the value of the header with exactly that name.
func (m Message) Header(name string) (value string, ok bool) {
	for _, h := range m.Headers {
		if h.Name == name {
			return h.Value, true
		}
	}
	return "", false
}

// Case is a failure for a dead-letter policy to rule on.
type Case struct {
	Message Message
	Reason  Reason
	Detail  string
	// Output is the output that could not take the message, if one is to blame.
	Output string
	// Attempts counts the message's failures, this one included.
	Attempts    int
	MaxAttempts int
}

// Reason says why a message failed. A later router may add more.
type Reason string

// The reasons, as operators see them on parked messages.
const (
	Unroutable      Reason = "unroutable"
	GuestFailed     Reason = "guest_failed"
	Refused         Reason = "refused"
	TooLarge        Reason = "too_large"
	BadAddress      Reason = "bad_address"
	Malformed       Reason = "malformed"
	ConditionFailed Reason = "condition_failed"
	TransformFailed Reason = "transform_failed"
	Unmatched       Reason = "unmatched"
	Loop            Reason = "loop"
	DeliveryLimit   Reason = "delivery_limit"
	// These two are for what another application gave up on.
	ConsumerExhausted Reason = "consumer_exhausted"
	DeadLettered      Reason = "dead_lettered"
)
