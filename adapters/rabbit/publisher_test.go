package rabbit_test

import (
	"strings"
	"testing"

	"wasmrouter/engine/broker"
	"wasmrouter/test/contract"
)

func TestReturnsAreMatchedToTheirOwnPublish(t *testing.T) {
	t.Parallel()
	b := newBed(t, contract.Options{})
	p := contract.Start(t, b.Output)
	const windows = 4
	for range windows {
		jobs := contract.Jobs("m", contract.Window, b.Address, b.Unroutable)
		for _, job := range jobs {
			job.Message = jobs[0].Message // nothing of the message's own tells them apart
		}
		for i, e := range p.Publish(jobs...) {
			if jobs[i].Address == b.Address {
				contract.Confirmed(t, e)
			} else {
				contract.Expect(t, e, broker.Rejected, broker.WasSent, broker.NoRoute)
			}
		}
	}
	contract.Count(t, "messages in the queue", b.Waiting, windows*contract.Window/2)
}

func TestEveryNackIsSeenBesideAHealthyQueue(t *testing.T) {
	t.Parallel()
	b := newBed(t, contract.Options{})
	b.declare("full", 1)
	p := contract.Start(t, b.Output)
	contract.Confirmed(t, p.Publish(contract.Jobs("filler", 1, "full")...)...)
	jobs := contract.Jobs("m", contract.Window, b.Address, "full")
	for i, e := range p.Publish(jobs...) {
		if jobs[i].Address == b.Address {
			contract.Confirmed(t, e)
			continue
		}
		contract.Expect(t, e, broker.Rejected, broker.WasSent, broker.Nacked)
		if !e.Partial {
			t.Fatal("a nack through an exchange is not marked partial")
		}
	}
	contract.Count(t, "messages in the healthy queue", b.Waiting, contract.Window/2)
}

func TestAnOversizedBodyIsBlamedOnlyWhenItIsAlone(t *testing.T) {
	t.Parallel()
	b := newBed(t, contract.Options{})
	limit := 16 << 20
	if version, _ := b.conn.Properties["version"].(string); strings.HasPrefix(version, "3.") {
		limit = 128 << 20
	}
	p := contract.Start(t, b.Output)
	jobs := contract.Jobs("m", 3, b.Address)
	jobs[0].Message.Body = make([]byte, limit+1)
	for _, e := range p.Publish(jobs...) {
		if e.Outcome == broker.Confirmed || e.Cause != broker.ChannelClosed {
			t.Fatalf("in company: %+v, want a suspect", e)
		}
	}
	contract.Expect(t, p.Publish(new(*jobs[0]))[0], broker.Rejected, broker.WasSent, broker.Oversized)
	contract.Confirmed(t, p.Publish(new(*jobs[1]), new(*jobs[2]))...)
	contract.Count(t, "messages in the queue", b.Waiting, 2)
}
