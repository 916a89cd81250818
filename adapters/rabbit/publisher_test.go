package rabbit_test

import (
	"strings"
	"testing"

	"wasmrouter/engine/broker"
	"wasmrouter/test/contract"
)

func TestReturnsAreMatchedToTheirOwnPublish(t *testing.T) {
	t.Parallel()
	f := newFixture(t, contract.Options{})
	p := contract.Start(t, f.Output)
	const windows = 4
	for range windows {
		jobs := contract.Jobs("m", contract.Window, f.Address, f.Unroutable)
		for _, job := range jobs {
			job.Message = jobs[0].Message // nothing of the message's own tells them apart
		}
		for i, e := range p.Publish(jobs...) {
			if jobs[i].Address == f.Address {
				contract.Confirmed(t, e)
			} else {
				contract.Expect(t, e, broker.Rejected, broker.WasSent, broker.NoRoute)
			}
		}
	}
	contract.Count(t, "messages in the queue", f.Waiting, windows*contract.Window/2)
}

func TestEveryNackIsSeenBesideAHealthyQueue(t *testing.T) {
	t.Parallel()
	f := newFixture(t, contract.Options{})
	f.declare("full", 1)
	p := contract.Start(t, f.Output)
	contract.Confirmed(t, p.Publish(contract.Jobs("filler", 1, "full")...)...)
	jobs := contract.Jobs("m", contract.Window, f.Address, "full")
	for i, e := range p.Publish(jobs...) {
		if jobs[i].Address == f.Address {
			contract.Confirmed(t, e)
			continue
		}
		contract.Expect(t, e, broker.Rejected, broker.WasSent, broker.Nacked)
		if !e.Partial {
			t.Fatal("a nack through an exchange is not marked partial")
		}
	}
	contract.Count(t, "messages in the healthy queue", f.Waiting, contract.Window/2)
}

func TestAnOversizedBodyIsRejectedOnlyWhenItIsAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, contract.Options{})
	limit := 16 << 20
	if version, _ := f.conn.Properties["version"].(string); strings.HasPrefix(version, "3.") {
		limit = 128 << 20
	}
	p := contract.Start(t, f.Output)
	jobs := contract.Jobs("m", 3, f.Address)
	jobs[0].Message.Body = make([]byte, limit+1)
	for _, e := range p.Publish(jobs...) {
		if e.Outcome == broker.Confirmed || e.Cause != broker.ChannelClosed {
			t.Fatalf("with other publishes: %+v, want channel_closed", e)
		}
	}
	contract.Expect(t, p.Publish(new(*jobs[0]))[0], broker.Rejected, broker.WasSent, broker.Oversized)
	contract.Confirmed(t, p.Publish(new(*jobs[1]), new(*jobs[2]))...)
	contract.Count(t, "messages in the queue", f.Waiting, 2)
}
