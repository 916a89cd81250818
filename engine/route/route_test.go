package route

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	"wasmrouter/internal/mailbox"
)

// inMemory is a source with a fixed list of messages, an output that confirms everything, and a store.
type inMemory struct {
	ids []string

	mu        sync.Mutex
	delivered []string
	parked    map[string]*delivery.Undelivered
}

var confirm = broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent}

func (*inMemory) Prepare(context.Context) error { return nil }
func (*inMemory) Retrier() broker.RetryQueues   { return nil }
func (*inMemory) Inspect(context.Context) (broker.Capabilities, error) {
	return broker.Capabilities{}, nil
}

func (b *inMemory) Open(context.Context) (broker.Session, error) {
	session := broker.NewSessionQueue()
	for i, id := range b.ids {
		session.Deliver(&broker.Delivery{Tag: uint64(i), Message: &message.Message{ID: id, Subject: "s"}})
	}
	session.Report(broker.Exhausted{})
	session.Serve(func() error {
		<-session.Closing()
		return nil
	})
	return session, nil
}

func (b *inMemory) Publish(ctx context.Context, jobs *mailbox.Box[*broker.Job], to broker.Reporter) {
	for {
		select {
		case <-jobs.Ready():
		case <-ctx.Done():
			return
		}
		for _, job := range jobs.Take() {
			b.delivered = append(b.delivered, job.Message.ID)
			to.Results([]broker.Result{{Job: job, Evidence: confirm}})
		}
	}
}

func (b *inMemory) Park(_ context.Context, u *delivery.Undelivered) broker.Evidence {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.parked[u.Delivery.Message.ID] = u
	return confirm
}

// funcGuest calls before, and then sends every message but "refused" to the output. Its policy is to park.
type funcGuest struct {
	before func(pipeline.Role, *message.Message) error
}

func (funcGuest) Digest() string { return "" }

func (g funcGuest) Classify(_ context.Context, m *message.Message) (pipeline.Verdict, error) {
	if m.ID == "refused" {
		return pipeline.Verdict{Choice: pipeline.Refuse}, nil
	}
	return pipeline.Verdict{Outputs: []string{"out"}}, g.before(pipeline.ClassifyRole, m)
}

func (g funcGuest) Decide(_ context.Context, c pipeline.FailedMessage) (pipeline.PolicyDecision, error) {
	return pipeline.PolicyDecision{}, g.before(pipeline.PolicyRole, c.Message)
}

func runInMemory(t *testing.T, guest funcGuest, ids ...string) *inMemory {
	t.Helper()
	b := &inMemory{ids: ids, parked: map[string]*delivery.Undelivered{}}
	route := &Route{
		Rules:  &config.Rules{Name: "r", Outputs: []config.OutputRule{{Name: "out", Address: mustTemplate(t, "{subject}")}}, Attempts: 1, Delays: []time.Duration{time.Second}, InFlight: 8},
		Source: b, Outputs: []broker.Output{b}, Parker: b, Classifier: guest, Policy: guest, Log: slog.New(slog.DiscardHandler),
	}
	route.Run(t.Context())
	return b
}

func TestPanicParksOnlyItsMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := runInMemory(t, funcGuest{func(role pipeline.Role, m *message.Message) error {
			if m.ID == "bad" || m.ID == "refused" {
				panic("in " + string(role))
			}
			return nil
		}}, "before", "bad", "refused", "after")
		if got := strings.Join(b.delivered, " "); got != "before after" || len(b.parked) != 2 {
			t.Fatalf("delivered %q, parked %v", got, b.parked)
		}
		if f := b.parked["bad"].Failure; f.Reason != message.InternalError || !strings.Contains(f.Detail, "in classify") {
			t.Errorf("the classifier's panic was parked as %v", &f)
		}
		if f := b.parked["refused"].Failure; f.Reason != message.Refused || !strings.Contains(f.Detail, "in dead_letter_policy") {
			t.Errorf("the policy's panic was parked as %v", &f)
		}
	})
}

func TestGuestThatCannotStartIsNotChargedToTheMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		b := runInMemory(t, funcGuest{func(role pipeline.Role, _ *message.Message) error {
			if outage := map[pipeline.Role]time.Duration{pipeline.ClassifyRole: time.Minute, pipeline.PolicyRole: 2 * time.Minute}[role]; time.Since(began) < outage {
				return &broker.OutageError{Cause: broker.Unreachable, Err: errors.New("no instance")}
			}
			return nil
		}}, "refused", "healthy")
		if len(b.delivered) != 1 || len(b.parked) != 1 {
			t.Fatalf("delivered %q, parked %v", b.delivered, b.parked)
		}
		if u := b.parked["refused"]; u.Progress.Attempts != 1 || strings.Contains(u.Failure.Detail, "no instance") {
			t.Errorf("parked after %d attempts as %v", u.Progress.Attempts, &u.Failure)
		}
	})
}
