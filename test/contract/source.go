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

func redelivered(t *testing.T, b *Fixture) {
	b.Seed(t, 5)
	r := Open(t, b.Source, Window)
	first := r.Take(5)
	r.End()
	identities := map[message.Identity]string{}
	for _, d := range first {
		identities[d.Identity] = d.Message.ID
		if d.Redelivered {
			t.Errorf("%s is marked redelivered the first time", d.Message.ID)
		}
	}
	for _, d := range Remain(t, b.Source, first...) {
		if !d.Redelivered || identities[d.Identity] != d.Message.ID {
			t.Errorf("%s came back with Redelivered %t and the identity of %q", d.Message.ID, d.Redelivered, identities[d.Identity])
		}
	}
}

// cutWhileHeld allows a session to survive the cut or to end.
func cutWhileHeld(t *testing.T, b *Fixture) {
	b.Seed(t, 4)
	r := Open(t, b.Source, Window)
	held := r.Take(4)
	b.Link.Cut()
	_, err := r.receive(patience, never)
	if !is[broker.Interrupted](err) && !is[broker.Ended](err) {
		t.Fatalf("Receive on a cut link returned %v", err)
	}
	r.Ack(held[:2]...)
	b.Link.Restore()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if is[broker.Interrupted](err) {
		for event := broker.SessionEvent(nil); event != (broker.Recovered{}); {
			event, err = r.Receive(ctx)
			Must(t, err)
			if ended, ok := event.(broker.Ended); ok {
				t.Fatalf("the session ended after an interruption: %v", ended.Err)
			}
		}
		held = held[2:] // a session that lives owes the acks
	}
	r.End()
	awaitPrepare(t, b, true)
	Remain(t, b.Source, held...)
}

func settledOnce(t *testing.T, b *Fixture) {
	b.Seed(t, 10)
	r := Open(t, b.Source, Window)
	d := r.Take(10)
	r.Ack(d[7], d[0], d[4])
	r.Ack(d[1], d[9], d[2])
	r.End()
	Remain(t, b.Source, d[3], d[5], d[6], d[8])
}

func intact(t *testing.T, b *Fixture) {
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
	jobs := Jobs("m", 3, b.Address)
	for i, body := range [][]byte{nil, {0, 0xff, '\r', '\n'}, []byte("支払い")} {
		m := jobs[i].Message
		m.Headers, m.Properties, m.Body = headers, properties, body
	}
	Confirmed(t, Start(t, b.Output).Publish(jobs...)...)
	for i, d := range Open(t, b.Source, Window).Take(len(jobs)) {
		got, want := d.Message, jobs[i].Message
		sameHeaders := slices.EqualFunc(got.Headers, headers, func(a, b message.Header) bool {
			return a.Name == b.Name && a.Value.Kind() == b.Value.Kind() && a.Value.Literal() == b.Value.Literal()
		})
		if d.Failure != nil || got.ID != want.ID || got.Subject != b.Address || !sameHeaders ||
			got.Properties != properties || !bytes.Equal(got.Body, want.Body) {
			t.Errorf("received %+v with failure %v\nwant     %+v", got, d.Failure, want)
		}
	}
}

func limitZero(t *testing.T, b *Fixture) {
	b.Seed(t, 6)
	r := Open(t, b.Source, 0)
	r.Quiet()
	Count(t, "messages left before any limit", b.Waiting, 6)
	r.Limit(3)
	held := r.Take(3)
	r.Limit(0)
	r.Ack(held...)
	r.Quiet()
	Count(t, "messages left in the pause", b.Waiting, 3)
	r.Limit(3)
	for _, d := range r.Take(3) {
		if d.Redelivered {
			t.Errorf("the pause cost %s a delivery", d.Message.ID)
		}
	}
}

func limitKept(t *testing.T, b *Fixture) {
	const total = 60
	b.Seed(t, total)
	r := Open(t, b.Source, 8)
	held := r.Take(8)
	r.Quiet()
	r.Ack(held[2:5]...)
	held = append(slices.Delete(held, 2, 5), r.Take(3)...)
	Count(t, "messages left at the broker", b.Waiting, total-11)

	// Under a lower limit, settling brings nothing until there is room.
	r.Limit(4)
	r.Ack(held[:4]...)
	r.Quiet()
	r.Ack(held[4:]...)
	held = r.Take(4)
	Count(t, "messages left under a lower limit", b.Waiting, total-15)

	r.Limit(20)
	r.Ack(held...)
	r.Take(20)
	r.Quiet()
	Count(t, "messages left under a higher limit", b.Waiting, total-35)
}

func stop(t *testing.T, b *Fixture) {
	b.Seed(t, 10)
	r := Open(t, b.Source, 4)
	Count(t, "messages left at the broker", b.Waiting, 6)
	r.Stop()
	sent, err := r.receive(patience, never)
	if !is[broker.Exhausted](err) || len(sent) != 4 {
		t.Fatalf("after Stop: %q and error %v, want the 4 that were sent and Exhausted", IDs(sent), err)
	}
	r.Ack(sent...)
	r.End()
	next := Open(t, b.Source, Window)
	for _, d := range next.Take(6) {
		if d.Redelivered {
			t.Errorf("%s was delivered after Stop, or its ack was lost", d.Message.ID)
		}
	}
	next.Quiet()
}

// stopInFlow stops sessions just after their acks, while the broker is refilling the window.
func stopInFlow(t *testing.T, b *Fixture) {
	const total, window = 400, 32
	b.Seed(t, total)
	for got := 0; got < total; {
		r := Open(t, b.Source, window)
		var err error
		for round := 0; err == nil; round++ {
			var batch []*broker.Delivery
			batch, err = r.receive(patience, func(got []*broker.Delivery) bool { return len(got) > 0 })
			for _, d := range batch {
				if d.Redelivered {
					t.Fatalf("a stop cost %s a delivery", d.Message.ID)
				}
				r.Ack(d)
				runtime.Gosched() // so that this ack leaves before the limit does
			}
			if got += len(batch); round == 2 || got == total {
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
// the bytes held at once exceed most by no more than one message.
func LargeBodies(t *testing.T, b *Fixture, most int) {
	const size = 1_000_000
	body, p := make([]byte, size), Start(t, b.Output)
	jobs := Jobs("m", 3*broker.WindowBytes/size, b.Address)
	for _, job := range jobs {
		job.Message.Body = body
		Confirmed(t, p.Publish(job)...)
	}
	r := Open(t, b.Source, Window)
	var all []*broker.Delivery
	for len(all) < len(jobs) {
		held := append(r.TakeAtLeast(1), r.gather()...)
		if len(held)*size > most+size {
			t.Fatalf("%d bodies of %d bytes are held at once", len(held), size)
		}
		r.Ack(held...)
		all = append(all, held...)
	}
	if ids := IDs(all); len(slices.Compact(ids)) != len(all) || len(all) != len(jobs) {
		t.Fatalf("received %q, want each of %d once", IDs(all), len(jobs))
	}
}
