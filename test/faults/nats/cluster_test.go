package nats

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// leader waits until the stream has one. A cluster leaves requests unanswered while it has none.
func leader(t *testing.T, r *rig.Rig, name string) (server string) {
	t.Helper()
	rig.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		found, err := r.JetStream().Stream(ctx, name)
		if err != nil {
			return err
		}
		server = found.CachedInfo().Cluster.Leader
		if server == "" {
			return errors.New("no leader")
		}
		return nil
	})
	return server
}

// stepDown makes a stream or consumer change its leader.
func stepDown(t *testing.T, r *rig.Rig, subject string) {
	t.Helper()
	reply, err := r.JetStream().Conn().Request("$JS.API."+subject, nil, rig.Patience)
	rig.Must(t, err)
	rig.Contains(t, string(reply.Data), `"success":true`)
}

// publishWithRetries resends until a leader answers.
func (f *fixture) publishWithRetries(messages []rig.Message) {
	f.T.Helper()
	for _, m := range messages {
		rig.Eventually(f.T, func() error {
			ctx, cancel := context.WithTimeout(f.T.Context(), 500*time.Millisecond)
			defer cancel()
			_, err := f.JetStream().Publish(ctx, "in.new", m.Body, jetstream.WithMsgID(m.ID))
			return err
		})
	}
}

// waitForCatchUp waits for the leaders, and logs how long the route then takes to deliver all that was sent.
func (f *fixture) waitForCatchUp(after string) {
	f.T.Helper()
	leader(f.T, f.Rig, "IN")
	leader(f.T, f.Rig, "OUT")
	rig.Eventually(f.T, func() error {
		ctx, cancel := context.WithTimeout(f.T.Context(), 500*time.Millisecond)
		defer cancel()
		consumer, err := f.JetStream().Consumer(ctx, "IN", "router-main")
		if err == nil && consumer.CachedInfo().Cluster.Leader == "" {
			return errors.New("the consumer has no leader")
		}
		return err
	})
	back := time.Now()
	f.publishWithRetries(f.Expect(f.Batch(1, 128)))
	f.far.WaitForStream("OUT", len(f.Sent))
	f.T.Logf("%s: caught up %s after the elections", after, time.Since(back).Round(time.Millisecond))
}

func TestClusterChangesLeaders(t *testing.T) {
	t.Parallel()
	members, vhost := brokers.PrivateNATSCluster(t, 3), brokers.NewVhost(t)
	r := rig.On(t, members[0], vhost)
	f := newFixtureOn(t, r, r)
	for name, subject := range map[string]string{"IN": "in.>", "OUT": "out.>"} {
		rig.Eventually(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			_, err := r.JetStream().CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{subject}, Replicas: 3})
			return err
		})
	}
	router := f.run(fromIN, `{ broker = "far", stream = "OUT", subject = "out.{subject}", require = "replicated" }`)
	rig.Contains(t, f.Output("check", "--live"), "replicated")
	for _, subject := range []string{"STREAM.LEADER.STEPDOWN.OUT", "STREAM.LEADER.STEPDOWN.IN", "CONSUMER.LEADER.STEPDOWN.IN.router-main"} {
		f.startSlowTransfer()
		stepDown(t, r, subject)
		f.waitForCatchUp(subject)
	}

	// The router stays connected to a survivor, so nothing tells it that its publishes died with the leader.
	for leader(t, r, "OUT") == members[0].Name() {
		stepDown(t, r, "STREAM.LEADER.STEPDOWN.OUT")
	}
	name := leader(t, r, "OUT")
	f.startSlowTransfer()
	rig.Must(t, members[slices.IndexFunc(members, func(n *brokers.NATS) bool { return n.Name() == name })].Kill())
	f.waitForCatchUp("leader killed")
	leader(t, r, "router_parked")
	f.finishInStream(router, nil)
}
