package config

import (
	"time"

	"wasmrouter/engine/expr/edit"
)

// Request is what a [requests.NAME] table has beyond a route's keys.
type Request struct {
	Timeout time.Duration
	// RepliesOnError means on_error = "reply".
	RepliesOnError bool
	// ReplyEdits and ReplyTransform change the answer. Each is nil if `reply` does not have it.
	ReplyEdits     *edit.Edits
	ReplyTransform *Guest
}
