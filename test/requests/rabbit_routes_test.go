package requests

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func TestRouteKeepsDirectReplyToOnItsCluster(t *testing.T) {
	t.Parallel()
	for name, to := range map[string]string{"the same broker": "rabbit", "another name for it": "again"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newCallFixture(t, rabbitToRabbit, "")
			// Nothing is bound to the exchange at first, so the request goes through a retry queue.
			f.Routes(rig.Unmanaged + "[brokers.again]\nurl = '${AMQP_URL}'\n" + rig.Route("main", `{ broker = "rabbit", queue = "calls" }`,
				`{ broker = "`+to+`", exchange = "amq.direct", key = "rpc" }`, `retry = { attempts = 1000, delays = ["200ms"] }`))
			router := f.Start("main")
			f.serve(echoBody)
			caller := f.newCaller()
			caller.ask("retried")
			router.WaitForLog("message retried")
			f.Bind("servers", "amq.direct", "rpc")
			caller.expect("retried")
			rig.Equal(t, "the correlation id", caller.call(payload{body: "at once", correlationID: "c"}).correlationID, "c")
		})
	}
}

func TestRouteTakesDirectReplyToAwayElsewhere(t *testing.T) {
	t.Parallel()
	r := rig.On(t, brokers.PrivateNATS(t, ""), brokers.NewVhost(t))
	r.LinkRabbit("FAR_URL")
	r.Routes(rig.Unmanaged + rig.FarBroker + rig.Route("main", `{ broker = "rabbit", queue = "calls", create = true }`, rig.ToFarQueue,
		`to.near = { broker = "rabbit", queue = "near", create = true }`,
		`to.plain = { broker = "rabbit", queue = "plain", create = true, remove = ["properties.reply_to"] }`))
	r.Start("main")
	ch := r.Channel()
	rabbitConsume(t, ch, rabbitDirectReplyTo)
	rig.Must(t, ch.Publish("", "calls", false, false, amqp.Publishing{ReplyTo: rabbitDirectReplyTo}))

	address := nextOf(t, rabbitConsume(t, r.Channel(), "near")).ReplyTo
	rig.Equal(t, "a direct address nearby", strings.HasPrefix(address, rabbitDirectReplyTo+"."), true)
	for _, queue := range []string{"out", "plain"} {
		d := nextOf(t, rabbitConsume(t, r.Channel(), queue))
		rig.Equal(t, "in "+queue, []any{d.ReplyTo, d.Headers["Router-Original-reply_to"], d.Headers["Router-Original-Router-Original-reply_to"]}, []any{"", address, nil})
	}
}

func TestRouteSendsNoDirectReplyToToNATS(t *testing.T) {
	t.Parallel()
	r := rig.On(t, brokers.PrivateNATS(t, ""), brokers.NewVhost(t))
	r.CreateStream("COPIES", "copies")
	r.Routes(rig.Unmanaged + rig.Route("main", `{ broker = "rabbit", queue = "calls", create = true }`, `{ broker = "nats", subject = "copies" }`,
		`to.near = { broker = "rabbit", queue = "near", create = true }`))
	r.Start("main")
	ch := r.Channel()
	rabbitConsume(t, ch, rabbitDirectReplyTo)
	rig.Must(t, ch.Publish("", "calls", false, false, amqp.Publishing{ReplyTo: rabbitDirectReplyTo}))

	address := nextOf(t, rabbitConsume(t, r.Channel(), "near")).ReplyTo
	r.WaitForStream("COPIES", 1)
	copied, err := r.Stream("COPIES").GetMsg(t.Context(), 1)
	rig.Must(t, err)
	rig.Equal(t, "in the stream", []string{copied.Header.Get("Router-Reply-To"), copied.Header.Get("Router-Original-reply_to")}, []string{"", address})
}

// A stream closes the connection that publishes a reply_to that is not UTF-8.
func TestRouteKeepsNoDirectReplyToThatIsNotText(t *testing.T) {
	t.Parallel()
	r := rig.On(t, brokers.PrivateNATS(t, ""), brokers.NewVhost(t))
	r.Routes(rig.Unmanaged + rig.Route("main", `{ broker = "rabbit", queue = "calls", create = true }`, `{ broker = "rabbit", queue = "near", create = true }`))
	r.Start("main")
	const address = rabbitDirectReplyTo + ".\xff"
	r.PublishAMQP("", "calls", amqp.Publishing{ReplyTo: address})
	d := nextOf(t, rabbitConsume(t, r.Channel(), "near"))
	rig.Equal(t, "the address", []any{d.ReplyTo, d.Headers["Router-Original-reply_to"]}, []any{"", address})
}
