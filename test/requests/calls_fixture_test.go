package requests

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// brokerName is one of the brokers in rig.Brokers.
type brokerName string

const (
	natsBroker   brokerName = "nats"
	rabbitBroker brokerName = "rabbit"
)

// endpoint returns the keys for the subject or the queue of that name.
func (b brokerName) endpoint(name string) string {
	if b == natsBroker {
		return fmt.Sprintf(`broker = "nats", subject = %q`, name)
	}
	return fmt.Sprintf(`broker = "rabbit", queue = %q`, name)
}

// pairing says where the callers and the servers are.
type pairing struct{ callers, servers brokerName }

func (p pairing) String() string { return fmt.Sprintf("%s-to-%s", p.callers, p.servers) }

var (
	natsToNATS     = pairing{natsBroker, natsBroker}
	natsToRabbit   = pairing{natsBroker, rabbitBroker}
	rabbitToNATS   = pairing{rabbitBroker, natsBroker}
	rabbitToRabbit = pairing{rabbitBroker, rabbitBroker}
	allPairings    = []pairing{natsToNATS, natsToRabbit, rabbitToNATS, rabbitToRabbit}
	acrossBrokers  = []pairing{natsToRabbit, rabbitToNATS}
)

// payload is a request or an answer as an application sees it, on either broker.
type payload struct {
	body, correlationID string
	headers             map[string]string
}

const correlationHeader = "Router-Correlation-Id"

func (p payload) toNATS(subject string) *nats.Msg {
	msg := nats.NewMsg(subject)
	msg.Data = []byte(p.body)
	for name, value := range p.headers {
		msg.Header.Set(name, value)
	}
	if p.correlationID != "" {
		msg.Header.Set(correlationHeader, p.correlationID)
	}
	return msg
}

func (p payload) toAMQP() amqp.Publishing {
	m := amqp.Publishing{Body: []byte(p.body), CorrelationId: p.correlationID, Headers: amqp.Table{}}
	for name, value := range p.headers {
		m.Headers[name] = value
	}
	return m
}

func payloadOfNATS(msg *nats.Msg) payload {
	p := payload{body: string(msg.Data), correlationID: msg.Header.Get(correlationHeader), headers: map[string]string{}}
	for name := range msg.Header {
		p.headers[name] = msg.Header.Get(name)
	}
	return p
}

func payloadOfAMQP(d amqp.Delivery) payload {
	p := payload{body: string(d.Body), correlationID: d.CorrelationId, headers: map[string]string{}}
	for name, value := range d.Headers {
		p.headers[name] = fmt.Sprint(value)
	}
	return p
}

// callFixture has the requests "rpc", from the subject or queue "calls" to the subject or queue "servers".
// The queue "calls" dead-letters to "rejected".
type callFixture struct {
	*rig.Rig
	pairing
	t    *testing.T
	http rig.Endpoint
}

func newCallFixture(t *testing.T, p pairing, natsConfig string) *callFixture {
	t.Helper()
	f := &callFixture{Rig: rig.On(t, brokers.PrivateNATS(t, natsConfig), brokers.NewVhost(t)), pairing: p, t: t}
	if p.callers == rabbitBroker {
		f.DeclareQueue("rejected", nil)
		f.DeclareQueue("calls", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "rejected"})
	}
	if p.servers == rabbitBroker {
		f.DeclareQueue("servers", nil)
	}
	return f
}

// forPairings runs a test for each pairing, side by side.
func forPairings(t *testing.T, pairings []pairing, natsConfig string, test func(*testing.T, *callFixture)) {
	t.Parallel()
	for _, p := range pairings {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			test(t, newCallFixture(t, p, natsConfig))
		})
	}
}

// write writes the routes file, with more lines for the table of the requests.
func (f *callFixture) write(more ...string) {
	f.Routes(rig.Unmanaged + rig.HTTP + fmt.Sprintf("[requests.rpc]\nfrom = { %s }\nto.server = { %s }\n%s\n",
		f.callers.endpoint("calls"), f.servers.endpoint("servers"), strings.Join(more, "\n")))
}

// start writes the routes file and starts a router, whose metrics waitForOutcome then reads.
func (f *callFixture) start(more ...string) *rig.Router {
	f.write(more...)
	f.http = f.Listen()
	return f.Start("rpc")
}

func (f *callFixture) waitForOutcome(outcome string, n int) {
	f.t.Helper()
	f.http.WaitForMetrics(f.t, `router_requests_total{outcome="`+outcome+`",route="rpc"} `+strconv.Itoa(n))
}

func (f *callFixture) connectNATS(options ...nats.Option) *nats.Conn {
	f.t.Helper()
	conn, err := nats.Connect(f.NATS.URL(), options...)
	rig.Must(f.t, err)
	f.t.Cleanup(conn.Close)
	return conn
}

// asked is a request at a server, which may answer it at any time and more than once.
type asked struct {
	payload
	answer func(payload)
}

func echoBody(a asked) { a.answer(payload{body: a.body}) }

// serve starts a server. An answer that it cannot send shows as a failed call.
func (f *callFixture) serve(handle func(asked)) {
	f.t.Helper()
	if f.servers == natsBroker {
		conn := f.connectNATS()
		_, err := conn.Subscribe("servers", func(msg *nats.Msg) {
			handle(asked{payloadOfNATS(msg), func(p payload) { _ = msg.RespondMsg(p.toNATS("")) }})
		})
		rig.Must(f.t, errors.Join(err, conn.Flush()))
		return
	}
	ch := f.Channel()
	deliveries, err := ch.Consume("servers", "", true, false, false, false, nil)
	rig.Must(f.t, err)
	go func() {
		for d := range deliveries {
			handle(asked{payloadOfAMQP(d), func(p payload) {
				p.correlationID = d.CorrelationId
				_ = ch.Publish("", d.ReplyTo, false, false, p.toAMQP())
			}})
		}
	}()
}

// serveByHand starts a server that leaves its requests to the test.
func (f *callFixture) serveByHand() <-chan asked {
	requests := make(chan asked, 1000)
	f.serve(func(a asked) { requests <- a })
	return requests
}

func nextOf[T any](t *testing.T, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(rig.Patience):
		t.Fatal("nothing came")
	}
	return value
}

// heard is what came to a caller's reply address.
type heard struct {
	payload
	// noResponders means that it is the status of NATS, and no answer.
	noResponders bool
}

// testCaller sends requests with one reply address, and hears all that comes to it.
type testCaller struct {
	t       *testing.T
	send    func(payload) error
	answers chan heard
}

func (f *callFixture) newCaller() *testCaller {
	f.t.Helper()
	c := &testCaller{t: f.t, answers: make(chan heard, 10_000)}
	if f.callers == natsBroker {
		conn, inbox := f.connectNATS(), nats.NewInbox()
		_, err := conn.Subscribe(inbox, func(msg *nats.Msg) {
			c.answers <- heard{payloadOfNATS(msg), len(msg.Data) == 0 && msg.Header.Get("Status") == "503"}
		})
		rig.Must(f.t, err)
		c.send = func(p payload) error {
			msg := p.toNATS("calls")
			msg.Reply = inbox
			return conn.PublishMsg(msg)
		}
		return c
	}
	const directReplyTo = "amq.rabbitmq.reply-to"
	ch := f.Channel()
	deliveries, err := ch.Consume(directReplyTo, "", true, false, false, false, nil)
	rig.Must(f.t, err)
	go func() {
		for d := range deliveries {
			c.answers <- heard{payload: payloadOfAMQP(d)}
		}
	}()
	c.send = func(p payload) error {
		m := p.toAMQP()
		m.ReplyTo = directReplyTo
		return ch.Publish("", "calls", false, false, m)
	}
	return c
}

func (c *testCaller) ask(body string) {
	c.t.Helper()
	rig.Must(c.t, c.send(payload{body: body}))
}

func (c *testCaller) call(request payload) heard {
	c.t.Helper()
	rig.Must(c.t, c.send(request))
	return nextOf(c.t, c.answers)
}

// expect requires that the next thing that the caller hears is this answer.
func (c *testCaller) expect(body string) {
	c.t.Helper()
	if got := nextOf(c.t, c.answers); got.noResponders || got.body != body {
		c.t.Fatalf("the caller heard %+v, want the answer %q", got, body)
	}
}

// expectFailure requires what a caller sees of a failure by default. On RabbitMQ that is nothing, but its request is rejected.
func (f *callFixture) expectFailure(c *testCaller) {
	f.t.Helper()
	if f.callers == rabbitBroker {
		f.WaitForQueue("rejected", 1)
		rig.Equal(f.t, "rejected requests", len(f.DrainQueue("rejected")), 1)
		rig.Equal(f.t, "answers", len(c.answers), 0)
	} else if got := nextOf(f.t, c.answers); !got.noResponders {
		f.t.Fatalf("the caller heard %+v, want the no-responders status", got)
	}
}
