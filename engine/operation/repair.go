package operation

import (
	"context"
	"iter"
	"slices"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/route"
)

// Repair is what a redrive changes about its messages and their way. The journal keeps it, so that a resume does the same.
type Repair struct {
	// Set has PATH=EXPR for each path that is set, and Remove the paths that are removed.
	Set    []string `json:"set,omitempty"`
	Remove []string `json:"remove,omitempty"`
	// Transform names the guest that is called after those. The digests are of its module and of its config.
	Transform    string `json:"transform,omitempty"`
	GuestSHA256  string `json:"guest_sha256,omitempty"`
	ConfigSHA256 string `json:"config_sha256,omitempty"`
	// BodySHA256 is the digest of the new body in an Edit. The body itself could be too large for the journal.
	BodySHA256 string `json:"body_sha256,omitempty"`

	// To is the one output to send to, and Through the route to send through in place of a message's own.
	To      string `json:"to,omitempty"`
	Through string `json:"through,omitempty"`
}

// Edits reports whether the messages themselves are changed.
func (r Repair) Edits() bool {
	return len(r.Set)+len(r.Remove) > 0 || r.Transform != "" || r.BodySHA256 != ""
}

// IsZero reports whether nothing is changed.
func (r Repair) IsZero() bool { return !r.Edits() && r.To == "" && r.Through == "" }

// digest differs whenever the edits do. Duplicate keys come from it.
func (r Repair) digest() message.Identity {
	return deriveIdentity("%q %q %q %q %q", r.Set, r.Remove, r.GuestSHA256, r.ConfigSHA256, r.BodySHA256)
}

// Items returns parked items as the repair sends them. edit carries out its edits, and is nil if it has none.
//
// The identity of an edited message depends on the record and on the edits, and not on their result or on the operation.
// So a stream keeps copies with different edits apart, and stores one copy once even if an edit reads the clock.
func (r Repair) Items(parked Items, edit broker.EditFunc) Items {
	if r.IsZero() {
		return parked
	}
	digest := r.digest()
	return func(ctx context.Context, route string) iter.Seq2[Item, error] {
		return func(yield func(Item, error) bool) {
			for item, err := range parked(ctx, route) {
				if d := item.Delivery; d != nil {
					d.Repair = &broker.Repair{Edit: edit, Output: r.To}
					if r.Edits() {
						d.Identity = deriveIdentity("edit %x %x", d.Identity, digest)
					}
					if r.Through != "" && r.Through != route {
						d.Progress = broker.Progress{} // an output of the same name may lead anywhere in another route
					}
				}
				if !yield(item, err) {
					return
				}
			}
		}
	}
}

// Route returns a route as the repair runs it. Edited messages ignore dedupe_by, under which
// a stream would take one for a repeat of its original, and confirm it without storing it.
func (r Repair) Route(usual *route.Route) *route.Route {
	if !r.Edits() {
		return usual
	}
	changed, rules := *usual, *usual.Rules
	rules.Outputs = slices.Clone(rules.Outputs)
	for i := range rules.Outputs {
		rules.Outputs[i].DedupeBy = nil
	}
	changed.Rules = &rules
	return &changed
}
