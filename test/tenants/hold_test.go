package tenants

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

func TestFullAndMissingTenantsHoldNoOther(t *testing.T) {
	t.Parallel()
	for _, to := range []layout{queues, keys, exchanges(t), streams, subjects()} {
		t.Run(to.name, func(t *testing.T) {
			fromBoth(t, to, func(f *fixture) {
				f.add("a", "b")
				f.to.addFull(f.Rig, "full")
				f.start()
				f.send("full", many)
				f.send("missing", many)
				f.send("a", few)
				f.send("b", few)
				f.waitFor("a", "b")
				rig.Equal(f.T, "the state", f.waitForHeld(2).State, "flowing")
				f.waitForDeferrals(3 * many)
				f.send("a", few)
				f.waitFor("a")
				f.add("full", "missing")
				f.finish("a", "b", "full", "missing")
			})
		})
	}
}

func TestTenantThatIsDeletedWhileInUseHoldsNoOther(t *testing.T) {
	t.Parallel()
	deleteStream := func(f *fixture) { rig.Must(f.T, f.JetStream().DeleteStream(f.T.Context(), "gone")) }
	deleteQueue := func(f *fixture) { f.DeleteQueue("t.gone") }
	deleteExchange := func(f *fixture) {
		rig.Must(f.T, f.Channel().ExchangeDelete("x.gone", false, false))
		deleteQueue(f)
	}
	for _, c := range []struct {
		to     layout
		remove func(*fixture)
	}{{streams, deleteStream}, {queues, deleteQueue}, {exchanges(t), deleteExchange}} {
		t.Run(c.to.name, func(t *testing.T) {
			f := newFixture(t, fromStream, c.to)
			f.add("a", "gone")
			f.start()
			f.send("gone", few)
			f.waitFor("gone")
			f.waitForDelivered(few)
			c.remove(f)
			clear(f.sent)
			f.send("gone", many)
			f.waitForHeld(1)
			f.send("a", many)
			f.waitFor("a")
			f.add("gone")
			f.finish("a", "gone")
		})
	}
}

func TestWaitingMessagesOutlastAKill(t *testing.T) {
	fromBoth(t, queues, func(f *fixture) {
		f.to.addFull(f.Rig, "full")
		f.start()
		f.send("full", many)
		f.send("missing", many)
		f.waitForDeferrals(2 * many)
		f.Router.Kill()
		f.restart()
		f.waitForHeld(2)
		f.add("full", "missing")
		for tenant, sent := range f.sent {
			// A kill between a retry queue's confirm and the source's ack leaves two copies.
			var arrived []rig.Message
			rig.Eventually(f.T, func() error {
				arrived = append(arrived, f.to.read(f.Rig, tenant)...)
				if diff := rig.Account(sent, arrived); !diff.Within(window) {
					return fmt.Errorf("tenant %s: %s", tenant, diff)
				}
				return nil
			})
		}
		f.CheckParked(rig.Reasons{})
	})
}

func TestAnotherOutputGetsADeferredMessageOnce(t *testing.T) {
	fromBoth(t, queues, func(f *fixture) {
		f.start(`to.audit = { broker = "rabbit", queue = "audit", create = true }`)
		f.send("late", many)
		f.waitForDeferrals(3 * many)
		f.add("late")
		f.finish("late")
		rig.ExactlyOnce(f.T, f.sent["late"], f.DrainQueue("audit"))
	})
}

func TestOnlyThePartsForAHeldAddressWait(t *testing.T) {
	byPart := queues
	byPart.to = `{ broker = "rabbit", queue = "t.{body.tenant}" }`
	fromBoth(t, byPart, func(f *fixture) {
		f.add("a")
		f.to.addFull(f.Rig, "full")
		f.start(`split = "body"`)
		batches := f.Batch(many, 0)
		want := map[string][]string{}
		for i := range batches {
			var parts []json.RawMessage
			for _, tenant := range []string{"missing", "a", "full", "missing"} {
				part := fmt.Sprintf(`{"tenant":%q,"n":%d}`, tenant, len(want[tenant]))
				parts, want[tenant] = append(parts, json.RawMessage(part)), append(want[tenant], part)
			}
			body, err := json.Marshal(parts)
			rig.Must(f.T, err)
			batches[i].Body = body
		}
		f.from.publish(f.Rig, "in.batch", batches)
		f.WaitForQueue("t.a", many)
		f.add("full")
		f.WaitForQueue("t.full", many)
		f.waitForDeferrals(f.deferred() + many)
		f.add("missing")
		f.WaitForQueue("t.missing", 2*many)
		f.Router.Stop()
		for tenant, parts := range want {
			var got []string
			for _, m := range f.to.read(f.Rig, tenant) {
				got = append(got, string(m.Body))
			}
			rig.Equal(f.T, "the parts of "+tenant, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(parts)))
		}
		f.CheckParked(rig.Reasons{})
	})
}

func TestMoreMissingAddressesThanTheTableHolds(t *testing.T) {
	const table, addresses = 1024, 1300
	fromBoth(t, keys, func(f *fixture) {
		f.to.to = `{ broker = "rabbit", exchange = "amq.match", key = "{subject.2}" }`
		f.inFlight = 200
		f.start()
		late := f.Batch(addresses, 64)
		for i := range late {
			late[i].Subject = fmt.Sprintf("in.late%d", i)
		}
		f.from.publish(f.Rig, "", late)
		f.waitForDeferrals(addresses)
		if held := f.waitForHeld(table).HeldAddresses.Addresses; held > table+f.inFlight {
			f.T.Errorf("the router remembers %d addresses", held)
		}
		f.DeclareQueue("t.late", nil)
		f.Bind("t.late", "amq.match", "") // a headers exchange, so this takes every key
		f.sent["late"] = late
		f.finish("late")
	})
}

func TestOrderedRouteKeepsATenantsMessagesInItsWindow(t *testing.T) {
	fromBoth(t, queues, func(f *fixture) {
		f.add("a")
		f.start(`order_by = "subject"`)
		f.send("late", window/2)
		f.send("a", many)
		f.waitFor("a")
		f.waitForHeld(1)
		f.add("late")
		f.waitFor("late")
		rig.Equal(f.T, "deferrals", f.deferred(), 0)
		f.Router.Stop()
		rig.Equal(f.T, "the order", ids(f.to.read(f.Rig, "late")), ids(f.sent["late"]))
		f.CheckParked(rig.Reasons{})
	})
}

func ids(messages []rig.Message) (all []string) {
	for _, m := range messages {
		all = append(all, m.ID)
	}
	return all
}

func TestConsumerWithMaxDeliverLosesNoDeliveryToAHold(t *testing.T) {
	limited := fromStream
	limited.name, limited.from = "", `{ broker = "nats", stream = "IN", consumer = "theirs" }`
	f := newFixture(t, limited, queues)
	f.CreateStream("IN", "in.>")
	f.PutConsumer("IN", jetstream.ConsumerConfig{Durable: "theirs", MaxDeliver: 3})
	f.add("a")
	f.start()
	f.send("late", window/2)
	f.send("a", many)
	f.waitFor("a")
	f.waitForHeld(1)
	f.add("late")
	f.finish("a", "late")
	rig.Equal(t, "deliveries", int(f.Consumer("IN", "theirs").Delivered.Consumer), window/2+many)
}

func TestConsumerThatWaitingMessagesFillShowsAHold(t *testing.T) {
	limited := fromStream
	limited.name, limited.from = "", `{ broker = "nats", stream = "IN", consumer = "theirs" }`
	f := newFixture(t, limited, queues)
	f.CreateStream("IN", "in.>")
	f.PutConsumer("IN", jetstream.ConsumerConfig{Durable: "theirs", MaxAckPending: 3})
	f.add("a")
	f.start()
	f.send("late", 3)
	f.send("a", 1)
	f.WaitForStatus("main", func(s rig.RouteStatus) bool {
		return s.State == "holding" && strings.Contains(s.Hold.Detail, "max_ack_pending of 3")
	})
	f.add("late")
	f.finish("a", "late")
}

func TestHoldOutputParksForAMissingTenantAndHoldsTheRouteForAFullOne(t *testing.T) {
	t.Parallel()
	for _, to := range []layout{queues, streams} {
		to.to = rig.With(to.to, `hold = "output"`)
		t.Run(to.name, func(t *testing.T) {
			fromBoth(t, to, func(f *fixture) {
				f.to.addFull(f.Rig, "full")
				f.start()
				f.send("missing", 1)
				f.WaitForParked(1)
				f.send("full", many)
				f.waitForRouteToHold("nacked")
				f.add("full")
				f.waitFor("full")
				rig.Equal(f.T, "deferrals", f.deferred(), 0)
				f.Router.Stop()
				rig.ExactlyOnce(f.T, f.sent["full"], f.to.read(f.Rig, "full"))
				f.CheckParked(rig.Reasons{f.sent["missing"][0].ID: "unroutable"})
			})
		})
	}
}

func TestRedriveToAMissingTenantParksAgain(t *testing.T) {
	t.Parallel()
	for _, to := range []layout{queues, streams} {
		t.Run(to.name, func(t *testing.T) {
			f := newFixture(t, fromQueue, to)
			f.add("a")
			f.to.to = rig.With(to.to, `hold = "output"`)
			f.start()
			f.send("late", 1)
			first := f.WaitForParked(1)[0]
			f.Router.Stop()
			f.to.to = to.to
			f.start()

			result := f.Command("redrive", "--all")
			parked := f.Parked()
			if len(parked) != 1 || parked[0].ID == first.ID || parked[0].Reason != "unroutable" {
				t.Fatalf("the message was not parked again: %+v\n%s", parked, result)
			}
			f.add("late")
			f.Output("redrive", "--all")
			f.finish("late")
		})
	}
}
