package policies

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// retryingRoute routes the queue "in" to an exchange, where messages are unroutable until bindOut.
func retryingRoute(delay string) string {
	return fmt.Sprintf(`
[routes.main]
from = { broker = "rabbit", queue = "in" }
to.out = { broker = "rabbit", exchange = "amq.direct", key = "out" }
retry = { attempts = 2, delays = [%q] }
`, delay)
}

// patientRoute is retryingRoute with attempts to spare, so that a test whose next step outlasts the delay gets no message parked.
func patientRoute(delay string) string {
	return strings.Replace(retryingRoute(delay), "attempts = 2", "attempts = 1000", 1)
}

func newRetryRig(t *testing.T) *rig.Rig {
	t.Helper()
	r := rig.New(t)
	r.CreateQueue("in")
	r.CreateQueue("out")
	return r
}

func bindOut(r *rig.Rig) { r.Bind("out", "amq.direct", "out") }

const hourRetryQueue = "router.router.retry.3600000ms.in"

func TestRetriesOutlastAnExpiryPolicy(t *testing.T) {
	withAndWithoutManagement(t, func(t *testing.T, header string) {
		r := newRetryRig(t)
		useDocumentedPermissions(t, r)
		r.SetPolicy("expiry", `^router\.`, `{"expires": 4000, "delivery-limit": 1}`)
		r.Routes(header + retryingRoute("12s"))
		router := r.Start("main")
		sent := rig.Messages("m", 50, 64)
		r.PublishQueue("in", sent)
		r.WaitForQueue("router.router.retry.12000ms.in", len(sent))
		bindOut(r)
		r.Output("pause", "main")
		if header == rig.Brokers {
			rig.Contains(t, r.Output("check", "--live"), `retry queue "router.router.retry.12000ms.in" is deleted`)
		}
		r.WaitForQueue("in", len(sent))
		r.Output("resume", "main")
		r.WaitForQueue("out", len(sent))
		router.Stop()
		rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
		rig.Equal(t, "incidents", rig.CountLog(router.Log(), "incident"), 0)
	})
}

func TestWaitingRetriesOutlastAnExpiryPolicyAfterAChange(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(t *testing.T, r *rig.Rig, router *rig.Router, waiting func()){
		"a restart": func(_ *testing.T, r *rig.Rig, router *rig.Router, waiting func()) {
			waiting()
			router.Kill()
			r.Start("main")
		},
		"a reload that removes the delay": func(_ *testing.T, r *rig.Rig, router *rig.Router, waiting func()) {
			waiting()
			r.Routes(rig.Unmanaged + retryingRoute("2h"))
			router.Reload()
		},
		"a managed restart without the delay": func(_ *testing.T, r *rig.Rig, router *rig.Router, waiting func()) {
			waiting()
			r.Routes(rig.Brokers + retryingRoute("2h"))
			router.Kill()
			r.Start("main")
		},
		"the end of the replica that made the queue": func(_ *testing.T, r *rig.Rig, router *rig.Router, waiting func()) {
			// The second replica is told of no output, so it consumes nothing.
			r.Routes(rig.Unmanaged + strings.Replace(retryingRoute("1h"), "amq.direct", "missing", 1))
			r.Start().WaitForLog("route waiting")
			waiting()
			router.Kill()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRetryRig(t)
			r.SetPolicy("expiry", `^router\.`, `{"expires": 8000}`)
			r.Routes(rig.Unmanaged + retryingRoute("1h"))
			change(t, r, r.Start("main"), func() {
				r.PublishQueue("in", rig.Messages("m", 5, 64))
				r.WaitForQueue(hourRetryQueue, 5)
			})
			outlastExpiry(t, r)
			outlastExpiry(t, r)
			outlastExpiry(t, r)
			requireQueue(t, r, hourRetryQueue, "while a router runs")
			r.WaitForQueue(hourRetryQueue, 5)
		})
	}
}

func TestStatusCountsRabbitMQRetries(t *testing.T) {
	t.Parallel()
	r := newRetryRig(t)
	r.Routes(rig.Unmanaged + retryingRoute("1h"))
	router := r.Start("main")
	counted := r.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.Retrying != nil }) // status leaves out a count that is slow
	rig.Equal(t, "before any retry", *counted.Retrying, 0)
	r.PublishQueue("in", rig.Messages("m", 30, 64))
	r.WaitForQueue(hourRetryQueue, 30)
	r.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.Retrying != nil && *s.Retrying == 30 })
	router.Stop()
}

func TestDeletedRetryQueueIsAnIncident(t *testing.T) {
	t.Parallel()
	r := newRetryRig(t)
	r.Routes(rig.Unmanaged + retryingRoute("1h"))
	router := r.Start("main")
	r.PublishQueue("in", rig.Messages("m", 5, 64))
	r.WaitForQueue(hourRetryQueue, 5)
	_, err := r.Channel().QueueDelete(hourRetryQueue, false, false, false)
	rig.Must(t, err)
	router.WaitForLog("incident", "route=main", "kind=deleted")
	r.PublishQueue("in", rig.Messages("later", 5, 64))
	r.WaitForQueue(hourRetryQueue, 5)
	router.Stop()
	rig.Contains(t, router.Log(), hourRetryQueue)
	rig.Equal(t, "incidents", rig.CountLog(router.Log(), "incident"), 1)
}

// A policy's overflow beats a quorum queue's argument. Such a retry queue would push
// messages out early, and would not send one again that the source queue refuses.
func TestMessagesAreParkedWhereARetryQueueWouldDropThem(t *testing.T) {
	withAndWithoutManagement(t, func(t *testing.T, header string) {
		for _, overflow := range []string{"drop-head", "reject-publish-dlx"} {
			t.Run(overflow, func(t *testing.T) {
				t.Parallel()
				r := newRetryRig(t)
				useDocumentedPermissions(t, r)
				r.Bind("out", "amq.fanout", "")
				r.SetPolicy("cap", `^router\.`, fmt.Sprintf(`{"max-length": 5, "overflow": %q, "dead-letter-exchange": "amq.fanout"}`, overflow))
				r.Routes(header + retryingRoute("1h"))
				router := r.Start("main")
				r.PublishQueue("in", rig.Messages("m", 10, 64))
				parked := r.WaitForParked(5)
				if !strings.Contains(parked[0].Detail, "cannot be retried") {
					t.Fatalf("parked with %q", parked[0].Detail)
				}
				r.WaitForParked(10)
				router.Stop()
				rig.Equal(t, "messages at the policy's dead-letter exchange", len(r.DrainQueue("out")), 0)
			})
		}
	})
}

func TestRetriesFinishUnderOtherPolicies(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]string{
		"max-length":       `{"max-length": 10}`,
		"max-length-bytes": `{"max-length-bytes": 500, "overflow": "reject-publish"}`,
		"message-ttl":      `{"message-ttl": 200}`,
		"dead-lettering":   `{"dead-letter-exchange": "amq.fanout", "dead-letter-routing-key": "x", "dead-letter-strategy": "at-most-once"}`,
		"deliveries":       `{"delivery-limit": 0, "consumer-timeout": 1000}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRetryRig(t)
			r.SetPolicy("limits", `^router\.`, policy)
			r.Routes(rig.Unmanaged + retryingRoute("500ms"))
			router := r.Start("main")
			r.PublishQueue("in", rig.Messages("m", 30, 64))
			for _, p := range r.WaitForParked(30) {
				rig.Equal(t, "attempts of "+p.MessageID, p.Attempts, 2)
			}
			router.Stop()
		})
	}
}

// The retry queue cannot hand its messages to the full source queue, and the route cannot read on until the retry queue has room.
func TestFullRetryQueueAndFullSourceDoNotStopARoute(t *testing.T) {
	t.Parallel()
	r := newRetryRig(t)
	r.PublishQueue("in", rig.Messages("m", 40, 64))
	r.SetPolicy("cap", `^(in$|router\.)`, `{"max-length": 5, "overflow": "reject-publish"}`)
	r.Routes(rig.Unmanaged + retryingRoute("100ms") + "in_flight = 2")
	router := r.Start()
	router.WaitForLog("route holding", "on=retry")
	bindOut(r)
	r.WaitForEmptyQueue("in")
	router.Stop()
}

// declareReleasedRetryQueue makes a retry queue and its message as an earlier release did.
func declareReleasedRetryQueue(t *testing.T, r *rig.Rig) {
	t.Helper()
	const name = "router.router.retry.12000ms.in"
	r.DeclareQueue(name, amqp.Table{
		"x-queue-type": "quorum", "x-delivery-limit": int64(2147483647), "x-message-ttl": int64(12000), "x-dead-letter-exchange": "",
		"x-dead-letter-routing-key": "in", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
	})
	rig.Must(t, r.Channel().Publish("", name, false, false, amqp.Publishing{
		MessageId: "old", DeliveryMode: amqp.Persistent, Body: []byte("{}"), Headers: amqp.Table{
			"Router-Publish-Id": "1", "Router-Retry-Owner": "router/in", "Router-Retry-Attempts": int64(1),
			"Router-Retry-Subject": "in", "Router-Retry-Confirmed": []any{"main.first"},
		},
	}))
	r.WaitForQueue(name, 1)
}

const firstOutput = `to.first = { broker = "rabbit", queue = "first" }` + "\n"

func TestRetryQueueOfTheLastReleaseFinishes(t *testing.T) {
	t.Parallel()
	r := newRetryRig(t)
	r.CreateQueue("first")
	r.Routes(rig.Unmanaged + retryingRoute("12s") + firstOutput)
	declareReleasedRetryQueue(t, r)
	router := r.Start("main")
	r.PublishQueue("in", rig.Messages("new", 1, 64))
	r.WaitForQueue("router.router.retry.12000ms.in", 2)
	bindOut(r)
	r.WaitForQueue("out", 2)
	router.Stop()
	rig.ExactlyOnce(t, rig.Messages("new", 1, 64), r.DrainQueue("first"))
}

func TestRenamedRouteSkipsTheOutputsThatConfirmed(t *testing.T) {
	t.Parallel()
	r := newRetryRig(t)
	for _, name := range []string{"first", "second", "moved"} {
		r.CreateQueue(name)
	}
	routes := rig.Unmanaged + patientRoute("5s") + firstOutput + `to.second = { broker = "rabbit", queue = "second" }`
	r.Routes(routes)
	router := r.Start("main")
	sent := rig.Messages("m", 5, 64)
	r.PublishQueue("in", sent)
	r.WaitForQueue("router.router.retry.5000ms.in", len(sent))
	router.Stop()
	bindOut(r)
	// Another route's output of the same name, with another destination, does not have the messages.
	r.Routes(strings.NewReplacer("routes.main", "routes.renamed", `queue = "second"`, `queue = "moved"`).Replace(routes))
	router = r.Start("renamed")
	r.WaitForQueue("out", len(sent))
	router.Stop()
	rig.ExactlyOnce(t, sent, r.DrainQueue("first"))
	rig.ExactlyOnce(t, sent, r.DrainQueue("moved"))
}

// awaitRetryHold fails the test if a message is parked first.
func awaitRetryHold(t *testing.T, r *rig.Rig, router *rig.Router) {
	t.Helper()
	rig.Eventually(t, func() error {
		if parked := r.Parked(); len(parked) > 0 {
			t.Fatalf("parked: %+v", parked)
		}
		if rig.CountLog(router.Log(), "route holding", "on=retry") == 0 {
			return errors.New("the route does not hold")
		}
		return nil
	})
}

func TestRefusedLoginOnTheRetryPathHolds(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	user, err := r.Vhost.AddUser(brokers.Everything)
	rig.Must(t, err)
	setPassword := func(password string) {
		_, err := r.Vhost.Rabbit.API(http.MethodPut, "users/"+user.Name, fmt.Sprintf(`{"password":%q,"tags":""}`, password))
		rig.Must(t, err)
	}
	r.Env = append(r.Env, "AMQP_URL="+r.Vhost.URLFor(user, r.Vhost.Rabbit.Addr()))
	r.CreateQueue("in")
	r.CreateStream("OUT", "out.other")
	// With an output on NATS, the first retry is the first use of the publishing connection.
	r.Routes(rig.Unmanaged + strings.Replace(inToStream, `"out.all"`, `"out.{subject}", hold = "output"`, 1) + `retry.delays = ["1h"]`)
	router := r.Start("main")
	setPassword("another")
	r.PublishQueue("in", rig.Messages("m", 1, 64))
	awaitRetryHold(t, r, router)
	setPassword(user.Password)
	r.WaitForQueue(hourRetryQueue, 1)
	router.Stop()
}

func TestOrderedRouteWaitsOutADelayLongerThanItMayHoldADelivery(t *testing.T) {
	t.Parallel()
	const delay = 8 * time.Second
	r := rig.New(t)
	r.DeclareQueue("in", amqp.Table{"x-queue-type": "quorum", "x-consumer-timeout": 2000})
	r.Routes(rig.Brokers + retryingRoute(delay.String()) + "ordered = true")
	router := r.Start("main")
	began := time.Now()
	r.PublishQueue("in", rig.Messages("m", 1, 64))
	parked := r.WaitForParked(1)[0]
	router.Stop()
	rig.Equal(t, "attempts", parked.Attempts, 2)
	if waited := time.Since(began); waited < delay {
		t.Errorf("the second attempt came after %s", waited)
	}
}

// With an expired token the broker keeps a connection, denies what is asked on it, and refuses a new login.
// A user that has lost both its permissions and its password looks the same, and needs no OAuth plugin.
func TestExpiredTokenOnTheRetryPathHolds(t *testing.T) {
	t.Parallel()
	r := newRetryRig(t)
	user, err := r.Vhost.AddUser(brokers.Everything)
	rig.Must(t, err)
	setAccess := func(password string, permissions brokers.Permissions) {
		// The permissions come first, so that the user is never able to log in and still denied.
		rig.Must(t, r.Vhost.Permit(user, permissions))
		_, err := r.Vhost.Rabbit.API(http.MethodPut, "users/"+user.Name, fmt.Sprintf(`{"password":%q,"tags":""}`, password))
		rig.Must(t, err)
	}
	r.Write("token", []byte(user.Password))
	r.Routes(fmt.Sprintf("brokers.nats.url = '${NATS_URL}'\nbrokers.rabbit = { url = 'amqp://%s/%s', user = %q, token_file = 'token' }\n",
		r.Vhost.Rabbit.Addr(), r.Vhost.Name, user.Name) + retryingRoute("1h"))
	router := r.Start("main")
	setAccess("another", brokers.Permissions{Write: ".*", Read: ".*"})
	r.PublishQueue("in", rig.Messages("m", 1, 64))
	awaitRetryHold(t, r, router)
	setAccess(user.Password, brokers.Everything)
	r.WaitForQueue(hourRetryQueue, 1)
	router.Stop()
}
