package delivery

import (
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// BenchmarkMessage takes 1 KiB messages through the pipeline and the machine, 64 at a time, to one output that confirms.
func BenchmarkMessage(b *testing.B) {
	const batch = 64
	s := newScript(b, Options{})
	s.step()
	p := pipeline.New(s.rules, pipeline.Guests{})
	d := &broker.Delivery{Message: &message.Message{ID: "id", Subject: "orders.new", Body: make([]byte, 1024)}}
	results, answers := make([]*pipeline.Result, batch), make([]broker.Result, batch)
	b.ReportAllocs()
	for n := 0; n < b.N; n += batch {
		for i := range results {
			results[i], _ = p.Process(b.Context(), d)
		}
		for i, publish := range s.Step(time.Time{}, Received{Results: results}).Publishes {
			answers[i] = broker.Result{Job: publish.Job, Evidence: confirm}
		}
		if settled := len(s.Step(time.Time{}, Published{Results: answers}).Settlements); settled != batch {
			b.Fatalf("%d of %d were settled", settled, batch)
		}
	}
}
