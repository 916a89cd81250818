package e2e

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// declareExchange makes a fanout exchange that feeds a queue, which must exist.
func declareExchange(t *testing.T, r *rig.Rig, name, queue string, internal bool) {
	t.Helper()
	ch := r.Channel()
	defer ch.Close()
	rig.Must(t, ch.ExchangeDeclare(name, amqp.ExchangeFanout, true, false, internal, false, nil))
	r.Bind(queue, name, "")
}

// forTenant returns n messages whose bodies name a tenant.
func forTenant(tenant, idPrefix string, n int) []rig.Message {
	messages := rig.Messages(idPrefix, n, 0)
	for i := range messages {
		messages[i].Body = fmt.Appendf(nil, `{"tenant":%q,"n":%d}`, tenant, i)
	}
	return messages
}

func TestAnyRoutingKeyGoesToNATSAndBack(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateQueue("out")
	declareExchange(t, r, "back", "out", false)
	r.Routes(rig.Brokers + `
		[routes.there]
		from = { broker = "rabbit", queue = "in", exchange = "amq.fanout", keys = [""], create = true }
		to.out = { broker = "nats", stream = "MQTT", subject = "mqtt.{subject|escape}", create = true }
		[routes.back]
		from = { broker = "nats", stream = "MQTT", subjects = ["mqtt.>"], create = true }
		to.out = { broker = "rabbit", exchange = "back", key = "{subject.2..|unescape}" }`)
	router := r.Start("there", "back")
	keys := []string{
		"home.Living Room.temp", ".home.temp", "$aws.x", "a..b.", ".", "", "%", "100%.%20", "*", "a.>", "#", "\xff.\x00\r\n", "дом.居間", strings.Repeat(" ", 255),
	}
	for _, key := range keys {
		r.PublishAMQP("amq.fanout", key, amqp.Publishing{})
	}
	r.WaitForQueue("out", len(keys))
	router.Stop()
	var arrived []string
	for _, m := range r.DrainQueue("out") {
		arrived = append(arrived, m.Subject)
	}
	rig.Equal(t, "the keys", arrived, keys)
	rig.Equal(t, "the first subject", r.ReadStream("MQTT")[0].Subject, "mqtt.home.Living%20Room.temp")
}

func TestAnExchangeThatTakesNoMessageHarmsNoOther(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateQueue("out")
	for _, name := range []string{"acme", "forbidden", "internal"} {
		declareExchange(t, r, name, "out", name == "internal")
	}
	user, err := r.Vhost.AddUser(brokers.Permissions{Write: "^(acme|internal|secret-missing|amq.default)$"})
	rig.Must(t, err)
	r.Routes(rig.Brokers + fmt.Sprintf("[brokers.limited]\nurl = %q\n", r.Vhost.URLFor(user, r.Vhost.Rabbit.Addr())) +
		route(rig.FromStream, `{ broker = "limited", exchange = "{body.tenant}", key = "out", hold = "output" }`, `retry = { attempts = 2, delays = ["100ms"] }`))
	rig.Contains(t, r.Output("check", "--live"), `exchange "{body.tenant}"`, "depends on the message")
	router := r.Start("main")

	var sent, good []rig.Message
	want := rig.Reasons{}
	for tenant, reason := range map[string]string{
		"secret-missing": "unroutable", "forbidden": "unroutable", "internal": "unroutable", "": "bad_address", "router.x": "bad_address",
	} {
		others := forTenant("acme", "after-"+tenant, 100)
		sent, good = append(append(sent, forTenant(tenant, "for-"+tenant, 1)...), others...), append(good, others...)
		want["for-"+tenant+"-0"] = reason
	}
	r.PublishNATS("in.new", sent)
	rig.Equal(t, "parked", rig.ReasonsOf(t, r.WaitForParked(len(want)-2))["for--0"], "bad_address")
	// A refusal counts as the message's own only while others get through, at each attempt.
	rig.Eventually(t, func() error {
		more := forTenant("acme", fmt.Sprint("later", len(good)), 1)
		r.PublishNATS("in.new", more)
		good = append(good, more...)
		if n := len(r.Parked()); n < len(want) {
			return fmt.Errorf("%d are parked", n)
		}
		return nil
	})
	r.WaitForQueue("out", len(good))
	router.Stop()
	rig.ExactlyOnce(t, good, r.DrainQueue("out"))
	rig.Equal(t, "parked", rig.ReasonsOf(t, r.Parked()), want)
	rig.Contains(t, fmt.Sprint(r.Parked()), `exchange "secret-missing" does not exist`, `exchange "internal" is internal, or`)
	if log := router.Log(); strings.Contains(log, `\"secret-missing`) || strings.Contains(log, "'secret-missing") {
		t.Errorf("the log quotes the body:\n%s", log)
	}
}

func TestATemplatedExchangeIsDeletedAndMadeAgain(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateQueue("out")
	r.DeclareQueue("expiring", amqp.Table{"x-message-ttl": 60_000})
	declareExchange(t, r, "t.other", "expiring", false)
	declareExchange(t, r, "t.acme", "out", false)
	declareExchange(t, r, "t.gone", "out", false)
	r.Routes(rig.Brokers + route(rig.FromStream, `{ broker = "rabbit", exchange = "t.{body.tenant}", hold = "output" }`, `retry = { attempts = 2, delays = ["100ms"] }`))
	rig.Contains(t, r.Command("check", "--live").String(), `queue "expiring" drops messages that wait too long`)
	router := r.Start("main")
	r.PublishNATS("in.new", forTenant("gone", "first", 1))
	r.WaitForQueue("out", 1)
	r.DrainQueue("out")

	rig.Must(t, r.Channel().ExchangeDelete("t.gone", false, false))
	lost, others := forTenant("gone", "second", 1), forTenant("acme", "other", 50)
	r.PublishNATS("in.new", lost)
	rig.Equal(t, "parked", rig.ReasonsOf(t, r.WaitForParked(1)), rig.Reasons{"second-0": "unroutable"})
	r.PublishNATS("in.new", others)
	r.WaitForQueue("out", len(others))

	declareExchange(t, r, "t.gone", "out", false)
	r.Output("redrive", "--route", "main")
	router.Stop()
	rig.ExactlyOnce(t, append(others, lost...), r.DrainQueue("out"))
}

func TestTheSourceExchangeSurvivesRetriesAndParking(t *testing.T) {
	t.Parallel()
	r, router := start(t, route(rig.FromQueue, `{ broker = "rabbit", queue = "from.{exchange|escape}", hold = "output" }`, `retry = { attempts = 3, delays = ["100ms"] }`))
	sent := rig.Messages("m", 2, 10)
	r.PublishExchange("amq.topic", "in.new", sent[:1])
	r.PublishQueue("in", sent[1:])
	rig.Contains(t, fmt.Sprint(r.WaitForParked(2)), `queue "from.amq%2Etopic" does not exist`, `queue "from.%" does not exist`)
	router.Stop()
	r.CreateQueue("from.amq%2Etopic")
	r.CreateQueue("from.%")
	r.Output("redrive", "--route", "main")
	rig.ExactlyOnce(t, sent[:1], r.DrainQueue("from.amq%2Etopic"))
	rig.ExactlyOnce(t, sent[1:], r.DrainQueue("from.%"))
}
