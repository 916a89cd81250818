package journal

import (
	"encoding/json"
	"strings"
	"testing"

	"wasmrouter/engine/operation"
)

func TestARepairLeasesBothRoutesAndIsNotResumedWithoutItsEdits(t *testing.T) {
	s := newServer(t)
	ann, bob := s.process("ann"), s.process("bob")
	op := redrive("fix", "old")
	op.Repair = operation.Repair{Set: []string{"body.n=1"}, Through: "new"}
	lease, err := ann.Begin(t.Context(), op)
	must(t, err)
	bob.duringSleep = func() { must(t, lease.Record(t.Context(), done(1))) }
	for _, route := range []string{"old", "new"} {
		expectEqual(s, "the route", expectError[*operation.LeasedError](s, bob.try("rival-"+route, route)).Route, route)
	}
	bob.duringSleep = nil

	// The first release reads version 1, and resumes only under the stored verb. When it revokes a lease, it drops the fields that it does not know.
	stored, err := s.bucket().Get(t.Context(), "op.fix")
	must(t, err)
	var fields map[string]any
	must(t, json.Unmarshal(stored.Value(), &fields))
	expectEqual(s, "the stored version and verb", []any{fields["version"], fields["verb"]}, []any{1.0, "redrive/2"})
	delete(fields, "repair")
	fields["state"] = operation.Interrupted
	rewritten, err := json.Marshal(fields)
	must(t, err)
	defer s.storeRaw("$KV.test_journal.op.fix", rewritten)()
	if err := bob.try("fix", "old"); err == nil || !strings.Contains(err.Error(), "an older router has rewritten") {
		t.Errorf("resuming without the edits: %v", err)
	}
	bob.begin("next", "old", "new")
}
