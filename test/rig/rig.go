// Package rig drives the router as a user does: the built command, a routes
// file and real brokers. Its functions fail the test instead of returning errors.
// It imports only the other test helpers and the brokers' clients, never the router's packages.
//
//	func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }
//
//	func TestOrdersCross(t *testing.T) {
//		r := rig.New(t)
//		r.Routes(rig.Brokers + `
//			[routes.orders]
//			from = { broker = "nats", stream = "ORDERS", subjects = ["orders.>"], create = true }
//			to.all = { broker = "rabbit", queue = "orders", create = true }`)
//		router := r.Start("orders")
//		sent := rig.Messages("order", 1000, 1024)
//		r.PublishNATS("orders.new", sent)
//		r.WaitForQueue("orders", len(sent))
//		router.Stop()
//		rig.ExactlyOnce(t, sent, r.DrainQueue("orders"))
//	}
package rig

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/toolchains"
)

// Patience bounds every wait. It is long because it only ends a failing test.
const Patience = 2 * time.Minute

// Rig is one test's brokers and working directory.
type Rig struct {
	NATS  *brokers.NATS
	Vhost *brokers.Vhost
	// Dir is where commands run, and where routes.toml is.
	Dir string
	// Env holds NAME=value for commands. A later entry overrides an earlier one.
	Env []string
	// NoRace runs the router as it is shipped, even when the tests detect
	// races. The detector multiplies its time and memory.
	NoRace bool
	// LogFormat is the format of a started router's log. CountLog and WaitForLog read only the default, "json".
	LogFormat string

	tb   testing.TB
	js   jetstream.JetStream
	amqp *amqp.Connection
}

// New returns a rig with a NATS server of its own and a vhost on the shared RabbitMQ.
func New(tb testing.TB) *Rig {
	tb.Helper()
	return On(tb, brokers.PrivateNATS(tb, ""), brokers.NewVhost(tb))
}

// On returns a rig on the given brokers.
func On(tb testing.TB, server *brokers.NATS, vhost *brokers.Vhost) *Rig {
	tb.Helper()
	return &Rig{NATS: server, Vhost: vhost, Dir: tb.TempDir(), LogFormat: "json", tb: tb, Env: []string{
		"NATS_URL=" + server.URL(),
		"AMQP_URL=" + vhost.URL(),
		"FAR_URL=" + vhost.URL(),
		"MANAGEMENT_URL=" + vhost.ManagementURL(),
	}}
}

func (r *Rig) check(err error) {
	r.tb.Helper()
	if err != nil {
		r.tb.Fatal(err)
	}
}

// Routes writes routes.toml.
func (r *Rig) Routes(text string) {
	r.tb.Helper()
	r.Write("routes.toml", []byte(text))
}

// Write writes a file under Dir.
func (r *Rig) Write(name string, content []byte) {
	r.tb.Helper()
	path := filepath.Join(r.Dir, name)
	r.check(os.MkdirAll(filepath.Dir(path), 0o700))
	r.check(os.WriteFile(path, content, 0o600))
}

// AddTriage puts the example guest at guests/triage.wasm.
func (r *Rig) AddTriage() {
	r.tb.Helper()
	r.AddGuest("guests/examples/triage")
}

// AddGuest builds the Go guest in a folder of the module, and puts it at guests/FOLDER.wasm.
func (r *Rig) AddGuest(dir string) {
	r.tb.Helper()
	r.Write("guests/"+filepath.Base(dir)+".wasm", toolchains.Go(r.tb, dir))
}

// JetStream returns the test's own client, dialled again if the server restarted.
func (r *Rig) JetStream() jetstream.JetStream {
	r.tb.Helper()
	if r.js == nil || r.js.Conn().FlushTimeout(Patience) != nil {
		conn, err := nats.Connect(r.NATS.URL(), nats.NoReconnect(), nats.Timeout(Patience))
		r.check(err)
		r.tb.Cleanup(conn.Close)
		r.js, err = jetstream.New(conn, jetstream.WithPublishAsyncTimeout(Patience), jetstream.WithDefaultTimeout(Patience))
		r.check(err)
	}
	return r.js
}

// Channel opens a channel on the test's own connection, dialled again if the
// broker restarted. It is closed when the test ends, if not before.
func (r *Rig) Channel() *amqp.Channel {
	r.tb.Helper()
	if r.amqp != nil {
		if ch, err := r.amqp.Channel(); err == nil {
			return ch
		}
	}
	// The client sends no heartbeat while it encodes a message, which can take long under the race detector.
	conn, err := amqp.DialConfig(r.Vhost.URL(), amqp.Config{Heartbeat: time.Minute})
	r.check(err)
	r.tb.Cleanup(func() { _ = conn.CloseDeadline(time.Now().Add(5 * time.Second)) })
	r.amqp = conn
	ch, err := conn.Channel()
	r.check(err)
	return ch
}

// Eventually polls condition until it returns nil, and fails the test with its
// last error once Patience has run out.
func Eventually(tb testing.TB, condition func() error) {
	tb.Helper()
	deadline := time.Now().Add(Patience)
	for err := condition(); err != nil; err = condition() {
		if time.Now().After(deadline) {
			tb.Fatalf("after %s: %v", Patience, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}
