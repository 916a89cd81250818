package main

import (
	"encoding/json"
	"strings"
	"testing"

	guest "wasmrouter/guests/sdk/go"
)

func configured(t *testing.T, config string) (*policy, error) {
	t.Helper()
	var c, p policy
	if err := json.Unmarshal([]byte(config), &c); err != nil {
		t.Fatal(err)
	}
	return &p, p.configure(c)
}

func TestRule(t *testing.T) {
	const full = `{"divert": {"unroutable": "fallback", "refused": "rejects"}, "discard": ["unmatched"]}`
	for _, c := range []struct {
		config   string
		reason   guest.Reason
		attempts int
		want     guest.Ruling
	}{
		{`{}`, guest.Unroutable, 2, guest.Retry(0)},
		{`{}`, guest.GuestFailed, 1, guest.Retry(0)},
		{`{}`, guest.Unroutable, 3, guest.Park()},
		{`{}`, guest.Unmatched, 1, guest.Park()},
		{`{"retry": []}`, guest.Unroutable, 1, guest.Park()},
		{`{"retry": ["refused"]}`, guest.Refused, 1, guest.Retry(0)},
		{full, guest.Unroutable, 2, guest.Retry(0)},
		{full, guest.Unroutable, 3, guest.Divert("fallback")},
		{full, guest.Refused, 1, guest.Divert("rejects")},
		{full, guest.Unmatched, 1, guest.Discard()},
		{`{"divert": {"transform_failed": "raw"}}`, guest.TransformFailed, 1, guest.Divert("raw")},
		{full, guest.TooLarge, 1, guest.Park()},
		{full, "from_a_later_router", 1, guest.Park()},
	} {
		p, err := configured(t, c.config)
		if err != nil {
			t.Fatal(err)
		}
		if got := p.rule(guest.Case{Reason: c.reason, Attempts: c.attempts, MaxAttempts: 3}); got != c.want {
			t.Errorf("%s, %s on attempt %d of 3: got %+v, want %+v", c.config, c.reason, c.attempts, got, c.want)
		}
	}
}

func TestMistakesStopStartUp(t *testing.T) {
	for config, want := range map[string]string{
		`{"retry": ["unrouteable"]}`:                     `"unrouteable" is not a reason`,
		`{"divert": {"delivery_limit": "x"}}`:            `"delivery_limit" is not a reason`,
		`{"discard": ["*"]}`:                             `"*" is not a reason`,
		`{"divert": {"loop": ""}}`:                       "divert.loop is empty",
		`{"divert": {"loop": "x"}, "discard": ["loop"]}`: "both divert and discard",
	} {
		if _, err := configured(t, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
}
