package policies

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// inToStream routes the queue "in" to the stream OUT. Further keys of the route may follow it.
const inToStream = `
[routes.main]
from = { broker = "rabbit", queue = "in" }
to.out = { broker = "nats", subject = "out.all" }
`

// withAndWithoutManagement runs a test with each start of a routes file.
func withAndWithoutManagement(t *testing.T, test func(t *testing.T, header string)) {
	t.Parallel()
	for name, header := range map[string]string{"managed": rig.Brokers, "unmanaged": rig.Unmanaged} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, header)
		})
	}
}

// useDocumentedPermissions makes the router log in with the least permissions for the source "in".
func useDocumentedPermissions(t *testing.T, r *rig.Rig) brokers.User {
	t.Helper()
	user, err := r.Vhost.AddUser(brokers.Permissions{
		Configure: `^router\.router\.`, Write: `^(amq\.default|amq\.direct)$`, Read: `^(in$|router\.router\.)`,
	}, "management")
	rig.Must(t, err)
	r.Env = append(r.Env, "AMQP_URL="+r.Vhost.URLFor(user, r.Vhost.Rabbit.Addr()))
	return user
}

// capOutStream creates or changes the stream OUT, which refuses messages beyond room. -1 is no limit.
func capOutStream(r *rig.Rig, room int) {
	r.PutStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxMsgs: int64(room), Discard: jetstream.DiscardNew})
}

func declareAutoDelete(t *testing.T, r *rig.Rig, arguments amqp.Table) {
	t.Helper()
	_, err := r.Channel().QueueDeclare("in", true, true, false, false, arguments)
	rig.Must(t, err)
}

// listedQueues returns the names of the vhost's queues. Unlike a declare, it renews no expiry.
func listedQueues(t *testing.T, r *rig.Rig) map[string]bool {
	t.Helper()
	answer, err := r.Vhost.Rabbit.API(http.MethodGet, "queues/"+url.PathEscape(r.Vhost.Name)+"?disable_stats=true", "")
	rig.Must(t, err)
	var queues []struct{ Name string }
	rig.Must(t, json.Unmarshal(answer, &queues))
	names := map[string]bool{}
	for _, q := range queues {
		names[q.Name] = true
	}
	return names
}

// outlastExpiry returns once a new and unused quorum queue has expired after four seconds.
func outlastExpiry(t *testing.T, r *rig.Rig) {
	t.Helper()
	r.DeclareQueue("canary", amqp.Table{"x-queue-type": "quorum", "x-expires": 4000})
	rig.Eventually(t, func() error {
		if listedQueues(t, r)["canary"] {
			time.Sleep(250 * time.Millisecond) // a listing is costly
			return errors.New("the canary has not expired")
		}
		return nil
	})
}

func requireQueue(t *testing.T, r *rig.Rig, name, when string) {
	t.Helper()
	if !listedQueues(t, r)[name] {
		t.Fatalf("queue %q is gone %s", name, when)
	}
}

func TestAutoDeleteSourceOutlastsHoldsPausesAndReloads(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		header, keys string
		arguments    amqp.Table
		least        bool
	}{
		"managed":                {header: rig.Brokers},
		"unmanaged":              {header: rig.Unmanaged},
		"least permissions":      {header: rig.Unmanaged, least: true},
		"ordered":                {header: rig.Unmanaged, keys: "ordered = true\n"},
		"single active consumer": {header: rig.Unmanaged, arguments: amqp.Table{"x-single-active-consumer": true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			if c.least {
				useDocumentedPermissions(t, r)
			}
			declareAutoDelete(t, r, c.arguments)
			sent := rig.Messages("m", 200, 64)
			r.PublishQueue("in", sent[:100])
			capOutStream(r, 50)
			routes := c.header + inToStream + c.keys
			r.Routes(routes)
			router := r.Start()
			router.WaitForLog("route holding")
			requireQueue(t, r, "in", "in a hold")
			capOutStream(r, -1)
			r.WaitForStream("OUT", 100)

			r.Routes(routes + "retry.attempts = 3\n")
			router.Reload()
			requireQueue(t, r, "in", "after a reload")
			r.Output("pause", "main")
			requireQueue(t, r, "in", "in a pause")
			r.PublishQueue("in", sent[100:])
			r.Routes(routes + "retry.attempts = 4\n")
			router.Reload()
			requireQueue(t, r, "in", "after a reload in a pause")
			// A changed broker gets new connections.
			r.Routes(strings.Replace(routes, `"${AMQP_URL}"`, `"${AMQP_URL}"`+"\nallow_insecure = true", 1))
			router.Reload()
			requireQueue(t, r, "in", "after a change of its broker")
			r.WaitForQueue("in", 100) // the paused route holds none
			r.Output("check", "--live")

			r.Output("resume", "main")
			r.WaitForStream("OUT", len(sent))
			router.Stop()
			arrived := r.ReadStream("OUT")
			rig.ExactlyOnce(t, sent, arrived)
			for i, m := range arrived {
				if c.keys != "" && m.ID != sent[i].ID {
					t.Fatalf("message %d is %s", i, m.ID)
				}
			}
		})
	}
}

func TestAutoDeleteSourceOutlastsTheGivingBackOfDeliveries(t *testing.T) {
	t.Parallel()
	for _, ordered := range []bool{false, true} {
		t.Run(fmt.Sprint("ordered=", ordered), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.SetPolicy("timeout", "^in$", `{"consumer-timeout": 4000}`)
			declareAutoDelete(t, r, nil)
			sent := rig.Messages("m", 20, 64)
			r.PublishQueue("in", sent)
			capOutStream(r, 10)
			r.Routes(rig.Brokers + inToStream + fmt.Sprint("ordered = ", ordered))
			router := r.Start()
			router.WaitForLog("route holding", "on=source")
			requireQueue(t, r, "in", "after its deliveries went back")
			capOutStream(r, -1)
			r.WaitForStream("OUT", len(sent))
			router.Stop()
			rig.ExactlyOnce(t, sent, r.ReadStream("OUT"))
		})
	}
}

// The router's further connection for idle consumers is refused here.
func TestAutoDeleteSourceOutlastsAPauseAtAConnectionLimit(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	user := useDocumentedPermissions(t, r)
	_, err := r.Vhost.Rabbit.API(http.MethodPut, "user-limits/"+user.Name+"/max-connections", `{"value": 2}`)
	rig.Must(t, err)
	declareAutoDelete(t, r, nil)
	capOutStream(r, -1)
	sent := rig.Messages("m", 100, 64)
	r.PublishQueue("in", sent[:50])
	r.Routes(rig.Unmanaged + inToStream)
	router := r.Start("main")
	r.WaitForStream("OUT", 1)
	r.Output("pause", "main")
	requireQueue(t, r, "in", "in a pause")
	r.PublishQueue("in", sent[50:])
	r.Output("resume", "main")
	r.WaitForStream("OUT", len(sent))
	router.Stop()
	rig.ExactlyOnce(t, sent, r.ReadStream("OUT"))
}

func TestExpiringSourceOutlastsAPause(t *testing.T) {
	withAndWithoutManagement(t, func(t *testing.T, header string) {
		for _, kind := range []string{"classic", "quorum"} {
			t.Run(kind, func(t *testing.T) {
				t.Parallel()
				r := rig.New(t)
				useDocumentedPermissions(t, r)
				capOutStream(r, -1)
				r.DeclareQueue("in", amqp.Table{"x-queue-type": kind})
				r.Routes(header + inToStream)
				router := r.Start("main")
				r.SetPolicy("expiry", "^in$", `{"expires": 4000, "delivery-limit": 2}`)
				r.Output("pause", "main")
				sent := rig.Messages("m", 20, 64)
				r.PublishQueue("in", sent)
				outlastExpiry(t, r)
				requireQueue(t, r, "in", "in a pause")
				d, ok, err := r.Channel().Get("in", true)
				rig.Must(t, err)
				if !ok || d.Redelivered || d.MessageId != sent[0].ID {
					t.Errorf("the head of the queue is %q, redelivered: %t", d.MessageId, d.Redelivered)
				}
				r.Output("resume", "main")
				r.WaitForStream("OUT", len(sent)-1)
				router.Stop()
				rig.ExactlyOnce(t, sent[1:], r.ReadStream("OUT"))
			})
		}
	})
}

func TestLockOfAnOrderedRouteOutlastsAnExpiryPolicy(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.SetPolicy("expiry", `^router\.`, `{"expires": 4000}`)
	capOutStream(r, -1)
	r.CreateQueue("in")
	r.Routes(rig.Unmanaged + inToStream + "ordered = true")
	router := r.Start("main")
	outlastExpiry(t, r)
	requireQueue(t, r, "router.router.lock.in", "while its route runs")
	router.Stop()
}

func TestCreatedSourceMayHaveADeliveryLimit(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.SetPolicy("limit", ".*", `{"delivery-limit": 20}`)
	r.DeclareQueue("in", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(1<<31 - 1)})
	capOutStream(r, 1)
	r.PublishNATS("out.all", rig.Messages("filler", 1, 64))
	r.PublishQueue("in", rig.Messages("m", 1, 64))
	// Earlier crashes have used up all but two deliveries.
	for range 19 {
		r.WaitForQueue("in", 1)
		ch := r.Channel()
		_, ok, err := ch.Get("in", false)
		rig.Must(t, err)
		rig.Equal(t, "got the message", ok, true)
		rig.Must(t, ch.Close())
	}
	r.Routes(rig.Unmanaged + strings.Replace(inToStream, `queue = "in"`, `queue = "in", create = true`, 1) + `drain_timeout = "5s"`)
	for range 3 {
		router := r.Start()
		rig.Eventually(t, func() error {
			if rig.CountLog(router.Log(), "route holding")+len(r.Parked()) == 0 {
				return errors.New("the message is neither held nor parked")
			}
			return nil
		})
		router.Stop()
		if len(r.Parked()) > 0 {
			return
		}
	}
	r.WaitForQueue("in", 1)
}

func TestStreamQueueIsRefusedAsASource(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	useDocumentedPermissions(t, r)
	capOutStream(r, -1)
	r.DeclareQueue("in", amqp.Table{"x-queue-type": "stream"})
	r.Routes(rig.Unmanaged + inToStream)
	result := r.Command("check", "--live")
	if result.Status == 0 {
		t.Fatal(result)
	}
	rig.Contains(t, result.String(), "routes.main.from.queue", "is a stream")
	router := r.Start()
	rig.Equal(t, "exit status", router.Wait(), 2)
	rig.Contains(t, router.Log(), "routes.main.from.queue", "is a stream")
}

func TestLiveCheckCostsASourceNothing(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"auto-delete", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			capOutStream(r, -1)
			if kind == "quorum" {
				r.CreateQueue("in")
			} else {
				declareAutoDelete(t, r, nil)
			}
			r.PublishQueue("in", rig.Messages("m", 1, 64))
			r.Routes(rig.Unmanaged + inToStream)
			r.Output("check", "--live")
			d, ok, err := r.Channel().Get("in", true)
			rig.Must(t, err)
			rig.Equal(t, "present and redelivered", []bool{ok, d.Redelivered}, []bool{true, false})
		})
	}
}

func TestRejectPublishDLXOnAQuorumQueueIsDropHead(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.SetPolicy("cap", ".*", `{"max-length": 100, "overflow": "reject-publish-dlx"}`)
	r.DeclareQueue("quorum", amqp.Table{
		"x-queue-type": "quorum", "x-overflow": "reject-publish", "x-dead-letter-exchange": "amq.fanout", "x-dead-letter-strategy": "at-least-once",
	})
	r.DeclareQueue("classic", amqp.Table{"x-queue-type": "classic"})
	r.Bind("classic", "amq.fanout", "")
	check := func(from, to string) rig.Result {
		r.Routes(rig.Brokers + fmt.Sprintf("[routes.main]\nfrom = { broker = 'rabbit', %s }\nto.out = { broker = 'rabbit', %s }", from, to))
		return r.Command("check", "--live")
	}
	rig.Contains(t, check("queue = 'classic'", "queue = 'quorum', require = 'stored'").String(), "is only accepted")
	rig.Contains(t, check("queue = 'quorum', native_dead_letter = true", "queue = 'classic'").String(), "may lose what it dead-letters")
	// On a quorum queue the policy beats the argument, so it is the policy that must change.
	result := check("queue = 'quorum'", "queue = 'classic', require = 'stored'")
	rig.Equal(t, "exit status", result.Status, 0)
	rig.Contains(t, result.String(), `queue "quorum" drops its oldest messages`, `"overflow":"reject-publish"}`)
	if strings.Contains(result.String(), "delete_queue") {
		t.Error(result)
	}
}

func TestDeletedSourceIsAnIncident(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	capOutStream(r, -1)
	r.Routes(rig.Unmanaged + strings.Replace(inToStream, `queue = "in"`, `queue = "in", create = true`, 1))
	router := r.Start("main")
	_, err := r.Channel().QueueDelete("in", false, false, false)
	rig.Must(t, err)
	router.WaitForLog("incident", "route=main", "kind=deleted")
	r.WaitForQueue("in", 0)
	r.PublishQueue("in", rig.Messages("m", 1, 64))
	r.WaitForStream("OUT", 1)
	router.Stop()
	rig.Equal(t, "incidents", rig.CountLog(router.Log(), "incident"), 1)
}
