package policies

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

func TestADeletedPartOfTheStoreIsAnIncident(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t, "")
	router := r.Start("main")
	r.PublishQueue("in", rig.Messages("m", 3, 100))
	r.WaitForParked(3)
	r.Output("pause", "main")

	// Someone else makes this one again, and the router makes the other.
	rig.Must(t, r.JetStream().DeleteStream(t.Context(), "router_parked"))
	r.PutStream(jetstream.StreamConfig{Name: "router_parked", Subjects: []string{"$ROUTER.router.parked.>"}, Discard: jetstream.DiscardNew})
	router.WaitForLog("incident", "kind=deleted", `detail=stream "router_parked" was deleted: the parked messages that it held are gone`)
	rig.Must(t, r.JetStream().DeleteKeyValue(t.Context(), "router_control"))
	router.WaitForLog("incident", "kind=deleted", `detail=bucket "router_control" was deleted: every pause was lifted, so paused routes run again`)

	r.PublishQueue("in", rig.Messages("later", 1, 100))
	r.WaitForParked(1)
	r.Output("pause", "main")
	rig.Must(t, r.NATS.Restart())
	r.Output("resume", "main")
	router.Stop()
	rig.Equal(t, "incidents", rig.CountLog(router.Log(), "incident"), 2)
}
