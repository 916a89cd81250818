//go:build chaos

package sweep

import (
	"fmt"
	"slices"

	"wasmrouter/test/rig"
)

// account says where each message is. A message counts once, in the first of these places that has it.
type account struct {
	delivered            int
	parked               []rig.Parked
	destinationDiscarded int
	sourceDiscarded      int
	// refusedRetries and remaining are known once the router has stopped.
	refusedRetries int
	remaining      []rig.Message
	missing        []rig.Message
}

func (r *run) account(records []rig.Parked) (a account) {
	arrived := idSet{}
	for _, m := range r.arrived {
		arrived[m.ID] = true
	}
	atDestination, atSource := r.destination.discarded(), r.source.discarded()
	for _, m := range r.sent {
		record := slices.IndexFunc(records, func(p rig.Parked) bool { return p.MessageID == m.ID })
		switch {
		case arrived[m.ID]:
			a.delivered++
		case record >= 0:
			a.parked = append(a.parked, records[record])
		case atDestination[m.ID]:
			a.destinationDiscarded++
		case atSource[m.ID]:
			a.sourceDiscarded++
		default:
			a.missing = append(a.missing, m)
		}
	}
	return a
}

// finalAccount ends the router, and looks at the source for what is nowhere else.
func (r *run) finalAccount() account {
	r.router().Kill()
	if err := r.read(); err != nil {
		r.t.Errorf("reading the destination: %v", err)
	}
	a := r.account(r.rig.Parked())
	if count := r.source.refusedRetries(); count == len(a.missing) {
		a.refusedRetries, a.missing = count, nil
	}
	remaining := r.source.remaining()
	a.missing = slices.DeleteFunc(a.missing, func(m rig.Message) bool {
		if remaining[m.ID] {
			a.remaining = append(a.remaining, m)
		}
		return remaining[m.ID]
	})
	return a
}

func (a account) String() string {
	return fmt.Sprintf("%d delivered, %d parked, %d discarded by the source's limit, %d discarded by the destination's, "+
		"%d in a retry queue until the source takes them, %d still at the source, %d lost",
		a.delivered, len(a.parked), a.sourceDiscarded, a.destinationDiscarded, a.refusedRetries, len(a.remaining), len(a.missing))
}

func idsOf(messages []rig.Message) (ids []string) {
	for _, m := range messages {
		ids = append(ids, m.ID)
	}
	return ids
}

// judge fails the case for a message that is lost, stuck, changed, wrongly parked, or discarded with no report.
func (r *run) judge(a account) {
	t := r.t
	if len(a.missing) > 0 {
		t.Errorf("lost: %q", idsOf(a.missing))
	}
	if len(a.remaining) > 0 {
		t.Errorf("still at the source or in a retry queue: %q", idsOf(a.remaining))
	}
	if altered := rig.Account(r.sent, r.arrived).Altered; len(altered) > 0 {
		t.Errorf("arrived with another body: %q", altered)
	}
	// A source that is about to give up on a message is the only reason to park a good one.
	if !slices.Contains([]limit{deliveryLimit, maxDeliver, maxAge}, r.from.limit) {
		for _, p := range a.parked {
			if p.Subject == goodSubject {
				t.Errorf("%s was parked as %s: %s", p.MessageID, p.Reason, p.Detail)
			}
		}
	}
	const unreported = "%s discarded %d messages, and the log has no risk or incident for it"
	if a.sourceDiscarded > 0 && !r.sourceIsReported() {
		t.Errorf(unreported, r.source.label(), a.sourceDiscarded)
	}
	if a.destinationDiscarded > 0 && !r.destinationIsReported() {
		t.Errorf(unreported, r.destination.label(), a.destinationDiscarded)
	}
	if counted := r.incidentMessages(); r.from.isStream() && counted < a.sourceDiscarded {
		t.Errorf("%s discarded %d messages, and the incidents count %d", r.source.label(), a.sourceDiscarded, counted)
	}
}
