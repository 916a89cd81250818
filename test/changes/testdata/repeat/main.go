// Repeat is a transform for tests. It loops as often as a body's field "work"
// says, and then answers with as many copies as its field "copies" says, or one.
package main

import (
	"slices"

	"github.com/tidwall/gjson"

	guest "wasmrouter/guests/sdk/go"
)

// state keeps the compiler from removing the loop.
var state int64

func init() {
	guest.OnTransform(func(m guest.Message) (guest.Result, error) {
		for i := range gjson.GetBytes(m.Body, "work").Int() {
			state = state*31 + i
		}
		copies := max(1, int(gjson.GetBytes(m.Body, "copies").Int()))
		return guest.Emit(slices.Repeat([]guest.Part{guest.NewBody(m.Body)}, copies)...), nil
	})
}

func main() {}
