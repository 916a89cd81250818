package main

import (
	"reflect"
	"testing"

	guest "wasmrouter/guests/sdk/go"
)

func TestClassify(t *testing.T) {
	limit = 5
	for _, c := range []struct {
		message guest.Message
		want    guest.Verdict
	}{
		{guest.Message{}, guest.Refuse("the body is empty")},
		{guest.Message{Body: []byte("hello")}, guest.Send("small")},
		{guest.Message{Body: []byte("hello!")}, guest.Send("big").WithHeader("Size", "big")},
	} {
		if got := classify(c.message); !reflect.DeepEqual(got, c.want) {
			t.Errorf("subject %q, body %q: got %+v, want %+v", c.message.Subject, c.message.Body, got, c.want)
		}
	}
}

func TestRefusedIsParked(t *testing.T) {
	if got := rule(guest.Case{Reason: guest.Refused}); got != guest.Park() {
		t.Errorf("got %+v", got)
	}
}
