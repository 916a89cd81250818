// Package guest is the Go SDK for router guests. A guest registers ordinary
// functions from an init function and is built with
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o guest.wasm .
//
// Its main function must exist, but never runs. The package builds on every
// platform, so those functions can be tested with plain `go test`.
package guest

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// An instance serves one call at a time, so nothing in this package is locked.
var handlers struct {
	configure  func(config []byte) error
	classify   func(Message) Verdict
	deadLetter func(Case) Ruling
	transform  func(Message) (Result, error)
}

// OnInit registers the function that takes the guest's `config` table, once in
// each instance and before any message. The table is decoded into C by
// encoding/json. A key that C lacks, or an error from f, stops the router's start-up.
func OnInit[C any](f func(C) error) {
	handlers.configure = func(text []byte) error {
		var config C
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&config); err != nil {
			return fmt.Errorf("reading config: %w", err)
		}
		return f(config)
	}
}

// OnClassify registers the function behind a route's `classify`.
func OnClassify(f func(Message) Verdict) { handlers.classify = f }

// OnTransform registers the function behind a `transform`. An error refuses the
// message for good, with the error's text as the reason, whatever the Result is.
func OnTransform(f func(Message) (Result, error)) { handlers.transform = f }

// OnDeadLetter registers the function behind a route's `dead_letter_policy`.
func OnDeadLetter(f func(Case) Ruling) { handlers.deadLetter = f }
