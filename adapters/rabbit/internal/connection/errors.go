package connection

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
)

// ErrLost is the end of a connection for which the broker gave no reason.
var ErrLost = errors.New("the connection to RabbitMQ was lost")

// connectError is a failure to connect, a refused login included.
type connectError struct {
	broker string
	err    error
}

func (e *connectError) Error() string {
	return fmt.Sprintf("connecting to broker %q: %v", e.broker, e.err)
}

func (e *connectError) Unwrap() error { return e.err }

// IsConnectError reports whether err is a failure to connect or to log in.
func IsConnectError(err error) bool {
	_, ok := errors.AsType[*connectError](err)
	return ok
}

// ReplyCode returns the AMQP reply code of an error, or 0.
func ReplyCode(err error) int {
	if amqpErr, ok := errors.AsType[*amqp.Error](err); ok {
		return amqpErr.Code
	}
	return 0
}

// IsRefusal reports whether the broker, on a connection that works, declined a request.
func IsRefusal(err error) bool {
	if IsConnectError(err) {
		return false
	}
	switch ReplyCode(err) {
	case amqp.AccessRefused, amqp.NotFound, amqp.ResourceLocked, amqp.PreconditionFailed:
		return true
	default:
		return false
	}
}

// IsDenied reports whether the broker, after a login that succeeded, refused a request for lack of a permission.
func IsDenied(err error) bool { return ReplyCode(err) == amqp.AccessRefused && !IsConnectError(err) }

// WithCause gives an error the cause that its reply code means.
func WithCause(err error) error {
	switch ReplyCode(err) {
	case amqp.NotFound:
		return &broker.OutageError{Cause: broker.Missing, Err: err}
	case amqp.AccessRefused, amqp.NotAllowed:
		return &broker.OutageError{Cause: broker.Denied, Err: err}
	default:
		return err
	}
}

// Missingf returns an outage whose cause is a missing queue or exchange.
func Missingf(format string, args ...any) error {
	return &broker.OutageError{Cause: broker.Missing, Err: fmt.Errorf(format, args...)}
}

// ConfigErrorf returns a mistake at a key of the routes file.
func ConfigErrorf(key, format string, args ...any) error {
	return &broker.ConfigError{Key: key, Text: fmt.Sprintf(format, args...)}
}
