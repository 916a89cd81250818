package security

import (
	"testing"

	"wasmrouter/test/rig"
)

// Users have copied the lists of the last release. The router may ask for more, but must work when that is denied.
func TestReleasedPermissionsStillSuffice(t *testing.T) {
	t.Parallel()
	p := readPage(t, "testdata/released-security.md")
	f := newLimited(t, grants{nats: p.nats(), rabbit: p.rabbit("RabbitMQ")})
	f.CreateStream("ORDERS", "orders.>")
	f.retryParkAndRedrive("ORDERS", "orders.copy")
	tail := f.Command("tail", "stream")
	rig.Equal(t, "the status of tail", tail.Status, 1)
	rig.Contains(t, tail.Stderr, `allow "$ROUTER.router.tail.>" in the user's subscribe`)

	// An operator who may watch is told that it is the replica that may not be watched.
	f.Router.WaitForLog("router tail cannot watch this replica")
	f.Write("operator.toml", []byte("brokers.nats.url = '${NATS_URL}'\n"+rig.Route("stream", rig.FromStream, rig.ToStream)))
	tail = f.Command("tail", "stream", "--config", "operator.toml")
	rig.Equal(t, "the status of an operator's tail", tail.Status, 1)
	rig.Contains(t, tail.Stderr, "NATS denies its user the subjects of tail", "no replica lets")
	f.Router.Stop()
}
