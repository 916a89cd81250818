package engine

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"wasmrouter/engine/mailbox"
)

// inMemory is a source with a fixed list of messages, an output that confirms everything, and a store.
type inMemory struct {
	ids       []string
	exhausted bool

	mu        sync.Mutex
	delivered []string
	parked    map[string]*Undelivered
}

func (*inMemory) Prepare(context.Context) error           { return nil }
func (b *inMemory) Open(context.Context) (Session, error) { return b, nil }
func (*inMemory) Limit(int)                               {}
func (*inMemory) Settle([]Settlement)                     {}
func (*inMemory) Close(context.Context)                   {}

func (b *inMemory) Receive(ctx context.Context) (batch []*Delivery, err error) {
	for i, id := range b.ids {
		batch = append(batch, &Delivery{Tag: uint64(i), Message: &Envelope{ID: id, Subject: "s"}})
	}
	b.ids = nil
	switch {
	case len(batch) > 0:
		return batch, nil
	case !b.exhausted:
		b.exhausted = true
		return nil, io.EOF
	}
	<-ctx.Done()
	return nil, ctx.Err()
}

func (b *inMemory) Publish(ctx context.Context, jobs *mailbox.Box[*Job], report func(...Result)) {
	for {
		select {
		case <-jobs.Ready():
		case <-ctx.Done():
			return
		}
		for _, job := range jobs.Take() {
			b.delivered = append(b.delivered, job.Message.ID)
			report(Result{Job: job, Evidence: confirm})
		}
	}
}

func (b *inMemory) Park(_ context.Context, u *Undelivered) Evidence {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.parked[u.Delivery.Message.ID] = u
	return confirm
}

// funcGuest calls before, and then sends every message but "refused" to the output. Its policy is to park.
type funcGuest struct{ before func(Role, *Envelope) error }

func (funcGuest) Digest() string { return "" }

func (g funcGuest) Classify(_ context.Context, m *Envelope) (Verdict, error) {
	if m.ID == "refused" {
		return Verdict{Choice: Refuse}, nil
	}
	return Verdict{Outputs: []string{"out"}}, g.before(ClassifyRole, m)
}

func (g funcGuest) Rule(_ context.Context, c Case) (Ruling, error) {
	return Ruling{}, g.before(PolicyRole, c.Message)
}

func runInMemory(t *testing.T, guest funcGuest, ids ...string) *inMemory {
	t.Helper()
	address, err := ParseTemplate("{subject}", SubjectSyntax)
	if err != nil {
		t.Fatal(err)
	}
	b := &inMemory{ids: ids, parked: map[string]*Undelivered{}}
	route := &Route{
		Rules:  &Rules{Name: "r", Outputs: []OutputRule{{Name: "out", Address: address}}, Attempts: 1, Delays: []time.Duration{time.Second}, InFlight: 8},
		Source: b, Outputs: []Output{b}, Parker: b, Classifier: guest, Policy: guest, Log: slog.New(slog.DiscardHandler),
	}
	route.Run(t.Context())
	return b
}

func TestPanicParksOnlyItsMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := runInMemory(t, funcGuest{func(role Role, m *Envelope) error {
			if m.ID == "bad" || m.ID == "refused" {
				panic("in " + string(role))
			}
			return nil
		}}, "before", "bad", "refused", "after")
		if got := strings.Join(b.delivered, " "); got != "before after" || len(b.parked) != 2 {
			t.Fatalf("delivered %q, parked %v", got, b.parked)
		}
		if f := b.parked["bad"].Failure; f.Reason != InternalError || !strings.Contains(f.Detail, "in classify") {
			t.Errorf("the classifier's panic was parked as %v", &f)
		}
		if f := b.parked["refused"].Failure; f.Reason != Refused || !strings.Contains(f.Detail, "in dead_letter_policy") {
			t.Errorf("the policy's panic was parked as %v", &f)
		}
	})
}

func TestGuestThatCannotStartIsNotChargedToTheMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		b := runInMemory(t, funcGuest{func(role Role, _ *Envelope) error {
			if outage := map[Role]time.Duration{ClassifyRole: time.Minute, PolicyRole: 2 * time.Minute}[role]; time.Since(began) < outage {
				return &Outage{Cause: Unreachable, Err: errors.New("no instance")}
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
