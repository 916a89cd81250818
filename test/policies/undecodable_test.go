package policies

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func nestedField(depth int, wrap func(any) any) any {
	var field any = "core"
	for range depth {
		field = wrap(field)
	}
	return field
}

// undecodableHeaders are tables that amqp091-go writes but cannot read.
func undecodableHeaders() map[string]amqp.Table {
	inArray := func(field any) any { return []any{field} }
	inTable := func(field any) any { return amqp.Table{"a": field} }
	crowd := amqp.Table{}
	for i := range 8193 {
		crowd[fmt.Sprint(i)] = nil
	}
	return map[string]amqp.Table{
		"33 arrays": {"h": nestedField(33, inArray)}, "101 tables": {"h": nestedField(101, inTable)},
		"6000 arrays": {"h": nestedField(6000, inArray)}, "15000 tables": {"h": nestedField(15000, inTable)},
		"long array": {"h": slices.Repeat([]any{true}, 8193)}, "long table": {"h": crowd}, "many headers": crowd,
	}
}

// parkedHeaders returns the application's headers of each parked message by its id, as `parked export` writes them.
func parkedHeaders(t *testing.T, r *rig.Rig) map[string]map[string]json.RawMessage {
	all := map[string]map[string]json.RawMessage{}
	for line := range strings.Lines(r.Output("parked", "export")) {
		var record struct {
			Message struct {
				ID      string
				Headers map[string]json.RawMessage
			}
			Body []byte
		}
		rig.Must(t, json.Unmarshal([]byte(line), &record))
		rig.Equal(t, "the body", string(record.Body), record.Message.ID)
		for name := range record.Message.Headers {
			if strings.HasPrefix(name, "Router-Original-x-") {
				delete(record.Message.Headers, name)
			}
		}
		all[record.Message.ID] = record.Message.Headers
	}
	return all
}

func failIfHalted(t *testing.T, router *rig.Router) {
	t.Helper()
	if strings.Contains(router.Log(), "cannot be decoded") {
		t.Fatal("a delivery ended the router's connection")
	}
}

func TestUndecodableDeliveriesAreRetriedParkedAndRedrivenWhole(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateQueue("in")
	r.DeclareQueue("out", nil)
	r.DeclareQueue("redriven", nil)
	r.Bind("out", "amq.direct", "healthy")
	r.Bind("in", "amq.fanout", "")
	r.Routes(rig.Unmanaged + `
		[routes.main]
		from = { broker = "rabbit", queue = "in" }
		retry = { attempts = 2, delays = ["50ms"] }
		to.out = { broker = "rabbit", exchange = "amq.direct" }
		[routes.inspect]
		from = { broker = "rabbit", queue = "redriven" }
		to.none = { broker = "rabbit", queue = "out", when = "subject == 'none'" }`)
	healthy, odd := rig.Messages("m", 400, 64), undecodableHeaders()
	r.PublishExchange("amq.fanout", "healthy", healthy[:200])
	ch := r.Channel()
	for id, headers := range odd {
		rig.Must(t, ch.Publish("amq.fanout", "odd", false, false, amqp.Publishing{MessageId: id, Body: []byte(id), Headers: headers}))
	}
	r.PublishExchange("amq.fanout", "healthy", healthy[200:])
	router := r.Start("main", "inspect")
	rig.Eventually(t, func() error {
		failIfHalted(t, router)
		if len(r.Parked()) < len(odd) {
			return errors.New("not all are parked")
		}
		return nil
	})
	for _, p := range r.Parked() {
		if p.Reason != "unroutable" || p.Attempts != 2 {
			t.Errorf("parked: %+v", p)
		}
		r.Show(p)
	}
	first := parkedHeaders(t, r)
	rig.Equal(t, "the deep header", string(first["33 arrays"]["h"]), strings.Repeat("[", 33)+`"core"`+strings.Repeat("]", 33))
	rig.Equal(t, "the long array", string(first["long array"]["h"]), "["+strings.Repeat("true,", 8192)+"true]")
	rig.Equal(t, "the number of headers", len(first["many headers"]), 8193)

	r.Bind("redriven", "amq.direct", "odd")
	rig.Contains(t, r.Output("redrive", "--route", "main"), fmt.Sprint(len(odd), " delivered"))
	r.WaitForParked(len(odd))
	rig.Equal(t, "the headers after a redrive", parkedHeaders(t, r), first)
	r.WaitForQueue("out", len(healthy))
	router.Stop()
	rig.ExactlyOnce(t, healthy, r.DrainQueue("out"))
	rig.Equal(t, "holds", rig.CountLog(router.Log(), "route holding"), 0)
}

func TestHeadersThatTheBrokerPushedPastTheFrameAreParkedWhole(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateQueue("in")
	r.DeclareQueue("expiring", amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "in"})
	r.Routes(rig.Unmanaged + `
		[routes.main]
		from = { broker = "rabbit", queue = "in" }
		to.out = { broker = "rabbit", queue = "out", create = true }`)
	big := strings.Repeat("x", 128<<10-60)
	rig.Must(t, r.Channel().Publish("", "expiring", false, false, amqp.Publishing{MessageId: "big", Body: []byte("big"), Headers: amqp.Table{"h": big}}))
	r.WaitForQueue("in", 1)
	healthy := rig.Messages("m", 100, 64)
	r.PublishQueue("in", healthy)
	router := r.Start("main")
	rig.Eventually(t, func() error {
		failIfHalted(t, router)
		if len(r.Parked()) == 0 {
			return errors.New("nothing is parked")
		}
		return nil
	})
	rig.Equal(t, "the header", string(parkedHeaders(t, r)["big"]["h"]), `"`+big+`"`)
	r.WaitForQueue("out", len(healthy))
	router.Stop()
	rig.ExactlyOnce(t, healthy, r.DrainQueue("out"))
}
