package policies

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"wasmrouter/test/rig"
)

const (
	largeBodySize   = 15 << 20
	largeBodyMaxRSS = 150 << 20
)

// largeJSON repeats an item between two brackets until the body is large.
func largeJSON(open, item, end string) []byte {
	return []byte(open + strings.Repeat(item, largeBodySize/len(item)) + end)
}

func largeJSONObject() []byte {
	body := []byte("{")
	for i := 0; len(body) < largeBodySize; i++ {
		body = fmt.Appendf(body, `"k%d":1,`, i)
	}
	return append(body, `"amount":2}`...)
}

func TestConditionOnLargeBodyTakesLittleMemory(t *testing.T) {
	t.Parallel()
	objects := func() []byte { return largeJSON("[", `{"a":1},`, `{"a":2}]`) }
	for _, c := range []struct {
		name string
		body func() []byte
		when string
		// parkDetail is part of the detail, if the message is to be parked.
		parkDetail string
	}{
		{"one field", objects, `not (body.amount > 1)`, ""},
		{"list of objects", objects, `any(body, .a == 2) and 2 in map(body, .a) and string(body) endsWith "map[a:2]]"`, ""},
		{"list of numbers", func() []byte { return largeJSON("[", "1,", "2]") }, `len(filter(body, # == 1)) == len(body) - 1 and body != [1]`, ""},
		{"object", largeJSONObject, `body.amount > 1 and len(body) > 1000 and "k7" in body and body != {amount: 2}`, ""},
		{"text", func() []byte { return largeJSON(`{"s":"\n`, "a,", `b"}`) }, `last(split(upper(body.s), ",")) == "B"`, ""},
		{"chain of texts", func() []byte { return largeJSON(`{"s":"`, "a,", `b"}`) }, `upper(body.s + body.s[:7000000]) != "" and upper(body.s + body.s[:7000000]) != "" and lower(upper(body.s + body.s[:7000000])) != "" and all(split(body.s, ","), # != "")`, ""},
		{"nested loop", objects, `any(body, any(body, .a == 3))`, "too many steps"},
		{"copies", objects, `len(string([body, body, body, body])) > 0`, "too much memory"},
		{"deep", func() []byte { return largeJSON("", "[", "") }, `body.amount > 1`, "not JSON"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := rig.New(t)
			r.NoRace = true
			r.Routes(rig.Unmanaged + fmt.Sprintf(`
				[routes.large]
				from = { broker = "rabbit", queue = "in", create = true }
				to.out = { broker = "rabbit", queue = "out", create = true, when = '%s' }`, c.when))
			router := r.Start("large")
			r.PublishQueue("in", []rig.Message{{ID: "large", Body: c.body()}})
			ch := r.Channel()
			rig.Eventually(t, func() error {
				out, err := ch.QueueDeclarePassive("out", true, false, false, false, nil)
				if err == nil && out.Messages == 0 && rig.CountLog(router.Log(), "message parked") == 0 {
					return errors.New("the message is neither delivered nor parked")
				}
				return err
			})
			peak := router.PeakRSS()
			t.Logf("peak RSS: %d MiB", peak>>20)
			if peak > largeBodyMaxRSS {
				t.Errorf("the router took %d MiB, want at most %d", peak>>20, largeBodyMaxRSS>>20)
			}
			if parked := r.Parked(); c.parkDetail == "" {
				rig.Equal(t, "parked messages", len(parked), 0)
			} else if len(parked) != 1 || !strings.Contains(parked[0].Detail, c.parkDetail) {
				t.Errorf("parked %v, want one with %q", parked, c.parkDetail)
			}
		})
	}
}
