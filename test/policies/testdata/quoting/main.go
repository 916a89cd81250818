// Quoting is a guest that puts the message's body wherever a guest can put text.
package main

import (
	"errors"
	"fmt"
	"os"

	guest "wasmrouter/guests/sdk/go"
)

func init() {
	guest.OnClassify(func(m guest.Message) guest.Verdict {
		body := string(m.Body)
		switch m.ID {
		case "refuse":
			return guest.Refuse(body)
		case "output":
			return guest.Send(body)
		case "header":
			return guest.Send("out").WithHeader("Router-"+body, "x")
		case "exit":
			fmt.Fprintln(os.Stderr, body)
			os.Exit(3)
		}
		fmt.Fprintln(os.Stderr, "printed on purpose")
		panic(errors.New(body))
	})
	guest.OnDeadLetter(func(c guest.Case) guest.Ruling {
		if c.Message.ID == "divert" {
			return guest.Divert(string(c.Message.Body))
		}
		panic(string(c.Message.Body))
	})
}

func main() {}
