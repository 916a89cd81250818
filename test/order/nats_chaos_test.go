//go:build chaos

package order

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

func TestNATSOrderOutlastsLostAcks(t *testing.T) {
	natsTestBlackHole(t, links.ToBroker)
}

func TestNATSOrderOutlastsChangesOfLeader(t *testing.T) {
	t.Parallel()
	f := natsNew(t, rig.On(t, brokers.PrivateNATSCluster(t, 3)[0], brokers.NewVhost(t)))
	f.PutStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, Replicas: 3})
	f.toQueue, f.from = true, natsNeverRedelivers
	router := f.slowed().Start("main")
	for range 3 {
		f.publish("in.new", "k", 2000, 25)
		f.waitForOutput(len(f.sent) - 1800)
		_, err := f.JetStream().Conn().Request("$JS.API.CONSUMER.LEADER.STEPDOWN.IN."+f.consumer, nil, rig.Patience)
		rig.Must(t, err)
	}
	f.finish(router)
}

func TestNATSOrderAfterVeryManyDelayedNaks(t *testing.T) {
	t.Parallel()
	natsTestDelayedNaks(t, 100_000, 1024)
}
