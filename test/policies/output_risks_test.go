package policies

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func TestRisksOfRabbitOutputsAreFoundWhereverTheyCanBeSeen(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DeclareQueue("log", amqp.Table{"x-queue-type": "stream", "x-max-age": "7D"})
	r.DeclareQueue("billing", amqp.Table{"x-dead-letter-exchange": "amq.topic"})
	r.DeclareQueue("shipping", amqp.Table{"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "invoice.dead"})
	for _, queue := range []string{"in", "dead", "tenant.acme", "unrelated"} {
		r.DeclareQueue(queue, nil)
	}
	r.Bind("dead", "amq.topic", "invoice.#")
	r.SetPolicy("capped", "^(tenant|unrelated)", `{"max-length": 10}`)
	r.Routes(rig.Brokers + `
		[routes.main]
		from = { broker = "rabbit", queue = "in" }
		to.log = { broker = "rabbit", queue = "log" }
		to.billing = { broker = "rabbit", queue = "billing" }
		to.shipping = { broker = "rabbit", queue = "shipping" }
		to.tenant = { broker = "rabbit", queue = "tenant.{header.tenant}" }`)
	report := r.Command("check", "--live").Stdout
	rig.Contains(t, report, `queue "log" is a stream that discards`, `queue "tenant.acme" drops its oldest`,
		`queue "billing" dead-letters to exchange "amq.topic", where no queue`, `route the key "billing"`)
	if strings.Contains(report, "unrelated") || strings.Contains(report, `"shipping" dead-letters`) {
		t.Errorf("the report has a risk too many:\n%s", report)
	}
}
