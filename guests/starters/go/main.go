// This guest sends messages to the output "big" or "small" by their size.
// `make` builds guest.wasm, and `make test` tests it without Wasm.
package main

import (
	"errors"

	guest "wasmrouter/guests/sdk/go"
)

// config is the guest's `config` table in the routes file.
type config struct {
	Limit *int `json:"limit"`
}

var limit = 1024

// Register only the handlers that you need.
func init() {
	guest.OnInit(configure)
	guest.OnClassify(classify)
	guest.OnDeadLetter(rule)
}

func main() {} // never runs

// configure runs before any message. An error stops the router's start-up.
func configure(c config) error {
	if c.Limit != nil {
		limit = *c.Limit
	}
	if limit < 0 {
		return errors.New("limit must be a number of bytes, zero or more")
	}
	return nil
}

// classify says where a message goes.
func classify(m guest.Message) guest.Verdict {
	if len(m.Body) == 0 {
		return guest.Refuse("the body is empty")
	}
	if len(m.Body) > limit {
		return guest.Send("big").WithHeader("Size", "big")
	}
	return guest.Send("small")
}

// rule says what to do about a message that failed.
func rule(c guest.Case) guest.Ruling {
	if c.Reason == guest.Unroutable || c.Reason == guest.GuestFailed {
		return guest.Retry(0) // on the route's schedule
	}
	return guest.Park()
}
