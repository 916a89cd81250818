package nats

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

// denying is a server's configuration in which the user "router" may not publish to subject.
func denying(subject string) string {
	return fmt.Sprintf(`no_auth_user: test
		authorization { users: [{user: test, password: test}, {user: router, password: pw, permissions: {publish: {deny: [%q]}}}] }`, subject)
}

// checkParkedAlone sends a bad message between healthy ones, and requires that it alone is parked.
func (f *fixture) checkParkedAlone(router *rig.Router, subject string, size int, reason string) {
	f.T.Helper()
	f.send(inFlight)
	f.sendBad("bad", subject, size)
	f.send(inFlight)
	f.finishInStream(router, rig.Reasons{"bad": reason})
}

func TestDeniedTemplatedSubjectIsUnroutable(t *testing.T) {
	f := newFixtureWith(t, denying("out.in.bad"))
	f.farLogin = "router:pw@"
	f.checkParkedAlone(f.run(fromIN, toOUT, "retry.attempts = 1"), "in.bad", 64, "unroutable")
}

func TestUnwantedTemplatedSubjectIsUnroutable(t *testing.T) {
	f := newFixture(t)
	f.far.PutStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, Retention: jetstream.InterestPolicy})
	f.far.PutConsumer("OUT", jetstream.ConsumerConfig{Durable: "reader", FilterSubject: "out.in.new"})
	f.checkParkedAlone(f.run(fromIN, rig.With(toOUT, `hold = "output"`), "retry.attempts = 1"), "in.bad", 64, "unroutable")
}

func TestMessageAboveMaxBytesIsTooLarge(t *testing.T) {
	t.Parallel()
	for _, discard := range []jetstream.DiscardPolicy{jetstream.DiscardNew, jetstream.DiscardOld} {
		t.Run(discard.String(), func(t *testing.T) {
			f := newFixture(t)
			f.far.PutStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxBytes: 100_000, Discard: discard})
			f.checkParkedAlone(f.run(fromIN, toOUT), "in.new", 200_000, "too_large")
		})
	}
}

func TestDeniedSubjectHoldsWhenNothingElseFlows(t *testing.T) {
	t.Parallel()
	for name, subject := range map[string]string{"fixed": "out.all", "templated": "out.{subject}"} {
		t.Run(name, func(t *testing.T) {
			f := newFixtureWith(t, denying("out.>"))
			f.farLogin = "router:pw@"
			router := f.run(fromIN, `{ broker = "far", stream = "OUT", subject = "`+subject+`", create = true }`, "retry.attempts = 1")
			f.send(backlog)
			router.WaitForLog("route holding", "on=out", "cause=denied")
			letFaultLast(fullOutage)
			rig.Must(t, f.far.NATS.Configure(denying("other")))
			rig.Must(t, f.far.NATS.Process().Signal(syscall.SIGHUP))
			f.waitForFlow()
			f.finishInStream(router, nil)
			router.CheckLogLength(maxLogLines)
		})
	}
}

func TestUnparsableHeadersAreParkedRaw(t *testing.T) {
	f := newFixture(t)
	f.PutStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, Retention: jetstream.WorkQueuePolicy})
	router := f.run(fromIN, toOUT)
	f.send(inFlight)

	// The client will not send these, so speak the protocol.
	const headers, body = "NATS/1.0\r\nno colon here\r\n\r\n", "the body"
	conn, err := net.Dial("tcp", f.NATS.Addr())
	rig.Must(t, err)
	defer conn.Close()
	rig.Must(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	_, err = fmt.Fprintf(conn, "CONNECT {\"headers\":true}\r\nHPUB in.new %d %d\r\n%s%s\r\nPING\r\n", len(headers), len(headers+body), headers, body)
	rig.Must(t, err)
	for lines := bufio.NewScanner(conn); lines.Text() != "PONG"; {
		if !lines.Scan() {
			t.Fatalf("the server did not take the message: %v", lines.Err())
		}
	}

	f.send(inFlight)
	parked := f.WaitForParked(1)[0]
	f.finishInStream(router, rig.Reasons{parked.MessageID: "malformed"})
	rig.Contains(t, f.Show(parked, "--body"), body)
	record := f.Show(parked, "--json")
	if !strings.Contains(record, base64.StdEncoding.EncodeToString([]byte(headers))) {
		rig.Contains(t, record, fmt.Sprintf("%q", headers))
	}
}
