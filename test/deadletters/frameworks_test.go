package deadletters

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

// secret is in every error, and in no log.
const secret = "card 4111 declined"

var dotnetStack = strings.Repeat("\r\n   at Billing.Handler.Handle(Pay message) in C:\\src\\Handler.cs:line 42", 500)

// failedMessage is what a framework puts in the error queue, and what its application should get back.
type failedMessage struct {
	// key is the one with which the framework publishes to its error exchange.
	key string
	// own are the headers from before the failure, and added those that the message must lose.
	own, added amqp.Table
	// detail is the first line of the parked message's.
	detail, queue, keyAtHome string
}

func springFailure(exchange, key string) amqp.Table {
	return amqp.Table{
		"x-original-exchange": exchange, "x-original-routingKey": key, "x-exception-message": secret,
		"x-exception-stacktrace": "org.springframework.amqp.rabbit.support.ListenerExecutionFailedException: Listener threw exception" +
			strings.Repeat("\n\tat com.example.Billing.pay(Billing.java:42)", 2000),
	}
}

var failedMessages = map[string]failedMessage{
	"nservicebus": {
		own: amqp.Table{"NServiceBus.MessageId": "1", "NServiceBus.EnclosedMessageTypes": "Pay"},
		added: amqp.Table{
			"NServiceBus.FailedQ": "Sales.Billing", "NServiceBus.TimeOfFailure": "2026-01-02 08:00:00:000000 Z",
			"NServiceBus.ExceptionInfo.ExceptionType": "System.Exception", "NServiceBus.ExceptionInfo.Message": secret + "\r\nTry another.",
			"NServiceBus.ExceptionInfo.HelpLink": nil, "NServiceBus.ExceptionInfo.StackTrace": dotnetStack,
			"NServiceBus.Retries": "3", "NServiceBus.Retries.Timestamp": "2026-01-02 07:59:00:000000 Z",
		},
		detail: `failed in queue "Sales.Billing" (NServiceBus): System.Exception: ` + secret, queue: "Sales.Billing", keyAtHome: "Sales.Billing",
	},
	"masstransit": {
		key: "eu", own: amqp.Table{"MT-Fault-Address": "rabbitmq://mq/shop/faults", "MT-Host-Info": "{}"},
		added: amqp.Table{
			"MT-Reason": "fault", "MT-Fault-InputAddress": "rabbitmq://mq:5673/shop/submit-order?bind=true", "MT-Fault-ExceptionType": "System.Exception",
			"MT-Fault-Message": secret, "MT-Fault-StackTrace": dotnetStack, "MT-Fault-RetryCount": int32(4), "MT-Redelivery-Count": int32(2),
			"MT-Host-MachineName": "web-1",
		},
		detail: `failed in queue "submit-order" (MassTransit): System.Exception: ` + secret, queue: "submit-order", keyAtHome: "eu",
	},
	"rebus": {
		key: "error", own: amqp.Table{"rbs2-msg-id": []byte("1")},
		added: amqp.Table{
			"rbs2-source-queue": []byte("façade.in"), "rbs2-delivery-count": []byte("6"),
			"rbs2-error-details": []byte("5 unhandled exceptions: 1/2/2026 8:00:00 AM +01:00: System.Exception: " + secret + dotnetStack),
		},
		detail: `failed in queue "façade.in" (Rebus): System.Exception: ` + secret, queue: "façade.in", keyAtHome: "façade.in",
	},
	"spring-queue": {
		key: "error.mail.out", own: amqp.Table{"__TypeId__": "Mail"}, added: springFailure("", "mail.out"),
		detail: `failed in queue "mail.out" (Spring AMQP): ` + secret, queue: "mail.out", keyAtHome: "mail.out",
	},
	"spring-exchange": {
		key: "error.pay.card", own: amqp.Table{"__TypeId__": "Pay"}, added: springFailure("amq.topic", "pay.card"),
		detail: `failed in some queue of exchange "amq.topic" with key "pay.card" (Spring AMQP names none, so it returns to each; from.origin can name one): ` + secret,
		queue:  "cards", keyAtHome: "pay.card",
	},
}

// withErrorQueue starts a recipe, whose queue gets all that is published to amq.fanout.
func withErrorQueue(t *testing.T, routes string) (*rig.Rig, *rig.Router) {
	r := rig.New(t)
	r.CreateQueue("billing.dead")
	r.Bind("billing.dead", "amq.fanout", "")
	r.Routes(rig.Unmanaged + routes)
	return r, r.Start(route)
}

func take(t *testing.T, ch *amqp.Channel, queue string) (d amqp.Delivery) {
	t.Helper()
	rig.Eventually(t, func() (err error) {
		var ok bool
		d, ok, err = ch.Get(queue, false)
		if err == nil && !ok {
			err = fmt.Errorf("queue %q is empty", queue)
		}
		return err
	})
	return d
}

func TestEachFrameworksFailureGoesHomeAsItWas(t *testing.T) {
	t.Parallel()
	r, router := withErrorQueue(t, recipe(t, rabbitRecipe))
	for id, f := range failedMessages {
		r.DeclareQueue(f.queue, nil)
		headers := maps.Clone(f.own)
		maps.Copy(headers, f.added)
		r.PublishAMQP("amq.fanout", f.key, amqp.Publishing{MessageId: id, Headers: headers, Body: []byte(id)})
	}
	r.Bind("cards", "amq.topic", "pay.*")
	for _, p := range r.WaitForParked(len(failedMessages)) {
		first, _, _ := strings.Cut(p.Detail, "\n")
		rig.Equal(t, "the detail of "+p.MessageID, first, failedMessages[p.MessageID].detail)
	}
	rig.Contains(t, r.Output("redrive", "--all", "--dry-run", "--json"), `"address":"pay.card","exchange":"amq.topic"`, `"address":"Sales.Billing"`)
	rig.Contains(t, r.Output("redrive", "--where", `death.count == 5 && origin == death.queue && death.error endsWith "declined"`), "2 delivered")
	rig.Contains(t, r.Output("redrive", "--all"), "3 delivered")

	ch := r.Channel()
	for id, f := range failedMessages {
		d := take(t, ch, f.queue)
		rig.Equal(t, "the body and key", string(d.Body)+" "+d.RoutingKey, id+" "+f.keyAtHome)
		rig.Equal(t, "further messages in "+f.queue, d.MessageCount, 0)
		maps.DeleteFunc(d.Headers, func(name string, _ any) bool {
			return strings.HasPrefix(name, "Router-") || name == "Dead-Letter-Attempts"
		})
		rig.Equal(t, "the headers of "+id, fmt.Sprintf("%#v", d.Headers), fmt.Sprintf("%#v", f.own))
	}
	router.Stop()
	if log := router.Log(); strings.Contains(log, secret) || strings.Contains(log, "Sales.Billing") {
		t.Errorf("the log quotes a header:\n%s", log)
	}
}

func TestRejectionCountsAndNotTheWaitAfterIt(t *testing.T) {
	t.Parallel()
	r, _ := withErrorQueue(t, recipe(t, rabbitRecipe))
	r.DeclareQueue("work", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "wait"})
	r.DeclareQueue("wait", amqp.Table{"x-dead-letter-exchange": "amq.fanout", "x-message-ttl": int32(1)})
	r.DeclareQueue("sibling", nil)
	r.Bind("work", "amq.topic", "pay.*")
	r.Bind("sibling", "amq.topic", "pay.*")
	// A producer's header does not outweigh the broker's record.
	r.PublishAMQP("amq.topic", "pay.card", amqp.Publishing{Headers: amqp.Table{"NServiceBus.FailedQ": "sibling"}})
	ch := r.Channel()
	for range 2 {
		d := take(t, ch, "work")
		rig.Equal(t, "the key", d.RoutingKey, "pay.card")
		rig.Must(t, d.Reject(false))
		rig.Equal(t, "the detail", r.WaitForParked(1)[0].Detail, `died in queue "work", from exchange "amq.topic" with key "pay.card", count 1: rejected`)
		rig.Contains(t, r.Output("redrive", "--all"), "1 delivered")
	}
	rig.Equal(t, "the key", take(t, ch, "work").RoutingKey, "pay.card")
	rig.Equal(t, "messages in the sibling queue", len(r.DrainQueue("sibling")), 1)
}

func TestExpressionsGiveTheOriginOfWhatIsParkedAlready(t *testing.T) {
	t.Parallel()
	r, router := withErrorQueue(t, recipe(t, rabbitRecipe))
	for _, queue := range []string{"billing.eu", "billing", "sibling"} {
		r.DeclareQueue(queue, nil)
		r.Bind(queue, "amq.topic", "pay.*")
	}
	own := amqp.Publishing{MessageId: "own", Headers: amqp.Table{"failed-queue": "billing.eu", "failure": secret}}
	r.PublishAMQP("", "billing.dead", own)
	rig.Contains(t, r.WaitForParked(1)[0].Detail, "set from.origin")
	rig.Contains(t, r.Command("redrive", "--all").Stdout, "0 delivered, 1 parked")
	rig.Contains(t, r.Parked()[0].Detail, "set from.origin")
	router.Stop()

	r.Routes(rig.Unmanaged + recipe(t, expressionsRecipe))
	rig.Contains(t, r.Output("redrive", "--all"), "1 delivered")
	ch := r.Channel()
	rig.Equal(t, "the message", take(t, ch, "billing.eu").MessageId, "own")
	r.Start(route)
	r.PublishAMQP("", "billing.dead", own)
	rig.Equal(t, "the detail", r.WaitForParked(1)[0].Detail, `failed in queue "billing.eu" (from.origin): `+secret)
}

func TestSpringFailureReturnsToTheOneQueueThatTheRouteNames(t *testing.T) {
	t.Parallel()
	r, _ := withErrorQueue(t, recipe(t, springRecipe))
	for _, queue := range []string{"billing", "sibling"} {
		r.DeclareQueue(queue, nil)
		r.Bind(queue, "amq.topic", "pay.*")
	}
	r.PublishAMQP("amq.fanout", "error.pay.card", amqp.Publishing{Headers: springFailure("amq.topic", "pay.card")})
	r.WaitForParked(1)
	r.Output("redrive", "--all")
	ch := r.Channel()
	d := take(t, ch, "billing")

	// At a second failure Spring records the return exchange, which says enough without from.origin.
	r.PublishAMQP("amq.fanout", "error.pay.card", amqp.Publishing{Headers: springFailure(d.Exchange, d.RoutingKey)})
	r.WaitForParked(1)
	r.Routes(rig.Unmanaged + recipe(t, rabbitRecipe))
	r.Output("redrive", "--all")
	rig.Equal(t, "the key", take(t, ch, "billing").RoutingKey, "pay.card")
	rig.Equal(t, "messages in the sibling queue", len(r.DrainQueue("sibling")), 0)
}

func TestBadOriginIsParkedAndDelaysNoOtherMessage(t *testing.T) {
	t.Parallel()
	r, _ := withErrorQueue(t, recipe(t, rabbitRecipe))
	const own = "router.router.retry"
	r.DeclareQueue(own, nil)
	r.DeclareQueue("cards", nil)
	r.Bind("cards", "amq.topic", "pay.*")
	rig.Must(t, r.Channel().ExchangeDeclare("inner", amqp.ExchangeFanout, true, false, true, false, nil))
	want := map[string][]amqp.Table{
		"bad_address": {
			{"NServiceBus.FailedQ": own}, {"MT-Fault-InputAddress": "rabbitmq://mq/a?queue=" + own}, {"rbs2-source-queue": []byte("amq.rabbitmq.reply-to.a")},
			{"rbs2-source-queue": "cards\n"}, {"NServiceBus.FailedQ": strings.Repeat("q", 5000)}, {"NServiceBus.FailedQ": int32(7)},
			springFailure("", own), springFailure("router.router.home."+own, "k"), springFailure("router.router.any", "k"),
			springFailure("amq.default", own), springFailure("amq.rabbitmq.trace", "k"), springFailure("amq.topic", strings.Repeat("k", 300)),
		},
		"unroutable": {{"NServiceBus.FailedQ": "gone"}, springFailure("gone", "k"), springFailure("inner", "k"), springFailure("amq.topic", "unbound")},
	}
	bad := 0
	for reason, all := range want {
		for i, headers := range all {
			r.PublishAMQP("amq.fanout", "", amqp.Publishing{MessageId: fmt.Sprint(reason, " ", i), Headers: headers})
			bad++
		}
	}
	r.PublishAMQP("amq.fanout", "", amqp.Publishing{Headers: springFailure("amq.topic", "pay.card")})
	r.WaitForParked(bad + 1)
	rig.Contains(t, r.Command("redrive", "--all").Stdout, fmt.Sprintf("1 delivered, %d parked", bad))
	parked := r.Parked()
	if i := slices.IndexFunc(parked, func(p rig.Parked) bool { return !strings.HasPrefix(p.MessageID, p.Reason) }); i >= 0 {
		t.Errorf("parked: %+v", parked[i])
	}
	rig.Equal(t, "messages in the router's queue", len(r.DrainQueue(own)), 0)
	rig.Equal(t, "messages at home", len(r.DrainQueue("cards")), 1)
}

func TestCasesReadHeadersAndExpressions(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Unmanaged + strings.Replace(recipe(t, expressionsRecipe), `'headers["failed-queue"]'`, `'headers["failed-queue"] ?? body.queue'`, 1))
	r.Write("routes.test.toml", []byte(`
		[cases.expression]
		route = "billing-dead"
		redrive = true
		headers = { failed-queue = "a.b", "NServiceBus.FailedQ" = "other" }
		expect = { to = ["home"], addresses = { home = "a.b" } }
		[cases.framework]
		route = "billing-dead"
		redrive = true
		headers = { x-original-exchange = "pay", x-original-routingKey = "pay.card" }
		expect = { to = ["home"], addresses = { home = "pay.card" }, exchange = "pay" }
		[cases.unknown]
		route = "billing-dead"
		headers = { failure = "no VAT" }
		expect = { parked = "dead_lettered", detail = "gives its queue): no VAT" }
		[cases.expression-fails]
		route = "billing-dead"
		redrive = true
		headers = { "NServiceBus.FailedQ" = "other" }
		body = "<xml/>"
		expect = { parked = "transform_failed", detail = "from.origin" }`))
	rig.Contains(t, r.Output("test"), "4 passed")
}
