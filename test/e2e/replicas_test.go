package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

// linked returns a rig whose routes may use rig.ToFarQueue, and that output's link.
func linked(t *testing.T, routes string) (*rig.Rig, *links.Link) {
	t.Helper()
	r := rig.New(t)
	link := r.LinkRabbit("FAR_URL")
	r.Routes(rig.Brokers + rig.FarBroker + routes)
	return r, link
}

// ackWait returns the source with that ack_wait, where it has one. With "1h", a
// message that a router fails to give back does not come again within a test.
func (s side) ackWait(wait string) string {
	if s.name != onNATS.name {
		return s.from
	}
	return rig.With(s.from, fmt.Sprintf("ack_wait = %q", wait))
}

func ids(messages []rig.Message) (all []string) {
	for _, m := range messages {
		all = append(all, m.ID)
	}
	return all
}

func TestOrderIsKeptThroughARetry(t *testing.T) {
	eachSource(t, func(t *testing.T, from side) {
		r, router := start(t, route(from.from, toDirect, "ordered = true", retryUntilFixed))
		r.CreateQueue("out")
		r.Bind("out", "amq.direct", "in.new")
		sent := rig.Messages("m", 30, 64)
		sent[10].Subject = "in.late"
		from.publish(r, sent)
		router.WaitForLog("message retried", "attempts=2")
		r.Bind("out", "amq.direct", "in.late")
		onRabbit.wait(r, len(sent))
		router.Stop()
		rig.Equal(t, "order", ids(onRabbit.read(r)), ids(sent))
		requireEmptySource(t, r, from)
	})
}

func TestOrderIsKeptAcrossReplicas(t *testing.T) {
	eachSource(t, func(t *testing.T, from side) {
		for _, c := range []struct {
			name, ackWait string
			end           func(*rig.Router)
			repeats       int
		}{{"stopped", "1h", (*rig.Router).Stop, 0}, {"killed", "1h", (*rig.Router).Kill, 1}} {
			t.Run(c.name, func(t *testing.T) {
				t.Parallel()
				r, link := linked(t, route(from.ackWait(c.ackWait), rig.ToFarQueue, "ordered = true"))
				first := r.Start("main")
				r.Env = append(r.Env, "FAR_URL="+r.Vhost.URL())
				second := r.Start()
				second.WaitForLog("route holding", "cause=standby")
				// The first replica's confirms are slow, so it ends with a message in hand.
				link.Delay(links.FromBroker, 100*time.Millisecond)
				sent := rig.Messages("m", 100, 64)
				from.publish(r, sent)
				onRabbit.wait(r, 6)
				c.end(first)
				arrived := awaitLast(t, r, sent[len(sent)-1].ID)
				second.Stop()
				arrived = append(arrived, ids(onRabbit.read(r))...)
				if len(arrived) > len(sent)+c.repeats {
					t.Errorf("%d messages arrived of %d sent", len(arrived), len(sent))
				}
				rig.Equal(t, "order", slices.Compact(arrived), ids(sent))
				rig.Equal(t, "the second replica took over", statsOf(t, second, "main").Delivered > 0, true)
				requireEmptySource(t, r, from)
			})
		}
	})
}

// awaitLast takes from the queue "out" until it has the message with that id.
func awaitLast(t *testing.T, r *rig.Rig, id string) (arrived []string) {
	t.Helper()
	ch := r.Channel()
	rig.Eventually(t, func() error {
		for !slices.Contains(arrived, id) {
			d, ok, err := ch.Get("out", true)
			rig.Must(t, err)
			if !ok {
				return fmt.Errorf("only %q arrived", arrived)
			}
			arrived = append(arrived, d.MessageId)
		}
		return nil
	})
	return arrived
}

func TestThreeReplicasShareARoute(t *testing.T) {
	eachSource(t, func(t *testing.T, from side) {
		r := rig.New(t)
		r.Routes(rig.Brokers + route(from.ackWait("1h"), onRabbit.to, "in_flight = 32"))
		// They start together, so they race to create the same things.
		replicas := []*rig.Router{r.Start(), r.Start(), r.Start()}
		for _, replica := range replicas {
			replica.WaitForLog("route flowing")
		}
		sent := rig.Messages("m", 3000, 64)
		from.publish(r, sent)
		onRabbit.wait(r, len(sent))
		for i, replica := range replicas {
			replica.Stop()
			rig.Equal(t, fmt.Sprintf("replica %d had a share", i), statsOf(t, replica, "main").Delivered > 0, true)
		}
		rig.ExactlyOnce(t, sent, onRabbit.read(r))
		requireEmptySource(t, r, from)
	})
}
