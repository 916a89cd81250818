package request

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
)

func TestCallersWithOneCorrelationIDGetTheirOwnAnswers(t *testing.T) {
	withRoute(t, fromQueue+toServer, func(f *fixture) {
		a, b := f.call("a"), f.call("b")
		f.servers[0].answer("b", "for b")
		f.servers[0].answer("a", "for a")
		a.expect("for a")
		b.expect("for b")
		equal(f, "the reply's properties", a.reply.Properties, message.Properties{CorrelationID: "1"})
		f.expectOutcomes(counts{broker.Answered: 2})
	})
}

func TestDeadlineIsTheLesserOfTimeoutAndExpiration(t *testing.T) {
	for expiration, want := range map[string]time.Duration{"": 5 * time.Second, "0": 5 * time.Second, "9000": 5 * time.Second, "300": 300 * time.Millisecond} {
		withRoute(t, fromQueue+toServer, func(f *fixture) {
			f.call("earlier")
			pass(time.Second)
			m := requestOf("a")
			m.Properties.Expiration = expiration
			c := f.send(broker.Request{Message: m})
			equal(f, "the time that the server is given", time.Until(f.servers[0].asked[1].Deadline), want)
			pass(want - time.Millisecond)
			c.expect()
			pass(time.Millisecond)
			c.expect("failed")
			pass(time.Minute)
			f.expectOutcomes(counts{broker.NoAnswerInTime: 2})
		})
	}
}

func TestLateAndSecondAnswersAreDropped(t *testing.T) {
	withRoute(t, fromSubject+toServer, func(f *fixture) {
		twice, late := f.call("twice"), f.call("late")
		f.servers[0].answer("twice", "first")
		f.servers[0].answer("twice", "second")
		pass(5 * time.Second)
		f.servers[0].answer("late", "at last")
		twice.expect("first")
		late.expect("failed")
		equal(f, "dropped answers", f.dropped, 2)
	})
}

func TestFullRouteRefusesASubjectAndKeepsAQueueWaiting(t *testing.T) {
	half := strings.Repeat("x", broker.WindowBytes/2)
	for name, c := range map[string]struct{ keys, first, second string }{
		"in_flight": {"in_flight = 1", "a", "b"},
		"bytes":     {"", half + "a", half + "b"},
		"one large": {"", half + half + "a", "b"},
	} {
		t.Run(name, func(t *testing.T) {
			withRoute(t, fromSubject+toServer+c.keys, func(f *fixture) {
				f.call(c.first)
				f.call(c.second).expect("failed")
				f.servers[0].answer(c.first, "1")
				again := f.call(c.second)
				f.servers[0].answer(c.second, "2")
				again.expect("2")
				f.expectOutcomes(counts{broker.Answered: 2, broker.Overloaded: 1})
			})
			withRoute(t, fromQueue+toServer+c.keys, func(f *fixture) {
				f.call(c.first)
				waiting := f.call(c.second)
				pass(4 * time.Second)
				equal(f, "requests sent", len(f.servers[0].asked), 1)
				f.servers[0].answer(c.first, "1")
				pass(4 * time.Second) // the wait did not use up its timeout
				f.servers[0].answer(c.second, "2")
				waiting.expect("2")
			})
		})
	}
}

func TestCallerMayAskAgainAsSoonAsItHasItsAnswer(t *testing.T) {
	withRoute(t, fromSubject+toServer+"in_flight = 1", func(f *fixture) {
		next := &caller{fixture: f}
		f.call("a").onAnswer = func() { f.handler.Request(broker.Request{Message: requestOf("b"), Caller: next}) }
		f.servers[0].answer("a", "1")
		next.expect()
		f.servers[0].answer("b", "2")
		next.expect("2")
	})
}

func TestFailuresAreToldApartInAnErrorReply(t *testing.T) {
	withRoute(t, fromQueue+toServer+"on_error = 'reply'", func(f *fixture) {
		expectError := func(c *caller, outcome broker.RequestOutcome, code string) {
			f.Helper()
			c.expect("failed")
			text, _ := c.reply.Headers.Get(broker.ServiceError)
			number, _ := c.reply.Headers.Get(broker.ServiceErrorCode)
			name, _, _ := strings.Cut(text.String(), ":")
			equal(f, "the error", []string{name, number.String(), c.reply.Properties.CorrelationID}, []string{string(outcome), code, "1"})
			equal(f, "the count of "+name, f.outcomes[outcome], 1)
		}
		s := f.servers[0]
		returned := f.call("returned")
		s.answers.Failed(s.idOf("returned"), &broker.RequestFailure{Outcome: broker.NotRoutable})
		expectError(returned, broker.NotRoutable, "404")

		small := f.call("small")
		small.refusal = &broker.RequestFailure{Outcome: broker.AnswerTooLarge}
		s.answer("small", "large")
		expectError(small, broker.AnswerTooLarge, "502")

		expectError(f.send(broker.Request{Message: requestOf("bad"), Failure: &broker.RequestFailure{Outcome: broker.BadReplyAddress}}), broker.BadReplyAddress, "400")
		equal(f, "requests sent", len(s.asked), 2)

		s.refusal = &broker.RequestFailure{Outcome: broker.RequestTooLarge}
		expectError(f.call("large"), broker.RequestTooLarge, "413")
	})
}

func TestRequestGoesToExactlyOneOutput(t *testing.T) {
	const outputs = `to.a = { broker = 'r', queue = 'a.{body.q}', when = 'body.n > 0', set.body.n = 'body.n + 1' }
		to.b = { broker = 'r', queue = 'b', when = 'body.n > 5' }
		reply = { remove = ['body.cost'], headers.For = '{subject}', set.properties.correlation_id = '"other"' }`
	withRoute(t, fromSubject+outputs, func(f *fixture) {
		for _, body := range []string{`{"n":0}`, `{"n":9,"q":"x"}`, `{"n":1}`, `not JSON`} {
			c := f.call(body)
			c.expect("failed")
			equal(f, "the reply to a failure", c.reply, nil)
		}
		c := f.call(`{"n":1,"q":"x"}`)
		equal(f, "requests sent", []int{len(f.servers[0].asked), len(f.servers[1].asked)}, []int{1, 0})
		equal(f, "the address", f.servers[0].asked[0].Job.Address, "a.x")
		f.servers[1].answers.Answer(f.servers[0].asked[0].ID, &message.Message{Body: []byte("from another output")})
		f.servers[0].answer(`{"n":2,"q":"x"}`, `{"price":3,"cost":2}`)
		c.expect(`{"price":3}`)
		subject, _ := c.reply.Headers.Get("For")
		equal(f, "the header and the correlation id", []string{subject.String(), c.reply.Properties.CorrelationID}, []string{"price.eu", "1"})
	})
}

func TestLoopEndsAtTheHopLimit(t *testing.T) {
	withRoute(t, fromSubject+toServer, func(f *fixture) {
		s := f.servers[0]
		f.call("a")
		for len(s.asked) < 100 && f.outcomes[broker.StepFailed] == 0 {
			f.send(broker.Request{Message: s.asked[len(s.asked)-1].Job.Message})
		}
		equal(f, "requests sent", len(s.asked), 16)
	})
}

func withGuests(f *fixture) { f.route.Guests.Transform, f.route.ReplyTransform = guest{}, guest{} }

func TestSlowGuestDelaysNoOtherCall(t *testing.T) {
	withRoute(t, fromSubject+toServer, func(f *fixture) {
		slowRequest, slowAnswer, quick := &caller{fixture: f}, f.call("a"), f.call("b")
		began := time.Now()
		f.handler.Request(broker.Request{Message: requestOf("slow"), Caller: slowRequest})
		f.servers[0].answer("A", "slow")
		f.servers[0].answer("B", "quick")
		quick.expect("QUICK")
		equal(f, "the time that the adapters waited", time.Since(began), 0)
		pass(5 * time.Second)
		slowRequest.expect("failed")
		slowAnswer.expect("failed")
		f.expectOutcomes(counts{broker.Answered: 1, broker.NoAnswerInTime: 2})
	}, withGuests)
}

func TestGuestMustMakeOneMessage(t *testing.T) {
	withRoute(t, fromSubject+toServer, func(f *fixture) {
		for i, body := range []string{"two", "none"} {
			f.call(body).expect("failed")
			c := f.call(fmt.Sprint(i))
			f.servers[0].answer(fmt.Sprint(i), body)
			c.expect("failed")
		}
		f.expectOutcomes(counts{broker.StepFailed: 4})
	}, withGuests)
}

func TestAnswersThatWaitForAGuestAreBoundedInBytes(t *testing.T) {
	withRoute(t, fromSubject+toServer, func(f *fixture) {
		large := "slow" + strings.Repeat("x", broker.WindowBytes/2)
		first, second := f.call("a"), f.call("b")
		f.servers[0].answer("A", large)
		f.servers[0].answer("B", large)
		first.expect()
		second.expect("failed")
		pass(5 * time.Second)
		third := f.call("c")
		f.servers[0].answer("C", large)
		third.expect()
		f.expectOutcomes(counts{broker.Overloaded: 1, broker.NoAnswerInTime: 1})
	}, withGuests)
}

func TestLostOutputFailsWhatIsPendingAndLeavesTheRestQueued(t *testing.T) {
	withRoute(t, fromQueue+toServer+"in_flight = 1", func(f *fixture) {
		pending, queued := f.call("a"), f.call("b")
		f.servers[0].setDown(true)
		pending.expect("failed")
		pass(time.Minute)
		queued.expect()
		equal(f, "the handler", f.handler, nil)
		equal(f, "the state", []string{string(f.status.State), f.status.Hold.On}, []string{"holding", "server"})

		f.servers[0].setDown(false)
		pass(maxReopenWait)
		equal(f, "the status", f.status, delivery.Status{State: delivery.Flowing})
		again := f.call("b")
		f.servers[0].answer("b", "2")
		again.expect("2")
		f.expectOutcomes(counts{broker.ConnectionLost: 1, broker.Answered: 1})
		equal(f, "lines about the hold", strings.Count(f.log.String(), "route holding"), 1)
	})
}

func TestSubjectIsHeardWithoutAnOutputOnlyToReplyWithAnError(t *testing.T) {
	withRoute(t, fromSubject+toServer, func(f *fixture) {
		onItsWay := &caller{fixture: f}
		f.onItsWay = []broker.Request{{Message: requestOf("a"), Caller: onItsWay}}
		f.servers[0].setDown(true)
		onItsWay.expect("failed")
		equal(f, "the handler", f.handler, nil)
	})
	withRoute(t, fromSubject+toServer+"on_error = 'reply'", func(f *fixture) {
		f.servers[0].setDown(true)
		f.call("a").expect("failed")
		f.expectOutcomes(counts{broker.ConnectionLost: 1})
	})
}

func TestLostOutputHarmsNoOther(t *testing.T) {
	const outputs = "to.a = { broker = 'r', queue = 'a', when = 'text == \"a\"' }\nto.b = { broker = 'r', queue = 'b', otherwise = true }"
	withRoute(t, fromQueue+outputs, func(f *fixture) {
		a, b := f.call("a"), f.call("b")
		f.servers[0].setDown(true)
		a.expect("failed")
		f.servers[1].answer("b", "2")
		b.expect("2")
		equal(f, "the state", f.status.State, delivery.Holding)
	})
}

func TestLostSourceFailsWhatIsPendingAndListensAgain(t *testing.T) {
	withRoute(t, fromQueue+toServer, func(f *fixture) {
		pending := f.call("a")
		f.handler.Lost(errDown)
		pending.expect("failed")
		equal(f, "the hold", f.status.Hold.On, "source")
		pass(firstReopenWait)
		f.servers[0].answer("a", "late")
		next := f.call("b")
		f.servers[0].answer("b", "2")
		next.expect("2")
		pending.expect("failed")
		equal(f, "the state", f.status.State, delivery.Flowing)
	})
}

func (f *fixture) hasStopped() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

func TestDrainFinishesWhatIsPendingOrOnItsWay(t *testing.T) {
	withRoute(t, fromSubject+toServer, func(f *fixture) {
		answered, unanswered, onItsWay := f.call("a"), f.call("b"), &caller{fixture: f}
		f.onItsWay = []broker.Request{{Message: requestOf("c"), Caller: onItsWay}}
		f.drain()
		pass(4 * time.Second)
		f.servers[0].answer("a", "1")
		f.servers[0].answer("c", "3")
		answered.expect("1")
		onItsWay.expect("3")
		equal(f, "draining with the listener open", []bool{f.status.State == delivery.Draining, f.handler != nil, !f.hasStopped()}, []bool{true, true, true})
		pass(time.Second)
		unanswered.expect("failed")
		equal(f, "stopped", f.hasStopped(), true)
	})
}

func TestDrainLeavesARequestThatFindsNoRoomToItsQueue(t *testing.T) {
	withRoute(t, fromQueue+toServer+"in_flight = 1", func(f *fixture) {
		f.call("a")
		waiting := &caller{fixture: f}
		f.onItsWay = []broker.Request{{Message: requestOf("b"), Caller: waiting}}
		f.drain()
		pass(5 * time.Second)
		waiting.expect()
		equal(f, "stopped", f.hasStopped(), true)
	})
}

func TestDrainEndsWhenTheSourceIsLost(t *testing.T) {
	withRoute(t, fromQueue+toServer, func(f *fixture) {
		pending := f.call("a")
		f.drain()
		pass(time.Second)
		f.handler.Lost(errDown)
		pending.expect("failed")
		equal(f, "stopped", f.hasStopped(), true)
	})
}

func TestLogHasASampleOfFailuresAndNoValues(t *testing.T) {
	withRoute(t, fromSubject+"to.server = { broker = 'r', queue = 'rpc', set.body.n = 'int(body.card)' }", func(f *fixture) {
		for range 1000 {
			f.call(`{"card":"secret-4111"}`)
		}
		f.drain()
		<-f.done
		log := f.log.String()
		equal(f, "lines, values and sums", []int{strings.Count(log, `"request failed"`), strings.Count(log, "secret"), strings.Count(log, "not_logged=995")}, []int{5, 0, 1})
	})
}
