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

func (s *server) namesVersion2(err error, what string) {
	s.Helper()
	expectEqual(s, "the refusal", *expectError[*store.NewerError](s, err), store.NewerError{What: what, Version: 2})
}

func TestANewerOperationIsLeftUntouched(t *testing.T) {
	s := newServer(t)
	ann := s.process("ann")
	recording, ending := ann.begin("op", "orders"), s.process("bob").begin("op", "orders")
	defer s.storeRaw("$KV.test_journal.op.op", newer)()
	_, cancelErr := ann.Cancel(t.Context(), "op")
	_, listErr := ann.List(t.Context())
	recordErr := recording.Record(t.Context(), done(1))
	for _, err := range []error{
		cancelErr, listErr, recordErr, ending.End(t.Context(), operation.Completed, done(1)), ann.try("op", "orders"), ann.try("rival", "orders"),
	} {
		s.namesVersion2(err, "operation op")
	}
	s.expectLost(recording, recordErr)
}

func TestANewerRouteEntryIsLeftUntouched(t *testing.T) {
	s := newServer(t)
	ann := s.process("ann")
	ann.begin("makes-the-bucket")
	defer s.storeRaw("$KV.test_journal."+ordersKey, newer)()
	s.namesVersion2(ann.try("op", "orders"), `the journal's entry for route "orders"`)
}

func TestADamagedOperationIsLeftUntouched(t *testing.T) {
	s := newServer(t)
	ann := s.process("ann")
	ann.begin("op", "orders")
	defer s.storeRaw("$KV.test_journal.op.op", []byte(`{"version":1,"id":"op"}`))()
	if err := ann.try("rival", "orders"); err == nil || !strings.Contains(err.Error(), "operation op is damaged") {
		t.Errorf("taking the route of a damaged operation: %v", err)
	}
}

func TestANewerEntryOfAttemptsIsLeftUntouched(t *testing.T) {
	s := newServer(t)
	attemptStore, subject := s.attemptStore()
	defer s.storeRaw(subject, newer)()
	_, err := attemptStore.Load(t.Context(), d)
	saved := attemptStore.Schedule(t.Context(), d, broker.Progress{Attempts: 1}, 0)
	expectEqual(s, "the save", saved.Outcome, broker.Rejected)
	for _, detail := range []string{expectError[*message.Failure](s, err).Detail, saved.Detail} {
		if !strings.Contains(detail, "format version 2") {
			t.Errorf("%q does not name the version", detail)
		}
	}
	must(t, attemptStore.Forget(t.Context(), d.ProgressKey))
}

func TestANewerRecordIsNeitherSentNorPurged(t *testing.T) {
	s := newServer(t)
	parked, ann := s.parkingStore(), s.process("ann")
	s.storeRaw(parkedSubject, s.sample("parking", "parked.record"))
	defer s.storeRaw(parkedSubject, newer)()
	ann.Clock.After = time.After
	var skipped []error
	job := operation.Job{
		Lease: ann.begin("op", "orders"), Log: parked.Log, Items: operation.ParkedItems(parked, parking.Selection{}, parking.SummaryOnly),
		Limiter: rate.NewLimiter(rate.Inf, 1), Progressed: func(operation.Progress) {}, Skipped: func(err error) { skipped = append(skipped, err) },
	}
	must(t, job.Run(t.Context()))
	expectEqual(s, "records purged", job.Lease.Operation().Progress.Done, 1)
	for _, err := range operation.ParkedItems(parked, parking.Selection{}, parking.Whole)(t.Context(), "orders") {
		skipped = append(skipped, err)
	}
	expectEqual(s, "refusals", len(skipped), 2)
	for _, err := range skipped {
		s.namesVersion2(err, "parked record 2")
	}
}
