package operation

import (
	"encoding/json"
	"strings"
	"time"

	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

// guardSuffix ends the stored verb of an operation that the first release would resume wrongly, since it ignores fields that
// it does not know. That release resumes no operation of another verb. A higher format version would stop it too,
// but it could then run nothing on the operation's routes, even after the operation had ended.
const guardSuffix = "/2"

// needsGuard reports whether the operation has edits or selectors that the first release does not know.
func (op *Operation) needsGuard() bool {
	return !op.Repair.IsZero() || op.Verb == Replay && op.Selection.Where != "" || hasLaterSelectors(op.Selection)
}

// hasLaterSelectors clears the selectors of the first release, so that any which is added to Selection counts.
func hasLaterSelectors(sel parking.Selection) bool {
	sel.Kind, sel.Since, sel.Until, sel.IDs, sel.Where, sel.Span = store.Kind{}, time.Time{}, time.Time{}, nil, "", nil
	sel.Now = time.Time{} // that release can do without it
	rest, err := json.Marshal(sel)
	return err != nil || string(rest) != "{}"
}

// lostFields reports whether the first release has rewritten a guarded entry, as it does to take away an expired lease.
// Such an operation keeps the suffix on its verb, so that no request matches it.
func (op *Operation) lostFields() bool { return strings.HasSuffix(string(op.Verb), guardSuffix) }

func (op *Operation) toStored() Operation {
	stored := *op
	if op.needsGuard() {
		stored.Verb += guardSuffix
	}
	return stored
}

func (op *Operation) fromStored() Operation {
	plain := *op
	plain.Verb = Verb(strings.TrimSuffix(string(op.Verb), guardSuffix))
	if plain.needsGuard() {
		return plain
	}
	return *op
}
