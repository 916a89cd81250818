package requests

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// rabbitStartWith starts the fixture's requests with another output, and with error replies.
func rabbitStartWith(f *callFixture, to string) {
	f.Routes(rig.Unmanaged + rig.HTTP + "[requests.rpc]\nfrom = { " + f.callers.endpoint("calls") + " }\n" +
		`to.server = { broker = "rabbit", ` + to + " }\ntimeout = '1m'\non_error = 'reply'\n")
	f.http = f.Listen()
	f.Start("rpc")
}

func rabbitExpectError(t *testing.T, got heard, outcome string) {
	t.Helper()
	if !strings.HasPrefix(got.headers["Nats-Service-Error"], outcome+":") {
		t.Fatalf("the caller heard %.200v, want the error %s", got, outcome)
	}
}

func rabbitTo(address string) payload {
	return payload{body: address, headers: map[string]string{"To": address}}
}

func TestRabbitRequestExpiresAtTheBroker(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, rabbitToRabbit, "")
	f.start(`timeout = "1m"`)
	f.DeclareQueue("answers", nil)
	f.PublishAMQP("", "calls", amqp.Publishing{ReplyTo: "answers", Expiration: "1000"})
	f.waitForOutcome("timeout", 1)
	rabbitWaitForReady(t, f.Rig, "servers", 0, 0)

	f.PublishAMQP("", "calls", amqp.Publishing{ReplyTo: "answers", CorrelationId: "the caller's", Expiration: "30000"})
	d := nextOf(t, rabbitConsume(t, f.Channel(), "servers"))
	left, err := strconv.Atoi(d.Expiration)
	rig.Must(t, err)
	rig.Equal(t, "an expiration just under the request's", left > 2000 && left <= 30000, true)
	rig.Contains(t, d.CorrelationId, "the caller's")
}

func TestRabbitMissingAndFullQueuesAreToldApart(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, natsToRabbit, "")
	f.DeclareQueue("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	rabbitStartWith(f, `queue = "{header.To}"`)
	f.serve(echoBody)
	caller := f.newCaller()
	for range 3 { // the first are sent alone, and later ones on the common channel
		rabbitExpectError(t, caller.call(rabbitTo("missing")), "unroutable")
		rabbitExpectError(t, caller.call(rabbitTo("full")), "overloaded")
		rig.Equal(t, "the answer", caller.call(rabbitTo("servers")).body, "servers")
	}
}

func TestRabbitServersQueueMayComeAndGo(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, natsToRabbit, "")
	f.DeleteQueue("servers")
	rabbitStartWith(f, `queue = "servers"`)
	caller := f.newCaller()
	for range 2 {
		rabbitExpectError(t, caller.call(payload{}), "unroutable")
		f.DeclareQueue("servers", nil)
		f.serve(echoBody)
		rig.Equal(t, "the answer", caller.call(payload{body: "there"}).body, "there")
		f.DeleteQueue("servers")
	}
}

func TestRabbitRefusedRequestFailsNoOther(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, natsToRabbit, "")
	ch := f.Channel()
	for _, exchange := range []string{"good", "deleted", "internal"} {
		rig.Must(t, ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, exchange == "internal", false, nil))
		f.Bind("servers", exchange, "")
	}
	rabbitStartWith(f, `exchange = "{header.To}", key = "rpc"`)
	f.serve(echoBody)
	caller := f.newCaller()
	rig.Equal(t, "the answer", caller.call(rabbitTo("deleted")).body, "deleted")
	rig.Must(t, ch.ExchangeDelete("deleted", false, false))

	const rounds = 20
	for range rounds {
		for _, exchange := range []string{"good", "deleted", "good", "internal"} {
			rig.Must(t, caller.send(rabbitTo(exchange)))
		}
	}
	f.waitForOutcome("answered", 2*rounds+1)
	f.waitForOutcome("unroutable", rounds)
	f.waitForOutcome("unavailable", rounds)
}

// The node has a low max_message_size, and at the end an alarm.
func TestRabbitLimitsFailOnlyTheirOwnCalls(t *testing.T) {
	t.Parallel()
	const limit = 100_000
	node := brokers.PrivateRabbit(t, "max_message_size = "+strconv.Itoa(limit))
	fixture := func(t *testing.T, p pairing) *callFixture {
		f := &callFixture{Rig: rig.On(t, brokers.PrivateNATS(t, ""), node.NewVhost(t)), pairing: p, t: t}
		f.DeclareQueue("calls", nil)
		f.DeclareQueue("servers", nil)
		return f
	}
	sizes := []int{1, limit, limit + 1, 2, 3 * limit, limit - 1}

	t.Run("requests", func(t *testing.T) {
		f := fixture(t, natsToRabbit)
		f.start(`timeout = "1m"`)
		requests, caller := f.serveByHand(), f.newCaller()
		for range 5 {
			for _, size := range sizes {
				caller.ask(strings.Repeat("x", size))
			}
		}
		f.waitForOutcome("request_too_large", 10)
		for range 20 {
			nextOf(t, requests).answer(payload{body: "done"})
		}
		f.waitForOutcome("answered", 20)
		rig.Equal(t, "requests that came twice", len(requests), 0)
	})
	t.Run("answers", func(t *testing.T) {
		f := fixture(t, rabbitToNATS)
		router := f.start(`timeout = "1m"`, `on_error = "reply"`)
		requests, caller := f.serveByHand(), f.newCaller()
		var pending []asked
		for range sizes {
			caller.ask("")
			pending = append(pending, nextOf(t, requests))
		}
		for i, size := range sizes {
			pending[i].answer(payload{body: strings.Repeat("x", size)})
			if got := nextOf(t, caller.answers); size > limit {
				rabbitExpectError(t, got, "answer_too_large")
			} else {
				rig.Equal(t, "the answer's size", len(got.body), size)
			}
		}
		router.Stop()
		rig.Equal(t, "requests that came twice or went back", len(requests)+f.Queue("calls").Messages, 0)
	})
	t.Run("alarm", func(t *testing.T) {
		f := fixture(t, natsToRabbit)
		f.start(`timeout = "1s"`)
		f.serve(echoBody)
		watermark := func(level string) {
			_, err := node.Ctl("set_vm_memory_high_watermark", level)
			rig.Must(t, err)
		}
		caller := f.newCaller()
		watermark("0.0000001")
		for failures := 0; failures < 3; {
			if caller.call(payload{body: "blocked"}).noResponders {
				failures++
			}
		}
		watermark("0.6")
		rig.Eventually(t, func() error {
			if caller.call(payload{body: "clear"}).body != "clear" {
				return errors.New("calls still fail")
			}
			return nil
		})
	})
}
