// This guest makes one message of each item in a JSON body such as {"items": [1, 2]}.
// `make` builds guest.wasm, and `make test` tests it without Wasm.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	guest "wasmrouter/guests/sdk/go"
)

func init() { guest.OnTransform(transform) }

func main() {} // never runs

// transform says what a message becomes. After an error the router sends nothing, and parks the message.
func transform(m guest.Message) (guest.Result, error) {
	var batch struct {
		Items []json.RawMessage `json:"items"`
	}
	if err := json.Unmarshal(m.Body, &batch); err != nil {
		return guest.Result{}, fmt.Errorf("the body is not a batch: %w", err)
	}
	if batch.Items == nil {
		return guest.Result{}, errors.New("the body has no list of items")
	}
	var parts []guest.Part
	for i, item := range batch.Items {
		parts = append(parts, guest.NewBody(item).WithHeader("Item", strconv.Itoa(i+1)))
	}
	return guest.Emit(parts...), nil // With no parts, this drops the message.
}
