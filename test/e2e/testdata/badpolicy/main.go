// Badpolicy is a dead-letter policy whose advice cannot be followed. A message's id picks the advice.
package main

import guest "wasmrouter/guests/sdk/go"

func init() {
	guest.OnDeadLetter(func(c guest.Case) guest.Ruling {
		switch c.Message.ID {
		case "trap":
			panic("no ruling")
		case "stray":
			return guest.Divert("nowhere")
		case "circle":
			return guest.Divert(c.Output)
		default:
			return guest.Retry(0)
		}
	})
}

func main() {}
