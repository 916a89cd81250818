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

// amidOthers sends a bad message between healthy ones, and requires that it alone is parked.
func (s *scene) amidOthers(router *rig.Router, subject string, size int, reason string) {
	s.t.Helper()
	s.send(inFlight)
	s.sendBad("bad", subject, size)
	s.send(inFlight)
	s.endInStream(router, reasons{"bad": reason})
}

func TestDeniedTemplatedSubjectIsUnroutable(t *testing.T) {
	s := newSceneWith(t, denying("out.in.bad"))
	s.farLogin = "router:pw@"
	s.amidOthers(s.run(fromIN, toOUT, "retry.attempts = 1"), "in.bad", 64, "unroutable")
}

func TestUnwantedTemplatedSubjectIsUnroutable(t *testing.T) {
	s := newScene(t)
	putStream(t, s.far, jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, Retention: jetstream.InterestPolicy})
	putConsumer(t, s.far, "OUT", jetstream.ConsumerConfig{Durable: "reader", FilterSubject: "out.in.new"})
	s.amidOthers(s.run(fromIN, toOUT, "retry.attempts = 1"), "in.bad", 64, "unroutable")
}

func TestMessageAboveMaxBytesIsTooLarge(t *testing.T) {
	t.Parallel()
	for _, discard := range []jetstream.DiscardPolicy{jetstream.DiscardNew, jetstream.DiscardOld} {
		t.Run(discard.String(), func(t *testing.T) {
			s := newScene(t)
			putStream(t, s.far, jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxBytes: 100_000, Discard: discard})
			s.amidOthers(s.run(fromIN, toOUT), "in.new", 200_000, "too_large")
		})
	}
}

func TestDeniedSubjectHoldsWhenNothingElseFlows(t *testing.T) {
	t.Parallel()
	for name, subject := range map[string]string{"fixed": "out.all", "templated": "out.{subject}"} {
		t.Run(name, func(t *testing.T) {
			s := newSceneWith(t, denying("out.>"))
			s.farLogin = "router:pw@"
			router := s.run(fromIN, `{ broker = "far", stream = "OUT", subject = "`+subject+`", create = true }`, "retry.attempts = 1")
			s.send(backlog)
			router.WaitForLog("route holding", "on=out", "cause=denied")
			lasts(fullOutage)
			rig.Must(t, s.far.NATS.Configure(denying("other")))
			rig.Must(t, s.far.NATS.Process().Signal(syscall.SIGHUP))
			s.resumes()
			s.endInStream(router, nil)
			s.quiet(router)
		})
	}
}

func TestUnparsableHeadersAreParkedRaw(t *testing.T) {
	s := newScene(t)
	putStream(t, s.Rig, jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, Retention: jetstream.WorkQueuePolicy})
	router := s.run(fromIN, toOUT)
	s.send(inFlight)

	// The client will not send these, so speak the protocol.
	const headers, body = "NATS/1.0\r\nno colon here\r\n\r\n", "the body"
	conn, err := net.Dial("tcp", s.NATS.Addr())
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

	s.send(inFlight)
	parked := s.WaitForParked(1)[0]
	s.endInStream(router, reasons{parked.MessageID: "malformed"})
	rig.Contains(t, s.Show(parked, "--body"), body)
	record := s.Show(parked, "--json")
	if !strings.Contains(record, base64.StdEncoding.EncodeToString([]byte(headers))) {
		rig.Contains(t, record, fmt.Sprintf("%q", headers))
	}
}
