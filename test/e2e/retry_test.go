package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

const (
	toCopy = `to.copy = { broker = "rabbit", queue = "copy", create = true }`
	// retryUntilFixed retries until the test fixes the fault.
	retryUntilFixed = `retry = { attempts = 10000, delays = ["200ms"] }`
)

func TestAttemptsSurviveARestart(t *testing.T) {
	eachSource(t, func(t *testing.T, from side) {
		r, first := start(t, route(from.from, toDirect, toCopy, `retry = { attempts = 3, delays = ["2s", "100ms"] }`))
		sent := rig.Messages("m", 1, 64)
		from.publish(r, sent)
		first.WaitForLog("message retried")
		first.Stop()
		second := r.Start("main")
		parked := r.WaitForParked(1)
		second.Stop()
		rig.Equal(t, "attempts", parked[0].Attempts, 3)
		rig.Equal(t, "retries by both routers", statsOf(t, first, "main").Retried+statsOf(t, second, "main").Retried, 2)
		rig.ExactlyOnce(t, sent, r.DrainQueue("copy"))
		requireEmptySource(t, r, from)
	})
}

func TestWaitingRetriesBlockNothingAndSucceedWithoutResending(t *testing.T) {
	eachSource(t, func(t *testing.T, from side) {
		r, router := start(t, route(from.from, toDirect, toCopy, "in_flight = 4", `retry = { attempts = 10000, delays = ["1s"] }`))
		r.CreateQueue("out")
		r.Bind("out", "amq.direct", "in.bound")
		// More wait than the window holds, and they stay unroutable until the last has passed them.
		sent := rig.Messages("m", 21, 64)
		sent[20].Subject = "in.bound"
		from.publish(r, sent)
		r.WaitForQueue("out", 1)
		r.Bind("out", "amq.direct", "in.new")
		r.WaitForQueue("out", len(sent))
		router.Stop()
		rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
		rig.ExactlyOnce(t, sent, r.DrainQueue("copy"))
		rig.Equal(t, "parked", len(r.Parked()), 0)
		requireEmptySource(t, r, from)
	})
}

func TestDamagedAttemptCounterIsParked(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, r *rig.Rig, router *rig.Router, from side) {
		t.Helper()
		rig.Eventually(t, func() error {
			if log := router.Log(); rig.CountLog(log, "message parked")+rig.CountLog(log, "message retried") < 2 {
				return errors.New("the messages have not both failed")
			}
			return nil
		})
		router.Stop()
		rig.Equal(t, "parked", rig.ReasonsOf(t, r.Parked()), map[string]string{"m-0": "malformed", "m-1": "malformed"})
		if !t.Failed() {
			requireEmptySource(t, r, from)
		}
	}
	t.Run("rabbit", func(t *testing.T) {
		t.Parallel()
		r, router := start(t, route(onRabbit.from, toDirect, retryUntilFixed))
		for id, count := range map[string]any{"m-0": "many", "m-1": int64(-1)} {
			r.PublishAMQP("", "in", amqp.Publishing{MessageId: id, Headers: amqp.Table{"Router-Retry-Owner": "router/in", "Router-Retry-Attempts": count}})
		}
		check(t, r, router, onRabbit)
	})
	t.Run("nats", func(t *testing.T) {
		t.Parallel()
		r, router := start(t, route(onNATS.from, toDirect, `retry = { attempts = 10000, delays = ["1s"] }`))
		onNATS.publish(r, rig.Messages("m", 2, 64))
		router.WaitForLog("message retried", "message_id=m-0")
		router.WaitForLog("message retried", "message_id=m-1")
		router.Stop()
		entries := r.ReadStream("router_attempts")
		for i, count := range []string{`"many"`, "-1"} {
			sendNATS(t, r, &nats.Msg{Subject: entries[i].Subject, Data: []byte(`{"version":1,"attempts":` + count + `}`)})
		}
		check(t, r, r.Start("main"), onNATS)
	})
}

// deadLettering declares a queue that dead-letters at least once to the exchange "dlx".
func deadLettering(t *testing.T, r *rig.Rig, queue, key string) {
	t.Helper()
	rig.Must(t, r.Channel().ExchangeDeclare("dlx", amqp.ExchangeDirect, true, false, false, false, nil))
	arguments := amqp.Table{
		"x-queue-type": "quorum", "x-dead-letter-exchange": "dlx", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
	}
	if key != "" {
		arguments["x-dead-letter-routing-key"] = key
	}
	r.DeclareQueue(queue, arguments)
}

func TestNativeDeadLetter(t *testing.T) {
	t.Parallel()
	for key, bindings := range map[string][]string{"": {"in.new", "in"}, "fixed": {"fixed"}} {
		t.Run("key="+key, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			deadLettering(t, r, "in", key)
			r.CreateQueue("dead")
			for _, binding := range bindings {
				r.Bind("dead", "dlx", binding)
			}
			r.Routes(rig.Brokers + route(rig.With(onRabbit.from, "native_dead_letter = true"), rig.With(toDirect, `when = "body.ok"`),
				`retry = { attempts = 3, delays = ["50ms"] }`))
			router := r.Start("main")
			sent := []rig.Message{{ID: "at once", Body: []byte("{")}, {ID: "retried", Body: []byte(`{"ok":true}`)}}
			onRabbit.publish(r, sent)
			r.WaitForQueue("dead", 2)
			router.Stop()
			rig.ExactlyOnce(t, sent, r.DrainQueue("dead"))
			rig.Equal(t, "stats", statsOf(t, router, "main"), stats{Retried: 2})
			rig.Equal(t, "parked", len(r.Parked()), 0)
			requireEmptySource(t, r, onRabbit)
			rig.Contains(t, r.Output("check", "--live"), "dead-letter exchange, which rates as accepted")
		})
	}
}

func TestNativeDeadLetterNeedsSomewhereToGo(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	deadLettering(t, r, "in", "")
	deadLettering(t, r, "keyed", "fixed")
	r.CreateQueue("dead")
	const key, once = "routes.main.from.native_dead_letter", "retry.attempts = 1"
	from := func(broker, queue string, more ...string) string {
		return route(fmt.Sprintf("{ broker = %q, queue = %q, native_dead_letter = true }", broker, queue), onNATS.to, more...)
	}
	startupError{"nothing bound", from("rabbit", "in", once), key, "bind one"}.check(t, r)
	r.Bind("dead", "dlx", "in.new")
	for _, c := range []startupError{
		{"a retry's key is not bound", from("rabbit", "in"), key, `bind one by the key "in"`},
		{"the fixed key is not bound", from("rabbit", "keyed", once), key, "bind one"},
		{"unseen", from("blind", "in", "[brokers.blind]", "url = '${AMQP_URL}'"), key, "management_url"},
	} {
		c.check(t, r)
	}
	// Neither of these sends a message through a retry queue.
	for _, line := range []string{once, "ordered = true"} {
		r.Routes(rig.Brokers + from("rabbit", "in", line))
		rig.Contains(t, r.Output("check", "--live"), "is valid")
	}
}
