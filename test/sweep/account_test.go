//go:build chaos

package sweep

import (
	"fmt"
	"slices"
	"time"

	"wasmrouter/test/rig"
)

// account says where each message is. A message counts once, in the first of these places that has it.
type account struct {
	delivered            int
	parked               []rig.Parked
	destinationDiscarded int
	sourceDiscarded      int
	// remaining is at the source or in a retry queue. It is known once the router has stopped.
	remaining []rig.Message
	missing   []rig.Message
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
	r.source.outliveRouter()
	r.router().Kill()
	if err := r.read(); err != nil {
		r.t.Errorf("reading the destination: %v", err)
	}
	a := r.account(r.rig.Parked())
	// The broker takes a moment to get back what the router held.
	for deadline := time.Now().Add(retryDelay); len(a.missing) > 0 && time.Now().Before(deadline); time.Sleep(time.Second) {
		remaining := r.source.remaining()
		a.missing = slices.DeleteFunc(a.missing, func(m rig.Message) bool {
			if remaining[m.ID] {
				a.remaining = append(a.remaining, m)
			}
			return remaining[m.ID]
		})
	}
	return a
}

func (a account) String() string {
	return fmt.Sprintf("%d delivered, %d parked, %d discarded by the source's limit, %d discarded by the destination's, "+
		"%d still at the source or in a retry queue, %d lost",
		a.delivered, len(a.parked), a.sourceDiscarded, a.destinationDiscarded, len(a.remaining), len(a.missing))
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
	const unreported = "%s can discard messages, and did so with %d, but the log has no risk or incident for it"
	if r.from.discards() && !r.sourceIsReported() {
		t.Errorf(unreported, r.source.label(), a.sourceDiscarded)
	}
	if r.to.discards() && !r.destinationIsReported() {
		t.Errorf(unreported, r.destination.label(), a.destinationDiscarded)
	}
	if r.from.isStream() && !r.incidentsCover(a.sourceDiscarded) {
		t.Errorf("%s discarded %d messages, but the incidents count %d and do not say that there may be more",
			r.source.label(), a.sourceDiscarded, r.reportedDiscards())
	}
}
