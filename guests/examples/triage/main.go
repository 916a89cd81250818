// Triage is a guest that sends JSON messages with a large amount to the output
// "review", and the rest to "normal".
package main

import (
	"errors"
	"math"
	"strconv"

	"github.com/tidwall/gjson"

	guest "wasmrouter/guests/sdk/go"
)

type config struct {
	Threshold *float64 `json:"threshold"`
}

type triage struct{ threshold float64 }

func init() {
	var t triage
	guest.OnInit(t.configure)
	guest.OnClassify(t.classify)
}

func main() {}

func (t *triage) configure(c config) error {
	if c.Threshold == nil || *c.Threshold < 0 {
		return errors.New("threshold must be a number, zero or more, as in config = { threshold = 1000 }")
	}
	t.threshold = *c.Threshold
	return nil
}

func (t *triage) classify(m guest.Message) guest.Verdict {
	if len(m.Body) == 0 {
		return guest.Refuse("the body is empty, not JSON")
	}
	// gjson finds fields in broken JSON too, so check first.
	if !gjson.ValidBytes(m.Body) {
		return guest.Refuse("the body is not valid JSON")
	}
	amount := gjson.GetBytes(m.Body, "amount")
	switch {
	case !amount.Exists():
		return guest.Refuse(`the body has no "amount" field`)
	case amount.Type != gjson.Number:
		return guest.Refuse("amount is not a number")
	case math.IsInf(amount.Num, 0):
		return guest.Refuse("amount is out of range")
	case amount.Num < 0:
		return guest.Refuse("amount " + decimal(amount.Num) + " is negative")
	case amount.Num > t.threshold:
		return guest.Send("review").WithHeader("Triage-Reason", "amount "+decimal(amount.Num)+" is above "+decimal(t.threshold))
	default:
		return guest.Send("normal")
	}
}

func decimal(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }
