package contract

import (
	"bytes"
	"context"
	"runtime"
	"slices"
	"testing"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

func redelivered(t *testing.T, f *Fixture) {
	f.Seed(t, 5)
	r := Open(t, f.Source, Window)
	first := r.Take(5)
	r.End()
	identities := map[message.Identity]string{}
	for _, d := range first {
		identities[d.Identity] = d.Message.ID
		if d.Redelivered {
			t.Errorf("%s is marked redelivered the first time", d.Message.ID)
		}
	}
	for _, d := range Remain(t, f.Source, first...) {
		if !d.Redelivered || identities[d.Identity] != d.Message.ID {
			t.Errorf("%s came back with Redelivered %t and the identity of %q", d.Message.ID, d.Redelivered, identities[d.Identity])
		}
	}
}

// cutWhileUnsettled allows a session to survive the cut or to end.
func cutWhileUnsettled(t *testing.T, f *Fixture) {
	f.Seed(t, 4)
	r := Open(t, f.Source, Window)
	unsettled := r.Take(4)
	f.Link.Cut()
	_, err := r.receive(waitTimeout, never)
	if !is[broker.Interrupted](err) && !is[broker.Ended](err) {
		t.Fatalf("Receive on a cut link returned %v", err)
	}
	r.Ack(unsettled[:2]...)
	f.Link.Restore()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	if is[broker.Interrupted](err) {
		for event := broker.SessionEvent(nil); event != (broker.Recovered{}); {
			event, err = r.Receive(ctx)
			Must(t, err)
			if ended, ok := event.(broker.Ended); ok {
				t.Fatalf("the session ended after an interruption: %v", ended.Err)
			}
		}
		unsettled = unsettled[2:] // a session that survives must still send the acks
	}
	r.End()
	awaitPrepare(t, f, true)
	Remain(t, f.Source, unsettled...)
}

func settledOnce(t *testing.T, f *Fixture) {
	f.Seed(t, 10)
	r := Open(t, f.Source, Window)
	d := r.Take(10)
	r.Ack(d[7], d[0], d[4])
	r.Ack(d[1], d[9], d[2])
	r.End()
	Remain(t, f.Source, d[3], d[5], d[6], d[8])
}

func intact(t *testing.T, f *Fixture) {
	headers := message.Sorted([]message.Header{
		{Name: "tenant_id", Value: message.Text("acme")},
		{Name: "Tenant-Id", Value: message.Text(" two\r\nlines ")},
		{Name: "注文", Value: message.Text("заказ")},
		{Name: "empty", Value: message.Text("")},
		{Name: "count", Value: message.Integer(int32(-7))},
		{Name: "price", Value: message.Decimal(5, 2)},
		{Name: "raw", Value: message.Bytes([]byte{0, 0xff})},
		{Name: "nested", Value: message.Table(message.Header{Name: "list", Value: message.Array(message.Bool(true), message.Null())})},
	})
	properties := message.Properties{ContentType: "application/x-order", CorrelationID: "c1", Type: "order", Priority: 3}
	jobs := Jobs("m", 3, f.Address)
	for i, body := range [][]byte{nil, {0, 0xff, '\r', '\n'}, []byte("支払い")} {
		m := jobs[i].Message
		m.Headers, m.Properties, m.Body = headers, properties, body
	}
	Confirmed(t, Start(t, f.Output).Publish(jobs...)...)
	for i, d := range Open(t, f.Source, Window).Take(len(jobs)) {
		got, want := d.Message, jobs[i].Message
		sameHeaders := slices.EqualFunc(got.Headers, headers, func(x, y message.Header) bool {
			return x.Name == y.Name && x.Value.Kind() == y.Value.Kind() && x.Value.Literal() == y.Value.Literal()
		})
		if d.Failure != nil || got.ID != want.ID || got.Subject != f.Address || !sameHeaders ||
			got.Properties != properties || !bytes.Equal(got.Body, want.Body) {
			t.Errorf("received %+v with failure %v\nwant     %+v", got, d.Failure, want)
		}
	}
}

func limitZero(t *testing.T, f *Fixture) {
	f.Seed(t, 6)
	r := Open(t, f.Source, 0)
	r.Quiet()
	Count(t, "messages left before any limit", f.Waiting, 6)
	r.Limit(3)
	unsettled := r.Take(3)
	r.Limit(0)
	r.Ack(unsettled...)
	r.Quiet()
	Count(t, "messages left in the pause", f.Waiting, 3)
	r.Limit(3)
	for _, d := range r.Take(3) {
		if d.Redelivered {
			t.Errorf("the pause cost %s a delivery", d.Message.ID)
		}
	}
}

func limitKept(t *testing.T, f *Fixture) {
	const total = 60
	f.Seed(t, total)
	r := Open(t, f.Source, 8)
	unsettled := r.Take(8)
	r.Quiet()
	r.Ack(unsettled[2:5]...)
	unsettled = append(slices.Delete(unsettled, 2, 5), r.Take(3)...)
	Count(t, "messages left at the broker", f.Waiting, total-11)

	// Under a lower limit, settling brings nothing until there is room.
	r.Limit(4)
	r.Ack(unsettled[:4]...)
	r.Quiet()
	r.Ack(unsettled[4:]...)
	unsettled = r.Take(4)
	Count(t, "messages left under a lower limit", f.Waiting, total-15)

	r.Limit(20)
	r.Ack(unsettled...)
	r.Take(20)
	r.Quiet()
	Count(t, "messages left under a higher limit", f.Waiting, total-35)
}

func stop(t *testing.T, f *Fixture) {
	f.Seed(t, 10)
	r := Open(t, f.Source, 4)
	Count(t, "messages left at the broker", f.Waiting, 6)
	r.Stop()
	sent, err := r.receive(waitTimeout, never)
	if !is[broker.Exhausted](err) || len(sent) != 4 {
		t.Fatalf("after Stop: %q and error %v, want the 4 that were sent and Exhausted", IDs(sent), err)
	}
	r.Ack(sent...)
	r.End()
	next := Open(t, f.Source, Window)
	for _, d := range next.Take(6) {
		if d.Redelivered {
			t.Errorf("%s was delivered after Stop, or its ack was lost", d.Message.ID)
		}
	}
	next.Quiet()
}

// stopUnderLoad stops sessions just after their acks, while the broker is refilling the window.
func stopUnderLoad(t *testing.T, f *Fixture) {
	const total, window = 400, 32
	f.Seed(t, total)
	for got := 0; got < total; {
		r := Open(t, f.Source, window)
		var err error
		for round := 0; err == nil; round++ {
			var batch []*broker.Delivery
			batch, err = r.receive(waitTimeout, func(got []*broker.Delivery) bool { return len(got) > 0 })
			for _, d := range batch {
				if d.Redelivered {
					t.Fatalf("a stop cost %s a delivery", d.Message.ID)
				}
				r.Ack(d)
				runtime.Gosched() // so that this ack leaves before the limit does
			}
			got += len(batch)
			if round == 2 || got == total {
				r.Stop()
			}
		}
		if !is[broker.Exhausted](err) {
			t.Fatalf("after %d of %d messages: %v, want Exhausted", got, total, err)
		}
		r.End()
	}
}

// LargeBodies checks that a backlog of three byte windows all arrives, and that
// the bytes that are unsettled at once exceed most by no more than one message.
func LargeBodies(t *testing.T, f *Fixture, most int) {
	const size = 1_000_000
	body, p := make([]byte, size), Start(t, f.Output)
	jobs := Jobs("m", 3*broker.WindowBytes/size, f.Address)
	for _, job := range jobs {
		job.Message.Body = body
		Confirmed(t, p.Publish(job)...)
	}
	r := Open(t, f.Source, Window)
	var all []*broker.Delivery
	for len(all) < len(jobs) {
		unsettled := append(r.TakeAtLeast(1), r.takeAll()...)
		if len(unsettled)*size > most+size {
			t.Fatalf("%d bodies of %d bytes are unsettled at once", len(unsettled), size)
		}
		r.Ack(unsettled...)
		all = append(all, unsettled...)
	}
	if ids := IDs(all); len(slices.Compact(ids)) != len(all) || len(all) != len(jobs) {
		t.Fatalf("received %q, want each of %d once", IDs(all), len(jobs))
	}
}

// ChangingShare checks that a source with a backlog comes to hold two thirds or more of what its share allows,
// whether that has grown or shrunk, and that no change makes it deliver a message twice.
func ChangingShare(t *testing.T, f *Fixture) {
	const rounds = 3
	shares := []int{8, Window / 2, 16, Window, 4}
	f.Seed(t, rounds*len(shares)*Window)
	r := Open(t, f.Source, 0)
	var unsettled []*broker.Delivery
	for _, share := range shares {
		r.SetDemand(broker.Demand{Limit: Window, Share: broker.Window{Messages: share, Bytes: broker.WindowBytes}})
		// A source may first use up what it had asked for under the share before.
		for settled := 0; len(unsettled) > share || len(unsettled) < share*2/3; settled += len(unsettled) {
			if settled > rounds*Window {
				t.Fatalf("%d deliveries are unsettled, want the share of %d", len(unsettled), share)
			}
			r.Ack(unsettled...)
			unsettled = append(r.TakeAtLeast(1), r.takeAll()...)
			if i := slices.IndexFunc(unsettled, func(d *broker.Delivery) bool { return d.Redelivered }); i >= 0 {
				t.Fatalf("%s was delivered twice", unsettled[i].Message.ID)
			}
		}
	}
}
