package rabbit_test

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/test/contract"
)

func TestAMultipleAckNeverPassesAHeldDelivery(t *testing.T) {
	t.Parallel()
	f := newFixture(t, contract.Options{})
	f.Seed(t, 60)
	r := contract.Open(t, f.Source, 20)
	first := r.Take(20)
	// Each refill shows that the broker has processed the acks before it.
	r.Ack(slices.Concat(first[:5], first[6:])...)
	second := r.Take(19)
	r.Ack(second[:18]...)
	third := r.Take(18)
	r.Ack(third...)
	r.Ack(r.Take(3)...)
	r.End()
	contract.Remain(t, f.Source, first[5], second[18])
}

// A channel keeps back acks while a quorum queue has many of its commands to write, and drops them when it closes.
func TestABurstOfAcksOutlastsTheClose(t *testing.T) {
	t.Parallel()
	for name, held := range map[string]func(i int) bool{
		"behind one that is held": func(i int) bool { return i == 0 },
		"among many":              func(i int) bool { return i%2 == 0 },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, contract.Options{})
			f.Seed(t, contract.Window)
			r := contract.Open(t, f.Source, contract.Window)
			var acked, left []*broker.Delivery
			for i, d := range r.Take(contract.Window) {
				if held(i) {
					left = append(left, d)
				} else {
					acked = append(acked, d)
				}
			}
			r.Ack(acked...)
			r.End()
			contract.Remain(t, f.Source, left...)
		})
	}
}

func TestALoneAckInAFullWindowIsSent(t *testing.T) {
	t.Parallel()
	f := newFixture(t, contract.Options{})
	f.Seed(t, 65)
	r := contract.Open(t, f.Source, 64)
	r.Ack(r.Take(64)[0])
	r.Take(1)
}

func TestARetryQueueReturnsTheMessageWithItsProgress(t *testing.T) {
	t.Parallel()
	f := newFixture(t, contract.Options{})
	f.declare("sibling", 0)
	contract.Must(t, f.ch.QueueBind("sibling", "orders.new", "amq.direct", false, nil))
	contract.Must(t, f.ch.QueueBind("work", "orders.new", "amq.direct", false, nil))
	job := contract.Jobs("m", 1, "orders.new")[0]
	job.Message.Headers = message.Headers{{Name: "tenant", Value: message.Text("acme")}}
	contract.Confirmed(t, contract.Start(t, f.Output).Publish(job)...)
	retrier := f.source.RetryQueues()
	defer retrier.Close()
	r := contract.Open(t, f.Source, 1)
	first := r.Take(1)[0]

	// The same delay twice, since a broker may take the second round for a cycle.
	const delay = 400 * time.Millisecond
	d := first
	for _, progress := range []broker.Progress{{Attempts: 1, Confirmed: []string{"a"}}, {Attempts: 2, Confirmed: []string{"a", "b"}}} {
		began := time.Now()
		contract.Confirmed(t, retrier.Schedule(t.Context(), d, progress, delay))
		r.Ack(d)
		d = r.Take(1)[0]
		if waited := time.Since(began); waited < delay {
			t.Errorf("came back after %s, want %s", waited, delay)
		}
		if !reflect.DeepEqual(d.Progress, progress) || d.Identity != first.Identity || !reflect.DeepEqual(d.Message, first.Message) {
			t.Fatalf("came back as %+v with %+v, want %+v with %+v and the same identity", d.Message, d.Progress, first.Message, progress)
		}
	}
	contract.Count(t, "messages in the sibling queue", f.depth("sibling"), 1)
}

func TestLargeBodiesStayNearTheByteWindow(t *testing.T) {
	t.Parallel()
	contract.LargeBodies(t, newFixture(t, contract.Options{}).Fixture, 2*broker.WindowBytes)
}

func TestASessionFollowsItsShare(t *testing.T) {
	t.Parallel()
	contract.ChangingShare(t, newFixture(t, contract.Options{}).Fixture)
}
