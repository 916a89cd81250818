package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func TestChangedAckWaitIsApplied(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	for _, wait := range []time.Duration{30 * time.Second, time.Minute} {
		r.Routes(rig.Brokers + route(strings.Replace(onNATS.from, "{", fmt.Sprintf("{ ack_wait = %q,", wait), 1), onNATS.to))
		r.Start("main").Stop()
		consumer, err := r.JetStream().Consumer(t.Context(), "IN", "router-main")
		rig.Must(t, err)
		rig.Equal(t, "ack wait", consumer.CachedInfo().Config.AckWait, wait)
	}
}

func TestBrokersDownAtStartAreWaitedFor(t *testing.T) {
	t.Parallel()
	for _, down := range sides {
		t.Run(down.name, func(t *testing.T) {
			t.Parallel()
			var r *rig.Rig
			var broker interface {
				Start() error
				Stop() error
			}
			if down.name == onNATS.name {
				r = rig.New(t)
				broker = r.NATS
			} else {
				r = rig.On(t, brokers.PrivateNATS(t, ""), brokers.PrivateRabbit(t, "").NewVhost(t))
				broker = r.Vhost.Rabbit
			}
			rig.Must(t, broker.Stop())
			r.Routes(rig.Brokers + route(onNATS.from, onRabbit.to))
			rig.Equal(t, "status of check --live", r.Command("check", "--live").Status, 1)
			router := r.Start()
			router.WaitForLog("route waiting", "cause=unreachable")
			rig.Must(t, broker.Start())
			router.WaitForLog("route flowing")
			sent := rig.Messages("m", 10, 64)
			onNATS.publish(r, sent)
			onRabbit.wait(r, len(sent))
			router.Stop()
			rig.ExactlyOnce(t, sent, onRabbit.read(r))
		})
	}
}

func TestEmbeddedServerKeepsParkedMessages(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	addr := rig.FreeAddr(t)
	r.Routes(fmt.Sprintf("brokers.rabbit.url = '${AMQP_URL}'\nbrokers.nats.embedded = { dir = 'data', listen = %q }\n", addr) +
		route(onRabbit.from, `{ broker = "nats", stream = "OUT", subject = "out.a", when = "body.ok", create = true }`, back))
	router := r.Start("main", "back")
	sent := []rig.Message{{ID: "good", Body: []byte(`{"ok":true}`)}, {ID: "bad", Body: []byte("{")}}
	onRabbit.publish(r, sent)
	onRabbit.wait(r, 1)
	r.WaitForParked(1)
	second := r.Command("run")
	rig.Equal(t, "status of a second router", second.Status, 1)
	rig.Contains(t, second.Stderr, "another router is using")
	router.Stop()
	rig.Equal(t, "parked with no router", len(r.Parked()), 1)

	router = r.Start("main", "back")
	rig.Equal(t, "parked", rig.ReasonsOf(t, r.Parked()), map[string]string{"bad": "condition_failed"})
	router.Stop()
	rig.ExactlyOnce(t, sent[:1], onRabbit.read(r))
}

func TestCheckAndExitStatuses(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	text := rig.Brokers + route(onNATS.from, onRabbit.to)
	r.Routes(text)
	r.Write("windows.toml", []byte("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")))
	r.Write("typo.toml", []byte(text+"orderd = true"))
	r.Write("gone.toml", []byte(rig.Brokers+route(`{ broker = "nats", stream = "GONE" }`, onRabbit.to)))
	for _, c := range []struct {
		args   string
		status int
		says   string
	}{
		{"", 0, "Usage: router"},
		{"check", 0, "routes.toml is valid: 1 route"},
		{"check -c windows.toml", 0, "is valid"},
		{"check -c gone.toml", 0, "is valid"},
		{"check --live", 0, `queue "out" (to be created)`},
		{"check --live --json", 0, `"part":"to.out"`},
		{"check --live -c gone.toml", 2, "routes.main.from.stream"},
		{"check -c typo.toml", 2, "typo.toml:11: routes.main"},
		{"check -c absent.toml", 2, "cannot read"},
		{"check --json", 2, "goes with --live"},
		{"parked show x", 2, "router parked show --help"},
		{"launch", 2, "router --help"},
	} {
		result := r.Command(strings.Fields(c.args)...)
		rig.Equal(t, "status of "+c.args, result.Status, c.status)
		if c.status == 0 {
			rig.Contains(t, result.Stdout, c.says)
		} else {
			rig.Contains(t, result.Stderr, c.says)
		}
	}
	account, err := r.JetStream().AccountInfo(t.Context())
	rig.Must(t, err)
	rig.Equal(t, "streams that check made", account.Streams, 0)
	if _, err := r.Channel().QueueDeclarePassive("out", true, false, false, false, nil); err == nil {
		t.Error("check made the queue")
	}
}
