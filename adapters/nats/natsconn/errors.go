package natsconn

import (
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
)

// ErrConnectionLost is the error of a request whose connection ended before the answer came.
var ErrConnectionLost = errors.New("the connection to NATS was lost")

// ErrDenied is what UnlessDenied returns for a denied subject.
var ErrDenied = errors.New("NATS denies this user the subject")

// The server's error codes that nats.go has no name for.
const (
	CodeAccountFull           jetstream.ErrorCode = 10002
	CodeNoSuitablePeers       jetstream.ErrorCode = 10005
	CodeTooManyStreams        jetstream.ErrorCode = 10027
	CodeNoStorageLeft         jetstream.ErrorCode = 10047
	CodeMessageTooLarge       jetstream.ErrorCode = 10054
	CodeSubjectOverlap        jetstream.ErrorCode = 10065
	CodeNotClustered          jetstream.ErrorCode = 10074
	CodeHeadersTooLarge       jetstream.ErrorCode = 10097
	CodeMaxBytesRequired      jetstream.ErrorCode = 10113
	CodeNoLimitsForReplicas   jetstream.ErrorCode = 10120
	CodeMaxAckPendingTooLarge jetstream.ErrorCode = 10121
	CodeMaxBytesTooLarge      jetstream.ErrorCode = 10122
	CodeStillStoring          jetstream.ErrorCode = 10158
)

// HasCode reports whether err is a JetStream error with that code.
func HasCode(err error, code jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == code
}

// ConfigErrorf returns a *broker.ConfigError about a key of the routes file.
func ConfigErrorf(key, format string, args ...any) error {
	return &broker.ConfigError{Key: key, Text: fmt.Sprintf(format, args...)}
}

// MissingErrorf returns an error that is a *broker.ConfigError at start, and an outage once the route runs.
func MissingErrorf(key, format string, args ...any) error {
	return &broker.OutageError{Cause: broker.Missing, Err: ConfigErrorf(key, format, args...)}
}
