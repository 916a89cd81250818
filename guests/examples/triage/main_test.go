package main

import (
	"reflect"
	"testing"

	guest "wasmrouter/guests/sdk/go"
)

func TestClassify(t *testing.T) {
	var tr triage
	if err := tr.configure(config{Threshold: new(1000.0)}); err != nil {
		t.Fatal(err)
	}
	for body, want := range map[string]guest.Verdict{
		`{"amount":0}`:          guest.Send("normal"),
		`{"amount":1000}`:       guest.Send("normal"),
		`{"amount":1000.01}`:    guest.Send("review").WithHeader("Triage-Reason", "amount 1000.01 is above 1000"),
		``:                      guest.Refuse("the body is empty, not JSON"),
		`{`:                     guest.Refuse("the body is not valid JSON"),
		"\xff":                  guest.Refuse("the body is not valid JSON"),
		`{"amount":5`:           guest.Refuse("the body is not valid JSON"),
		`{"item":{"amount":5}}`: guest.Refuse(`the body has no "amount" field`),
		`{"amount":"5000"}`:     guest.Refuse("amount is not a number"),
		`{"amount":1e999}`:      guest.Refuse("amount is out of range"),
		`{"amount":-5}`:         guest.Refuse("amount -5 is negative"),
	} {
		if got := tr.classify(guest.Message{Body: []byte(body)}); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, want %+v", body, got, want)
		}
	}
}

func TestThresholdIsRequired(t *testing.T) {
	for _, c := range []config{{}, {Threshold: new(-1.0)}} {
		if new(triage).configure(c) == nil {
			t.Errorf("accepted %+v", c)
		}
	}
}
