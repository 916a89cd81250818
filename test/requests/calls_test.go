package requests

import (
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"wasmrouter/test/rig"
)

const withoutJetStream = "jetstream: false"

func TestCallsCrossWithoutJetStream(t *testing.T) {
	forPairings(t, allPairings, withoutJetStream, func(t *testing.T, f *callFixture) {
		if served, _ := f.connectNATS().ConnectedServerJetStream(); served {
			t.Fatal("the server has JetStream")
		}
		requests, c := f.serveByHand(), f.newCaller()
		router := f.start()
		f.Output("check", "--live")

		rig.Must(t, c.send(payload{body: "question", correlationID: "mine", headers: map[string]string{"Tenant": "a", "Nats-Rollup": "all"}}))
		request := nextOf(t, requests)
		rig.Equal(t, "the request", []string{request.body, request.headers["Tenant"], request.headers["Router-Original-Nats-Rollup"]}, []string{"question", "a", "all"})
		for _, name := range []string{"Nats-Rollup", "Nats-Msg-Id", "Router-Reply-To"} {
			rig.Equal(t, name, request.headers[name], "")
		}
		request.answer(payload{body: "answer", headers: map[string]string{"Served-By": "b"}})
		got := nextOf(t, c.answers)
		rig.Equal(t, "the answer", []string{got.body, got.correlationID, got.headers["Served-By"], got.headers["Nats-Msg-Id"]}, []string{"answer", "mine", "b", ""})

		c.ask("")
		nextOf(t, requests).answer(payload{})
		c.expect("")
		f.waitForOutcome("answered", 2)
		router.Stop()
	})
}

func TestRequestAndAnswerAreEdited(t *testing.T) {
	forPairings(t, allPairings, "", func(t *testing.T, f *callFixture) {
		requests, c := f.serveByHand(), f.newCaller()
		f.Routes(rig.Unmanaged + `
			[requests.rpc]
			from = { ` + f.callers.endpoint("calls") + ` }
			to.large = { ` + f.servers.endpoint("servers") + `, when = "body.n > 10", headers = { Size = "large" }, remove = ["body.card"] }
			to.small = { ` + f.servers.endpoint("servers") + `, otherwise = true, set.body.n = "body.n * 2" }
			reply = { headers = { Total = "{body.total}" }, remove = ["body.cost"] }`)
		f.Start("rpc")
		c.ask(`{"n":11,"card":"4111"}`)
		request := nextOf(t, requests)
		rig.Equal(t, "the request", []string{request.body, request.headers["Size"]}, []string{`{"n":11}`, "large"})
		request.answer(payload{body: `{"total":5,"cost":3}`})
		got := nextOf(t, c.answers)
		rig.Equal(t, "the answer", []string{got.body, got.headers["Total"]}, []string{`{"total":5}`, "5"})

		c.ask(`{"n":2}`)
		request = nextOf(t, requests)
		rig.Equal(t, "the request", request.body, `{"n":4}`)
		request.answer(payload{body: "an answer that cannot be edited"})
		f.expectFailure(c)
	})
}

func TestMicroErrorsReachTheCaller(t *testing.T) {
	forPairings(t, []pairing{natsToNATS, rabbitToNATS}, "", func(t *testing.T, f *callFixture) {
		conn := f.connectNATS()
		_, err := micro.AddService(conn, micro.Config{Name: "stock", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
			Subject: "servers",
			Handler: micro.HandlerFunc(func(r micro.Request) { _ = r.Error("404", "no such "+string(r.Data()), nil) }),
		}})
		rig.Must(t, errors.Join(err, conn.Flush()))
		f.start(`reply = { headers = { Via = "router" } }`)
		got := f.newCaller().call(payload{body: "item"})
		rig.Equal(t, "the error", []string{got.headers[micro.ErrorCodeHeader], got.headers[micro.ErrorHeader], got.headers["Via"]}, []string{"404", "no such item", "router"})
	})
}

func TestRabbitServerCanAnswerWithAServiceError(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, natsToRabbit, "")
	f.serve(func(a asked) {
		a.answer(payload{headers: map[string]string{micro.ErrorCodeHeader: "404", micro.ErrorHeader: "no such item"}})
	})
	f.start()
	got := f.newCaller().call(payload{})
	rig.Equal(t, "the error", []string{got.headers[micro.ErrorCodeHeader], got.headers[micro.ErrorHeader]}, []string{"404", "no such item"})
}

func TestAnswerIsNeverTakenForAStatus(t *testing.T) {
	forPairings(t, []pairing{natsToNATS, natsToRabbit}, "", func(t *testing.T, f *callFixture) {
		f.serve(func(a asked) {
			a.answer(payload{body: a.body, headers: map[string]string{"Status": a.headers["Want"], "Served-By": "b"}})
		})
		f.start()
		conn := f.connectNATS()
		for _, c := range []struct{ body, status, under string }{
			{"", "503", "Router-Original-Status"}, {"busy", "503", "Router-Original-Status"}, {"fine", "200", "Status"},
		} {
			answer, err := conn.RequestMsg(&nats.Msg{Subject: "calls", Header: nats.Header{"Want": {c.status}}, Data: []byte(c.body)}, rig.Patience)
			rig.Must(t, err)
			rig.Equal(t, "body and "+c.under, []string{string(answer.Data), answer.Header.Get(c.under)}, []string{c.body, c.status})
		}
	})
}

func TestLateAndSecondAnswersAreDropped(t *testing.T) {
	forPairings(t, allPairings, "", func(t *testing.T, f *callFixture) {
		requests, c := f.serveByHand(), f.newCaller()
		f.start(`timeout = "2s"`)
		c.ask("slow")
		slow := nextOf(t, requests)
		f.expectFailure(c)

		c.ask("twice")
		twice := nextOf(t, requests)
		slow.answer(payload{body: "late"})
		twice.answer(payload{body: "first"})
		twice.answer(payload{body: "second"})
		c.expect("first")
		c.ask("last")
		echoBody(nextOf(t, requests))
		c.expect("last")
		f.http.WaitForMetrics(t, `router_dropped_answers_total{route="rpc"} 2`)
	})
}

func TestEachFailureIsToldApart(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", 5000)
	for _, c := range []struct {
		outcome  string
		pairings []pairing
		more     string
		// cause makes one call fail.
		cause func(*callFixture, *testCaller)
	}{
		{"timeout", acrossBrokers, `timeout = "300ms"`, func(f *callFixture, c *testCaller) {
			f.serve(func(asked) {})
			c.ask("")
		}},
		{"no_responder", []pairing{natsToNATS, rabbitToNATS}, "", func(_ *callFixture, c *testCaller) { c.ask("") }},
		{"unroutable", []pairing{natsToRabbit}, "", func(f *callFixture, c *testCaller) {
			f.DeleteQueue("servers")
			c.ask("")
		}},
		{"request_too_large", []pairing{rabbitToNATS}, "", func(_ *callFixture, c *testCaller) { c.ask(large) }},
		{"answer_too_large", []pairing{natsToRabbit}, "", func(f *callFixture, c *testCaller) {
			f.serve(func(a asked) { a.answer(payload{body: large}) })
			c.ask("")
		}},
		{"failed", acrossBrokers, `reply = { remove = ["body.cost"] }`, func(f *callFixture, c *testCaller) {
			f.serve(echoBody)
			c.ask("not JSON")
		}},
		{"overloaded", []pairing{natsToRabbit}, "in_flight = 1\ntimeout = '1m'", func(f *callFixture, c *testCaller) {
			requests := f.serveByHand()
			c.ask("pending")
			nextOf(f.t, requests)
			c.ask("one too many")
		}},
	} {
		t.Run(c.outcome, func(t *testing.T) {
			forPairings(t, c.pairings, "max_payload: 4096", func(_ *testing.T, f *callFixture) {
				f.start(c.more)
				caller := f.newCaller()
				c.cause(f, caller)
				f.expectFailure(caller)
				f.waitForOutcome(c.outcome, 1)
			})
		})
		t.Run(c.outcome+" with a reply", func(t *testing.T) {
			forPairings(t, c.pairings, "max_payload: 4096", func(t *testing.T, f *callFixture) {
				f.start(c.more, `on_error = "reply"`)
				caller := f.newCaller()
				c.cause(f, caller)
				got := nextOf(t, caller.answers)
				rig.Contains(t, got.headers[micro.ErrorHeader], c.outcome)
				if got.noResponders || got.headers[micro.ErrorCodeHeader] == "" {
					t.Errorf("the caller heard %+v, want an error with a code", got)
				}
				f.waitForOutcome(c.outcome, 1)
			})
		})
	}
}
