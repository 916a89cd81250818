package recipes

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/docs"
	"wasmrouter/test/rig"
)

const requestsPage = "docs/requests.md"

func TestRequestRecipes(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*recipe){"price": testPriceRequests, "stock": testStockRequests}
	for _, block := range docs.ReadPage(t, root, requestsPage).Blocks {
		if block.Language != "toml" {
			continue
		}
		for name := range parse(t, block.Text).child("requests") {
			test := tests[name]
			if test == nil {
				t.Fatalf("%s: no test runs requests.%s", block.At, name)
			}
			delete(tests, name)
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(newRecipe(t, block.Text))
			})
		}
	}
	rig.Equal(t, "tests with no recipe", len(tests), 0)
}

func (r *recipe) nextDelivery(deliveries <-chan amqp.Delivery) (d amqp.Delivery) {
	r.t.Helper()
	select {
	case d = <-deliveries:
	case <-time.After(rig.Patience):
		r.t.Fatal("nothing was delivered")
	}
	return d
}

func testPriceRequests(r *recipe) {
	r.DeclareQueue("rpc.price", nil)
	ch, conn := r.Channel(), r.JetStream().Conn()
	requests, err := ch.Consume("rpc.price", "", true, false, false, false, nil)
	rig.Must(r.t, err)
	r.Start("price")

	command := pageCalls(r.t, requestsPage, "nats")[0]
	subject, body := command[1], command[2]
	answers, err := conn.SubscribeSync(nats.NewInbox())
	rig.Must(r.t, err)
	rig.Must(r.t, conn.PublishRequest(subject, answers.Subject, []byte(body)))
	request := r.nextDelivery(requests)
	rig.Equal(r.t, "the request", string(request.Body), body)
	rig.Must(r.t, ch.Publish("", request.ReplyTo, false, false, amqp.Publishing{CorrelationId: request.CorrelationId, Body: []byte("4")}))
	answer, err := answers.NextMsg(rig.Patience)
	rig.Must(r.t, err)
	rig.Equal(r.t, "the answer", string(answer.Data), "4")
}

func testStockRequests(r *recipe) {
	const directReplyTo = "amq.rabbitmq.reply-to"
	ch, conn := r.Channel(), r.JetStream().Conn()
	_, err := micro.AddService(conn, micro.Config{Name: "stock", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
		Subject: "stock.eu",
		Handler: micro.HandlerFunc(func(request micro.Request) {
			_ = request.Respond([]byte(`{"asked":` + string(request.Data()) + `,"supplier":"acme"}`))
		}),
	}})
	rig.Must(r.t, errors.Join(err, conn.Flush()))
	answers, err := ch.Consume(directReplyTo, "", true, false, false, false, nil)
	rig.Must(r.t, err)
	r.Start("stock")

	call := func(body string) amqp.Delivery {
		rig.Must(r.t, ch.Publish("", "rpc.stock", false, false, amqp.Publishing{ReplyTo: directReplyTo, CorrelationId: "7", Body: []byte(body)}))
		return r.nextDelivery(answers)
	}
	answer := call(`{"region":"eu","card":"4111"}`)
	rig.Equal(r.t, "the answer and its id", []string{string(answer.Body), answer.CorrelationId}, []string{`{"asked":{"region":"eu"}}`, "7"})
	rig.Equal[any](r.t, "the code for a region with no server", call(`{"region":"us"}`).Headers[micro.ErrorCodeHeader], "503")
}
