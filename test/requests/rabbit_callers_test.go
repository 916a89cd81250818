package requests

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

const rabbitDirectReplyTo = "amq.rabbitmq.reply-to"

func rabbitConsume(t *testing.T, ch *amqp.Channel, queue string) <-chan amqp.Delivery {
	t.Helper()
	deliveries, err := ch.Consume(queue, "", true, false, false, false, nil)
	rig.Must(t, err)
	return deliveries
}

func rabbitWaitForReady(t *testing.T, r *rig.Rig, queue string, least, most int) {
	t.Helper()
	rig.Eventually(t, func() error {
		if n := r.Queue(queue).Messages; n < least || n > most {
			return fmt.Errorf("queue %s has %d messages ready, want %d to %d", queue, n, least, most)
		}
		return nil
	})
}

func TestRabbitCallersUseAnyReplyQueue(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, rabbitToRabbit, "")
	router := f.start(`timeout = "1m"`)
	f.serve(echoBody)
	ch := f.Channel()
	exclusive, err := ch.QueueDeclare("", false, true, true, false, nil)
	rig.Must(t, err)
	f.CreateQueue("shared")
	for _, replyTo := range []string{rabbitDirectReplyTo, exclusive.Name, "shared"} {
		answers := rabbitConsume(t, ch, replyTo)
		for _, id := range []string{"", "7:7", strings.Repeat("é", 127)} {
			rig.Must(t, ch.Publish("", "calls", false, false, amqp.Publishing{ReplyTo: replyTo, CorrelationId: id, Body: []byte(replyTo + id)}))
			d := nextOf(t, answers)
			rig.Equal(t, "the answer", []string{string(d.Body), d.CorrelationId, d.ReplyTo}, []string{replyTo + id, id, ""})
		}
	}
	router.Stop()
	rig.Equal(t, "requests that were not acked", f.Queue("calls").Messages+f.Queue("rejected").Messages, 0)
}

func TestRabbitReplyAddressIsData(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, rabbitToNATS, "")
	f.DeclareQueue("router.router.own", nil)
	more := []string{`timeout = "1m"`, `on_error = "reply"`, "[store]", `broker = "nats"`}
	router := f.start(more...)
	// The requests are not restarted by this reload, and must still learn of the route's queue.
	f.write(append(more, rig.Route("main", rig.FromQueue, rig.ToQueue))...)
	router.Reload()
	router.WaitForLog("route flowing", "route=main")
	requests, caller := f.serveByHand(), f.newCaller()
	caller.ask("pending")
	pending := nextOf(t, requests)

	const erlangProcess = ".g1h3AXgAAAAAAAAAAAAAAAA="
	refused := []string{
		"router.router.own", "rou\nter.router.own", "calls", "in", "",
		rabbitDirectReplyTo + ".not.base64", rabbitDirectReplyTo + ".YWJj.YWJj", rabbitDirectReplyTo + erlangProcess + ".\xff",
	}
	for _, replyTo := range refused {
		f.PublishAMQP("", "calls", amqp.Publishing{ReplyTo: replyTo})
	}
	f.WaitForQueue("rejected", len(refused))
	f.waitForOutcome("bad_reply_address", len(refused)-1)
	f.waitForOutcome("no_reply_to", 1)
	f.PublishAMQP("", "calls", amqp.Publishing{ReplyTo: "a caller that has gone"})
	echoBody(nextOf(t, requests))
	echoBody(pending)
	caller.expect("pending")
	router.Stop()
	rig.Equal(t, "further requests at the server", len(requests), 0)
	for _, queue := range []string{"router.router.own", "calls", "in", "out"} {
		rig.Equal(t, "messages in "+queue, f.Queue(queue).Messages, 0)
	}
}

func TestRabbitRequestsPastInFlightStayQueued(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, rabbitToNATS, "")
	router := f.start(`timeout = "1m"`, "in_flight = 3")
	requests, caller := f.serveByHand(), f.newCaller()
	for i := range 10 {
		caller.ask(strconv.Itoa(i))
	}
	pending := []asked{nextOf(t, requests), nextOf(t, requests), nextOf(t, requests)}
	rabbitWaitForReady(t, f.Rig, "calls", 7, 7)
	router.Signal(os.Interrupt)
	rig.Eventually(t, func() error {
		if n := f.Queue("calls").Consumers; n > 0 {
			return fmt.Errorf("the queue has %d consumers", n)
		}
		return nil
	})
	for i, request := range pending {
		echoBody(request)
		caller.expect(strconv.Itoa(i))
	}
	rig.Equal(t, "exit status", router.Wait(), 0)
	rig.Equal(t, "requests left and rejected", []int{f.Queue("calls").Messages, f.Queue("rejected").Messages}, []int{7, 0})
}

func TestRabbitLargeRequestsStayQueued(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, rabbitToNATS, "")
	requests, caller := f.serveByHand(), f.newCaller()
	const count = 60
	for range count {
		caller.ask(strings.Repeat("x", 1_000_000))
	}
	f.WaitForQueue("calls", count)
	f.start(`timeout = "1m"`)
	const window = 16 // of these requests, in 16 MiB
	var pending []asked
	for range window {
		pending = append(pending, nextOf(t, requests))
	}
	for answered := range count {
		// The consumer that a new prefetch replaces may have taken another window.
		if ready := f.Queue("calls").Messages; ready < count-answered-2*window-1 {
			t.Fatalf("after %d answers, only %d of %d requests are still queued", answered, ready, count)
		}
		pending[answered].answer(payload{body: "done"})
		if len(pending) < count {
			pending = append(pending, nextOf(t, requests))
		}
	}
	f.waitForOutcome("answered", count)
}

func TestRabbitRequestQueueOutlastsAPause(t *testing.T) {
	t.Parallel()
	for name, queue := range map[string]struct {
		autoDelete bool
		arguments  amqp.Table
	}{
		"auto-delete": {autoDelete: true},
		"expiring":    {arguments: amqp.Table{"x-expires": 3000}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newCallFixture(t, natsToNATS, "")
			f.callers = rabbitBroker
			f.write(`timeout = "1m"`, "[store]", `broker = "nats"`)
			f.Listen()
			router := f.Start()
			router.WaitForLog("route waiting", "route=rpc") // the queue is declared only now, so that it cannot expire first
			_, err := f.Channel().QueueDeclare("calls", true, queue.autoDelete, false, false, queue.arguments)
			rig.Must(t, err)
			router.WaitForLog("route flowing", "route=rpc")
			f.serve(echoBody)
			caller := f.newCaller()
			f.Output("pause", "rpc")
			router.WaitForLog("route paused", "route=rpc")
			caller.ask("during the pause")
			time.Sleep(4 * time.Second) // longer than the expiry; a look at the queue would renew it
			f.Output("resume", "rpc")
			caller.expect("during the pause")
		})
	}
}

func TestLeastRabbitPermissionsForRequests(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/reference/permissions.md")
	rig.Must(t, err)
	found := regexp.MustCompile(`set_permissions -p rpc router '(.*)' '(.*)' '(.*)'`).FindStringSubmatch(string(page))
	if found == nil {
		t.Fatal("the page has no permissions for requests")
	}
	least := brokers.Permissions{Configure: found[1], Write: found[2], Read: found[3]}
	f := newCallFixture(t, rabbitToRabbit, "")
	user, err := f.Vhost.AddUser(least)
	rig.Must(t, err)
	f.Env = append(f.Env, "AMQP_URL="+f.Vhost.URLFor(user, f.Vhost.Rabbit.Addr()))
	router := f.start(`timeout = "1m"`)
	f.serve(echoBody)
	rig.Equal(t, "the answer", f.newCaller().call(payload{body: "allowed"}).body, "allowed")
	router.Stop()
	f.Output("check", "--live")

	for want, less := range map[string]brokers.Permissions{
		`publish to exchange "amq.default"`: {Configure: "^$", Write: "^$", Read: least.Read},
		`read queue "calls"`:                {Configure: "^$", Write: least.Write, Read: "^$"},
	} {
		rig.Must(t, f.Vhost.Permit(user, less))
		result := f.Command("check", "--live")
		rig.Equal(t, "check fails", result.Status != 0, true)
		rig.Contains(t, result.String(), want)
	}
}
