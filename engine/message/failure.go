package message

// Reason says why a message, through its own fault, was not delivered.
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
	InternalError   Reason = "internal_error"
	// These two are for what another application gave up on.
	ConsumerExhausted Reason = "consumer_exhausted"
	DeadLetter        Reason = "dead_lettered"
)

// ReasonNames lists every Reason.
func ReasonNames() []string {
	var names []string
	for _, r := range []Reason{
		Unroutable, GuestFailed, Refused, TooLarge, BadAddress, Malformed, ConditionFailed, TransformFailed, Unmatched, Loop, DeliveryLimit,
		InternalError, ConsumerExhausted, DeadLetter,
	} {
		names = append(names, string(r))
	}
	return names
}

// IsRetryable reports whether the same message could succeed later.
func (r Reason) IsRetryable() bool { return r == Unroutable || r == GuestFailed }

// MaxDetail bounds a failure's detail, which may quote a guest or a message.
const MaxDetail = 2048

// Failure is a fault of one message.
type Failure struct {
	Reason Reason
	// Detail may quote the message, so it is stored with it but never logged.
	Detail string
	// Summary is what the log says in place of Detail. It holds no value from a body
	// or a header. If it is empty, the log has a general sentence for the Reason.
	Summary string
	// Note says why the message was parked in place of a retry. It is logged after Summary, and is part of Detail.
	Note string
	// Output is the output that could not take the message, if there is one.
	Output string
}

// NewFailure returns a Failure whose detail is valid UTF-8 of bounded length.
func NewFailure(reason Reason, detail string) *Failure {
	return &Failure{Reason: reason, Detail: ClipDetail(detail)}
}

func (f *Failure) Error() string { return string(f.Reason) + ": " + f.Detail }

// ClipDetail clips s to MaxDetail.
func ClipDetail(s string) string { return Clip(s, MaxDetail) }

// ForOutput returns a copy of f that names the output that failed.
func (f *Failure) ForOutput(output string) *Failure {
	return &Failure{Reason: f.Reason, Detail: f.Detail, Summary: f.Summary, Output: output}
}
