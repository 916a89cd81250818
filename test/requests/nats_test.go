package requests

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"

	"wasmrouter/test/rig"
)

// rawCall sends a request with that header block as a client of another language would, and returns the first line of what comes back.
func (f *callFixture) rawCall(header string) string {
	conn, err := net.Dial("tcp", f.NATS.Addr())
	rig.Must(f.t, err)
	defer conn.Close()
	rig.Must(f.t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	_, err = fmt.Fprintf(conn, "CONNECT {\"headers\":true,\"verbose\":false}\r\nSUB _INBOX.raw 1\r\nHPUB calls _INBOX.raw %d %[1]d\r\n%s\r\n", len(header), header)
	rig.Must(f.t, err)
	lines := bufio.NewScanner(conn)
	for lines.Scan() {
		if strings.Contains(lines.Text(), "MSG _INBOX.raw") && lines.Scan() {
			return lines.Text()
		}
	}
	f.t.Fatalf("nothing came back: %v", lines.Err())
	return ""
}

func TestFailedNATSCallerGetsTheRealStatus(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, natsToNATS, "")
	f.start()
	rig.Equal(t, "the first line", f.rawCall("NATS/1.0\r\nA: b\r\n\r\n"), "NATS/1.0 503")
	if _, err := f.connectNATS().Request("calls", nil, rig.Patience); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("the call ended with %v", err)
	}
	f.waitForOutcome("no_responder", 2)

	f.serve(echoBody)
	rig.Equal(t, "the first line after unreadable headers", f.rawCall("NATS/1.0\r\nno colon\r\n\r\n"), "NATS/1.0 503")
	f.waitForOutcome("failed", 1)
}

func TestSubjectOfAStreamIsRefused(t *testing.T) {
	t.Parallel()
	for subject, key := range map[string]string{"calls": "requests.rpc.from.subject", "servers": "requests.rpc.to.server.subject"} {
		t.Run(subject, func(t *testing.T) {
			t.Parallel()
			f := newCallFixture(t, natsToNATS, "")
			f.CreateStream("TAKEN", subject)
			f.write()
			f.Listen()
			for _, command := range [][]string{{"check", "--live"}, {"run"}} {
				result := f.Command(command...)
				rig.Contains(t, result.Stdout+result.Stderr, key, `stream "TAKEN" captures`)
				if result.Status == 0 {
					t.Errorf("%q passed", command)
				}
			}

			// A stream that sends no acks only records the requests.
			f.PutStream(jetstream.StreamConfig{Name: "TAKEN", Subjects: []string{subject}, NoAck: true})
			f.serve(echoBody)
			f.start()
			rig.Equal(t, "the answer", f.newCaller().call(payload{body: "a"}).body, "a")
		})
	}
}

func TestAckOfALaterStreamIsNoAnswer(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, rabbitToNATS, "")
	requests, c := f.serveByHand(), f.newCaller()
	router := f.start(`timeout = "1m"`)
	f.PutStream(jetstream.StreamConfig{Name: "LATER", Subjects: []string{"servers"}, MaxMsgSize: 1000})
	// The stream stores the first and refuses the second. The third only looks somewhat like an ack.
	for _, body := range []string{"stored", strings.Repeat("x", 2000), `{"stream":"a","seq":1,"viewers":3}`} {
		c.ask(body)
		request := nextOf(t, requests)
		router.WaitForLog("stream captures requests", "stream=LATER")
		f.WaitForStream("LATER", 1)
		echoBody(request)
		c.expect(body)
	}
}

func TestLaterStreamOverTheCallersIsReported(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, natsToNATS, "")
	f.serve(echoBody)
	router := f.start()
	f.CreateStream("LATER", "calls")
	rig.Eventually(t, func() error {
		if !strings.Contains(router.Log(), `stream \"LATER\" captures`) {
			return errors.New("the log does not name the stream")
		}
		return nil
	})
	rig.Must(t, f.JetStream().DeleteStream(t.Context(), "LATER"))
	f.newCaller().callUntilAnswered()
}

func TestReplySubjectIsData(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, natsToNATS, "")
	f.CreateStream("ORDERS", "orders.>")
	requests := f.serveByHand()
	f.start(`on_error = "reply"`, `
		[requests.other]
		from = { broker = "nats", subject = "other.>" }
		to.server = { broker = "nats", subject = "servers" }
		[brokers.imported]
		url = "${NATS_URL}"
		api_prefix = "JS.hub"`)
	conn := f.connectNATS()
	published, err := conn.SubscribeSync(">")
	rig.Must(t, err)

	refused := []string{
		"$KV.router.paused", "$ROUTER.router.parked.rpc", "$SYS.REQ.USER.INFO", "JS.hub.STREAM.PURGE.ORDERS",
		"calls", "other.a", "a.*", "a..b", strings.Repeat("a", 2000),
	}
	for _, reply := range refused {
		rig.Must(t, conn.PublishRequest("calls", reply, []byte("refused")))
	}
	rig.Must(t, conn.Publish("calls", []byte("refused")))
	f.waitForOutcome("bad_reply_address", len(refused))
	f.waitForOutcome("no_reply_to", 1)

	// Any other subject may be a caller's inbox, so it gets the answer. Its stream does not store that.
	rig.Must(t, conn.PublishRequest("calls", "orders.new", []byte("allowed")))
	request := nextOf(t, requests)
	rig.Equal(t, "the first request at the server", request.body, "allowed")
	request.answer(payload{body: "answer", headers: map[string]string{jetstream.ExpectedStreamHeader: "ORDERS"}})
	for subject := ""; subject != "orders.new"; {
		msg, err := published.NextMsg(rig.Patience)
		rig.Must(t, err)
		if msg.Header.Get(micro.ErrorHeader) != "" {
			t.Errorf("the router published to %.40q", msg.Subject)
		}
		subject = msg.Subject
	}
	ack, err := f.JetStream().Publish(t.Context(), "orders.new", nil)
	rig.Must(t, err)
	rig.Equal(t, "the sequence of the test's own message", ack.Sequence, 1)
}

func TestBurstPastInFlightIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	const inFlight, burst = 10, 5000
	f := newCallFixture(t, natsToNATS, "")
	requests, c := f.serveByHand(), f.newCaller()
	f.start("in_flight = "+strconv.Itoa(inFlight), `timeout = "10m"`)
	for range burst {
		c.ask("a")
	}
	for range burst - inFlight {
		f.expectFailure(c)
	}
	for range inFlight {
		echoBody(nextOf(t, requests))
		c.expect("a")
	}
	f.waitForOutcome("overloaded", burst-inFlight)
}

// routerMay is the configuration of a server on which the router has these permissions, and the test has all.
func routerMay(permissions string) string {
	return `no_auth_user: test
		authorization { users: [{ user: test, password: test }, { user: router, password: secret, permissions: { ` + permissions + ` } }] }`
}

func newLimitedFixture(t *testing.T, permissions string) *callFixture {
	f := newCallFixture(t, natsToNATS, routerMay(permissions))
	f.Env = append(f.Env, "NATS_URL=nats://router:secret@"+f.NATS.Addr())
	return f
}

const leastForRequests = `subscribe: ["calls router.*", "_INBOX.>"], publish: ["servers"], allow_responses: true`

func TestLeastNATSPermissionsForRequests(t *testing.T) {
	t.Parallel()
	f := newLimitedFixture(t, leastForRequests)
	c := f.newCaller()
	router := f.start()
	rig.Contains(t, f.Output("check", "--live"), "cannot tell whether a stream captures")
	c.ask("nobody serves this")
	f.expectFailure(c)
	f.serve(echoBody)
	c.callUntilAnswered()

	rig.Must(t, f.NATS.Configure(routerMay(strings.Replace(leastForRequests, "calls", "else", 1))))
	rig.Must(t, f.NATS.Process().Signal(syscall.SIGHUP))
	rig.Eventually(t, func() error {
		if !strings.Contains(router.Log(), `denies this user a subscription to \"calls\"`) {
			return errors.New("the log does not name the denial")
		}
		return nil
	})
	result := f.Command("check", "--live")
	rig.Contains(t, result.Stdout+result.Stderr, `denies this user a subscription to "calls"`)
}

func TestDeniedRequestFailsAtOnce(t *testing.T) {
	t.Parallel()
	f := newLimitedFixture(t, strings.Replace(leastForRequests, "servers", "else", 1))
	f.serve(echoBody)
	router := f.start(`timeout = "10m"`)
	c := f.newCaller()
	c.ask("a")
	f.expectFailure(c)
	f.waitForOutcome("unavailable", 1)
	router.Stop()
	rig.Contains(t, router.Log(), "NATS denies this user the subject")
	result := f.Command("check", "--live")
	rig.Contains(t, result.Stdout+result.Stderr, `denies this user the subject "servers"`)
}

func TestDeniedAnswerIsLogged(t *testing.T) {
	t.Parallel()
	f := newLimitedFixture(t, strings.Replace(leastForRequests, "true", "false", 1))
	f.serve(echoBody)
	router := f.start()
	f.newCaller().ask("a")
	router.WaitForLog("answer denied", "route=rpc")
}

func TestCallersWithOtherReplySubjects(t *testing.T) {
	t.Parallel()
	f := newCallFixture(t, natsToNATS, `no_auth_user: own
		accounts {
			OWN { users: [{ user: own, password: own }], exports: [{ service: calls }] }
			OTHER { users: [{ user: other, password: other }], imports: [{ service: { account: OWN, subject: calls } }] }
		}`)
	f.serve(func(a asked) {
		if a.body != "unanswered" {
			echoBody(a)
		}
	})
	f.start(`timeout = "2s"`)
	for name, option := range map[string]nats.Option{"another account": nats.UserInfo("other", "other"), "an inbox prefix": nats.CustomInboxPrefix("mine")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			conn := f.connectNATS(option)
			answer, err := conn.Request("calls", []byte("a"), rig.Patience)
			rig.Must(t, err)
			rig.Equal(t, "the answer", string(answer.Data), "a")
			if _, err := conn.Request("calls", []byte("unanswered"), rig.Patience); !errors.Is(err, nats.ErrNoResponders) {
				t.Errorf("the failed call ended with %v", err)
			}
		})
	}
}
