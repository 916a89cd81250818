//go:build chaos

package nats

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// cluster is three NATS nodes. Commands know them all, and the test's own client uses the first.
type cluster struct {
	*rig.Rig
	t       *testing.T
	members []*brokers.NATS
}

// newCluster replicates each named stream, which takes the subjects under its name.
func newCluster(t *testing.T, streams ...string) *cluster {
	members := brokers.PrivateNATSCluster(t, 3)
	c := &cluster{rig.On(t, members[0], brokers.NewVhost(t)), t, members}
	for _, name := range streams {
		rig.Eventually(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			_, err := c.JetStream().CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name + ".>"}, Replicas: 3})
			return err
		})
	}
	return c
}

func (c *cluster) routes(text string) {
	c.Routes(fmt.Sprintf("brokers.nats.urls = [%q, %q, %q]\nbrokers.rabbit.url = \"${AMQP_URL}\"\n%s",
		c.members[0].URL(), c.members[1].URL(), c.members[2].URL(), text))
}

func (c *cluster) leaderOf(name string) int {
	server := leader(c.t, c.Rig, name)
	return slices.IndexFunc(c.members, func(n *brokers.NATS) bool { return n.Name() == server })
}

// crash kills a node, and brings it back once the others have a leader for the named stream.
func (c *cluster) crash(node int, name string) {
	rig.Must(c.t, c.members[node].Kill())
	leader(c.t, rig.On(c.t, c.members[(node+1)%3], c.Vhost), name)
	rig.Must(c.t, c.members[node].Start())
	for _, n := range c.members {
		rig.Must(c.t, n.AwaitCurrent())
	}
}

// checkParkedIDs requires that exactly these messages are parked, by their ids.
func (c *cluster) checkParkedIDs(want []rig.Message) (all []rig.Parked) {
	c.t.Helper()
	var ids, got []rig.Message
	for _, m := range want {
		ids = append(ids, rig.Message{ID: m.ID})
	}
	all = c.Parked()
	for _, p := range all {
		got = append(got, rig.Message{ID: p.MessageID})
	}
	rig.ExactlyOnce(c.t, ids, got)
	return all
}

func TestClusterRedriveOutlastsTheStoresLeader(t *testing.T) {
	const each, batch, maxPayload, store = 1500, 50, 1 << 20, "router_parked"
	const routes = `[routes.fixed]
from = { broker = "nats", stream = "IN" }
to.out = { broker = "nats", stream = "OUT", subject = "OUT.fixed", when = 'subject == %q' }
[routes.kept]
from = { broker = "rabbit", queue = "in", create = true }
to.out = { broker = "nats", stream = "OUT", subject = "OUT.kept", when = 'subject == "other"' }`
	c := newCluster(t, "IN", "OUT")
	c.routes(fmt.Sprintf(routes, "IN.other"))
	router := c.Start("fixed", "kept")
	// Both go to the object store. The first still fits OUT, though its record exceeds a message.
	fixed, kept := rig.Messages("fixed", each, 128), rig.Messages("kept", each, 128)
	fixed[each-batch], kept[0] = rig.Messages("large", 1, maxPayload-400)[0], rig.Messages("huge", 1, 2*maxPayload)[0]
	for i := 0; i < each; i += batch {
		c.PublishQueue("in", kept[i:i+batch])
		c.PublishNATS("IN.new", fixed[i:i+batch])
		c.WaitForStream(store, 2*(i+batch))
	}
	router.Stop()
	c.checkParkedIDs(slices.Concat(fixed, kept))
	rig.Equal(t, "replicas of the store", c.Stream(store).CachedInfo().Config.Replicas, 3)
	rig.Equal(t, "subjects of two objects", c.Stream("OBJ_router_bodies").CachedInfo().State.NumSubjects, 4)

	c.routes(fmt.Sprintf(routes, "IN.new"))
	victim := c.leaderOf(store)
	redrive := c.Background("redrive", "--route", "fixed", "--rate", "150", "--op", "fix")
	c.WaitForStream("OUT", each/5)
	if strings.Contains(redrive.Log(), "completed") {
		t.Fatal("the redrive ended before the fault")
	}
	c.crash(victim, store)
	if redrive.Wait() != 0 {
		t.Logf("the redrive gave up:\n%s", redrive.Log())
		c.Output("redrive", "--op", "fix")
	}
	rig.ExactlyOnce(t, fixed, c.ReadStream("OUT"))
	c.checkParkedIDs(kept)
	for node := range c.members {
		c.crash(node, store)
		all := c.checkParkedIDs(kept)
		huge := slices.IndexFunc(all, func(p rig.Parked) bool { return p.MessageID == kept[0].ID })
		if huge < 0 || c.Show(all[huge], "--body") != string(kept[0].Body) {
			t.Fatalf("the largest body is lost or altered after node %d restarted", node)
		}
	}
	rig.Contains(t, c.Output("ops", "--json"), `"id":"fix"`, `"state":"completed"`, `"parked":0,"dropped":0`)
	t.Log(c.Output("ops"))
}

// bill is the application. It takes n deliveries, and returns the messages that it did not fail.
func (c *cluster) bill(n int, fails func(jetstream.Msg) bool) (billed []rig.Message) {
	consumer, err := c.JetStream().Consumer(c.t.Context(), "ORDERS", "billing")
	rig.Must(c.t, err)
	messages, err := consumer.Messages()
	rig.Must(c.t, err)
	defer messages.Stop()
	for range n {
		m, err := messages.Next(jetstream.NextMaxWait(rig.Patience))
		rig.Must(c.t, err)
		if !fails(m) {
			rig.Must(c.t, m.DoubleAck(c.t.Context()))
			billed = append(billed, rig.Message{ID: m.Headers().Get("Router-Message-Id"), Body: m.Data()})
		}
	}
	return billed
}

func TestClusterParksDeadLettersAcrossANodesCrash(t *testing.T) {
	c := newCluster(t, "ORDERS")
	c.PutConsumer("ORDERS", jetstream.ConsumerConfig{Durable: "billing", MaxDeliver: 1, AckWait: rig.Patience})
	c.routes(`[routes.dead]
from = { broker = "nats", stream = "ORDERS", dead_letters_of = "billing" }
to.home = { broker = "nats", stream = "ORDERS" }`)
	router := c.Start("dead")
	capture, err := c.JetStream().StreamNameBySubject(t.Context(), "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.ORDERS.billing")
	rig.Must(t, err)
	rig.Equal(t, "replicas of the capture stream", c.Stream(capture).CachedInfo().Config.Replicas, 3)

	var dead []rig.Message
	batch := func(name string) {
		sent := rig.Messages(name, 500, 128)
		c.PublishNATS("ORDERS.new", sent)
		c.bill(len(sent), func(m jetstream.Msg) bool {
			id := m.Headers().Get(jetstream.MsgIDHeader)
			if !strings.HasSuffix(id, "0") {
				return false
			}
			// Each way of giving up has its own advisory.
			giveUp := []func() error{m.Nak, m.Term}[len(dead)%2]
			rig.Must(t, giveUp())
			dead = append(dead, rig.Message{ID: id, Body: m.Data()})
			return true
		})
		c.WaitForParked(len(dead))
	}
	batch("before")
	// An advisory is sent only once, so none may fall into the election.
	c.crash(c.leaderOf(capture), capture)
	batch("after")
	rig.Equal(t, "messages given up", len(dead), 100)
	for _, p := range c.checkParkedIDs(dead) {
		rig.Equal(t, "reason of "+p.MessageID, p.Reason, "consumer_exhausted")
	}

	rig.Contains(t, c.Output("redrive", "--all"), "100 delivered")
	router.Stop()
	rig.ExactlyOnce(t, dead, c.ReadStream("ORDERS")[1000:])
	rig.ExactlyOnce(t, dead, c.bill(len(dead), func(jetstream.Msg) bool { return false }))
	c.checkParkedIDs(nil)
}
