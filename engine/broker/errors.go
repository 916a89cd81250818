package broker

import "errors"

// ConfigError is a mistake in the routes file that only a broker could reveal.
type ConfigError struct {
	// Key is the key path, and Text says what is wrong and how to fix it.
	Key  string
	Text string
}

func (e *ConfigError) Error() string { return e.Key + ": " + e.Text }

// OutageError is a failure to reach a broker or a guest, with its Cause.
type OutageError struct {
	Cause Cause
	Err   error
}

func (e *OutageError) Error() string { return e.Err.Error() }

func (e *OutageError) Unwrap() error { return e.Err }

// Unavailable is the evidence for a message that was not sent because its
// destination could not be prepared. Once a route runs, even a ConfigError is only
// a reason to hold.
func Unavailable(err error) Evidence {
	if outage, ok := errors.AsType[*OutageError](err); ok {
		return Unsent(outage.Cause, err.Error())
	}
	if _, ok := errors.AsType[*ConfigError](err); ok {
		return Unsent(Unfit, err.Error())
	}
	return Unsent(Unreachable, err.Error())
}
