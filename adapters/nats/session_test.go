package nats_test

import (
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"wasmrouter/engine/broker"
	"wasmrouter/test/contract"
)

func TestAnEmptyMessageWithAStatusHeaderIsAMessage(t *testing.T) {
	t.Parallel()
	f := newFixture(t, contract.Options{})
	statuses := []string{"409", "404", "408", "100", "503"}
	for _, status := range statuses {
		_, err := f.js.PublishMsg(t.Context(), &natsgo.Msg{
			Subject: f.Address, Header: natsgo.Header{"Status": {status}, "Description": {"Consumer Deleted"}},
		})
		contract.Must(t, err)
	}
	r := contract.Open(t, f.Source, contract.Window)
	got := r.Take(len(statuses))
	for i, d := range got {
		status, _ := d.Message.Headers.Get("Router-Original-Status")
		if status.Literal() != statuses[i] || len(d.Message.Body) != 0 || d.Failure != nil || d.Sequence != uint64(i+1) {
			t.Errorf("delivery %d is %+v of %+v, want status %s", i, d, d.Message, statuses[i])
		}
	}
	r.Ack(got...)
	r.End()
	contract.Remain(t, f.Source)
}

func TestNakWithDelayBringsTheMessageBackAfterItsDelay(t *testing.T) {
	t.Parallel()
	f := newFixture(t, contract.Options{})
	f.Seed(t, 1)
	r := contract.Open(t, f.Source, 1)
	first := r.Take(1)[0]
	const delay = 400 * time.Millisecond
	began := time.Now()
	r.Settle([]broker.Settlement{{Tag: first.Tag, Action: broker.NakWithDelay, Delay: delay}})
	again := r.Take(1)[0]
	if waited := time.Since(began); waited < delay || !again.Redelivered || again.ProgressKey != first.Identity {
		t.Errorf("after %s came %+v, want %+v again after %s", waited, again, first, delay)
	}
}

func TestLargeBodiesStayWithinTheByteWindow(t *testing.T) {
	t.Parallel()
	contract.LargeBodies(t, newFixture(t, contract.Options{}).Fixture, broker.WindowBytes)
}

func TestABodyOverMaxPayloadIsNotSent(t *testing.T) {
	t.Parallel()
	f := newFixture(t, contract.Options{})
	jobs := contract.Jobs("m", 2, f.Address)
	jobs[0].Message.Body = make([]byte, f.js.Conn().MaxPayload()) // the headers take it over
	e := contract.Start(t, f.Output).Publish(jobs...)
	contract.Expect(t, e[0], broker.Rejected, broker.NotSent, broker.Oversized)
	contract.Confirmed(t, e[1])
}

func TestASessionFollowsItsShare(t *testing.T) {
	t.Parallel()
	contract.ChangingShare(t, newFixture(t, contract.Options{}).Fixture)
}
