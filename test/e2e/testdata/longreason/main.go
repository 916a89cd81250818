// Longreason is a guest that refuses every message with a reason of 200 KiB.
package main

import (
	"strings"

	guest "wasmrouter/guests/sdk/go"
)

func init() {
	guest.OnClassify(func(guest.Message) guest.Verdict { return guest.Refuse(strings.Repeat("no ", 200<<10/3)) })
}

func main() {}
