package journal

import (
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/operation"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

// newer has fields of other types, which must not make it look damaged.
var newer = []byte(`{"version":2,"id":[],"route":{},"attempts":"many","operation":7}`)

func (b *bed) namesVersion2(err error, what string) {
	b.Helper()
	same(b, "the refusal", *refused[*store.NewerError](b, err), store.NewerError{What: what, Version: 2})
}

func TestANewerOperationIsLeftUntouched(t *testing.T) {
	b := newBed(t)
	ann := b.process("ann")
	recording, ending := ann.begin("op", "orders"), b.process("bob").begin("op", "orders")
	defer b.plant("$KV.test_journal.op.op", newer)()
	_, cancelErr := ann.Cancel(t.Context(), "op")
	_, listErr := ann.List(t.Context())
	recordErr := recording.Record(t.Context(), done(1))
	for _, err := range []error{
		cancelErr, listErr, recordErr, ending.End(t.Context(), operation.Completed, done(1)), ann.try("op", "orders"), ann.try("rival", "orders"),
	} {
		b.namesVersion2(err, "operation op")
	}
	b.lost(recording, recordErr)
}

func TestANewerRouteEntryIsLeftUntouched(t *testing.T) {
	b := newBed(t)
	ann := b.process("ann")
	ann.begin("makes-the-bucket")
	defer b.plant("$KV.test_journal."+ordersKey, newer)()
	b.namesVersion2(ann.try("op", "orders"), `the journal's entry for route "orders"`)
}

func TestADamagedOperationIsLeftUntouched(t *testing.T) {
	b := newBed(t)
	ann := b.process("ann")
	ann.begin("op", "orders")
	defer b.plant("$KV.test_journal.op.op", []byte(`{"version":1,"id":"op"}`))()
	if err := ann.try("rival", "orders"); err == nil || !strings.Contains(err.Error(), "operation op is damaged") {
		t.Errorf("taking the route of a damaged operation: %v", err)
	}
}

func TestANewerEntryOfAttemptsIsLeftUntouched(t *testing.T) {
	b := newBed(t)
	ledger, subject := b.ledger()
	defer b.plant(subject, newer)()
	_, err := ledger.Load(t.Context(), d)
	saved := ledger.Schedule(t.Context(), d, broker.Progress{Attempts: 1}, 0)
	same(b, "the save", saved.Outcome, broker.Rejected)
	for _, detail := range []string{refused[*message.Failure](b, err).Detail, saved.Detail} {
		if !strings.Contains(detail, "format version 2") {
			t.Errorf("%q does not name the version", detail)
		}
	}
	must(t, ledger.Forget(t.Context(), d.ProgressKey))
}

func TestANewerRecordIsNeitherSentNorPurged(t *testing.T) {
	b := newBed(t)
	lot, ann := b.lot(), b.process("ann")
	b.plant(parkedSubject, b.sample("parked.record"))
	defer b.plant(parkedSubject, newer)()
	ann.Clock.After = time.After
	var skipped []error
	job := operation.Job{
		Lease: ann.begin("op", "orders"), Log: lot.Log, Items: operation.ParkedItems(lot, parking.Selection{}, parking.SummaryOnly),
		Limiter: rate.NewLimiter(rate.Inf, 1), Progressed: func(operation.Progress) {}, Skipped: func(err error) { skipped = append(skipped, err) },
	}
	must(t, job.Run(t.Context()))
	same(b, "records purged", job.Lease.Operation().Progress.Done, 1)
	for _, err := range operation.ParkedItems(lot, parking.Selection{}, parking.Whole)(t.Context(), "orders") {
		skipped = append(skipped, err)
	}
	same(b, "refusals", len(skipped), 2)
	for _, err := range skipped {
		b.namesVersion2(err, "parked record 2")
	}
}
