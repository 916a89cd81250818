//go:build chaos

package nats

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

// The server is given back an old state of its consumer, as after a kill, only with more forgotten.
func TestReplicasDoNotRepeatEachOthersForgottenMessages(t *testing.T) {
	f := newFixture(t)
	f.CreateStream("IN", "in.>")
	f.CreateQueue("out")
	f.rabbitLink.Delay(links.FromBroker, 5*time.Millisecond) // so that both replicas get messages
	first, second := f.run(fromIN, rig.ToQueue), f.Start("main")
	sendAndAck := func(n int) {
		f.send(n)
		f.waitForConsumer("all acked", func(info *jetstream.ConsumerInfo) bool { return info.NumPending == 0 && info.NumAckPending == 0 })
	}
	sendAndAck(10)
	state := filepath.Join(f.NATS.Dir, "jetstream", "$G", "streams", "IN", "obs", "router-main", "o.dat")
	var old []byte
	rig.Eventually(t, func() (err error) {
		old, err = os.ReadFile(state)
		return err
	})
	sendAndAck(20 * inFlight)

	rig.Must(t, f.NATS.Kill())
	rig.Must(t, os.WriteFile(state, old, 0o600))
	rig.Must(t, f.NATS.Start())
	sendAndAck(10)
	f.finishInQueue(2*inFlight, nil, first, second)
}
