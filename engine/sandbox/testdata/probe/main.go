// Probe is a guest that reports what it sees, and misbehaves on request.
package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	guest "wasmrouter/guests/sdk/go"
)

var hoard [][]byte

func init() {
	guest.OnClassify(classify)
	guest.OnDeadLetter(rule)
	guest.OnTransform(transform)
}

func main() {}

func classify(m guest.Message) guest.Verdict {
	switch m.Subject {
	case "drop":
		return guest.Drop()
	case "header":
		value, _ := m.Header("b")
		return guest.Send("x", "выход").WithHeader("one", value).WithHeader("two", "")
	case "panic":
		panic("probe gave up")
	case "exit":
		os.Exit(0)
	case "grow":
		for {
			hoard = append(hoard, make([]byte, 8<<20))
		}
	case "world":
		_, err := os.ReadDir("/")
		return guest.Refuse(fmt.Sprint(len(os.Environ()), len(os.Args), err != nil))
	}
	return guest.Refuse(fmt.Sprintf("%+v", m))
}

func rule(c guest.Case) guest.Ruling {
	switch c.Reason {
	case guest.Unroutable:
		return guest.Retry(1500 * time.Microsecond)
	case guest.Refused:
		return guest.Discard()
	case guest.TooLarge:
		return guest.Divert(fmt.Sprintf("%s|%s|%s|%d/%d", c.Message.Body, c.Detail, c.Output, c.Attempts, c.MaxAttempts))
	default:
		return guest.Park()
	}
}

func transform(m guest.Message) (guest.Result, error) {
	switch m.Subject {
	case "example":
		return guest.Emit(guest.NewBody(m.Body).WithHeader("k", "v"), guest.SameBody().WithoutHeader("x").WithProperty(guest.Type, "T")), nil
	case "properties":
		part := guest.SameBody()
		for _, name := range []guest.Property{
			guest.ContentType, guest.ContentEncoding, guest.CorrelationID, guest.ReplyTo, guest.Expiration, guest.Type, guest.AppID, guest.Priority, guest.Timestamp,
		} {
			part = part.WithProperty(name, "1")
		}
		return guest.Emit(part), nil
	case "none":
		return guest.Emit(), nil
	case "error":
		return guest.Emit(guest.SameBody()), errors.New("cannot")
	case "zero result":
		return guest.Result{}, nil
	case "zero part":
		return guest.Emit(guest.Part{}), nil
	default:
		panic("probe gave up")
	}
}
