package admin

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/operation"
	"wasmrouter/engine/route"
)

// Prediction is what an operation would do with one message.
type Prediction struct {
	// ID is a parked record's id, or a replayed message's sequence.
	ID          uint64 `json:"id"`
	Route       string `json:"route"`
	Disposition string `json:"fate"`
	// To has the address at each output that would get the message. Of several parts, it has the first one's.
	To map[string]string `json:"to,omitempty"`
	// Messages has every message that the outputs would get.
	Messages []PredictedMessage `json:"messages,omitempty"`
	Reason   message.Reason     `json:"reason,omitempty"`
	Detail   string             `json:"detail,omitempty"`
	// Edits says what the operation's own edits would do, for each message that they make.
	Edits []MessageDiff `json:"edits,omitempty"`
	// AlreadyAt names the outputs that would be left out because they have the message, and Lacking those that it would stay parked for.
	AlreadyAt []string `json:"already_at,omitempty"`
	Lacking   []string `json:"lacking,omitempty"`
}

// PredictionGroup is the messages of one route that would go the same way.
type PredictionGroup struct {
	// Outcome says in words where they would go.
	Outcome string     `json:"outcome"`
	Count   int        `json:"count"`
	First   Prediction `json:"first"`
	// Messages is how many messages the outputs would get in all.
	Messages int `json:"messages"`
	// Changed counts those of Count that would be split or changed, and FirstChanged is the first of them.
	Changed      int        `json:"changed"`
	FirstChanged Prediction `json:"first_changed,omitzero"`
	// Edited counts those of Count that the operation's own edits would change, and FirstEdited is the first of them.
	Edited      int        `json:"edited"`
	FirstEdited Prediction `json:"first_edited,omitzero"`
}

// DryRunResult has the groups in order of route and outcome.
type DryRunResult struct{ Groups []*PredictionGroup }

// DryRun takes the messages of a Runnable redrive or replay through the real routes and guests, and sends nothing. It
// calls each for every message. The result is nil unless it reached the end; an error then counts the unreadable records.
func (p *PlannedOperation) DryRun(ctx context.Context, each func(Prediction) error) (*DryRunResult, error) {
	return p.dryRun(ctx, math.MaxInt, each)
}

// dryRun takes at most so many messages.
func (p *PlannedOperation) dryRun(ctx context.Context, most int, each func(Prediction) error) (*DryRunResult, error) {
	routes, err := p.assembleRoutes(ctx, nil)
	if err != nil {
		return nil, err
	}
	type groupKey struct{ route, outcome string }
	groups := map[groupKey]*PredictionGroup{}
	items, skipped := p.items(&p.Operation), skippedRecords{progress: p.admin.Progress}
routes:
	for _, name := range p.Routes {
		for item, err := range items(ctx, name) {
			if isUnreadable(err) {
				skipped.add(err)
				continue
			}
			if err != nil {
				return nil, err
			}
			prediction, outcome, err := predict(ctx, routes[name], name, item)
			if err != nil {
				return nil, err
			}
			if err := each(prediction); err != nil {
				return nil, err
			}
			key := groupKey{name, outcome}
			if groups[key] == nil {
				groups[key] = &PredictionGroup{Outcome: key.outcome, First: prediction}
			}
			groups[key].add(prediction)
			most--
			if most == 0 {
				break routes
			}
		}
	}
	return &DryRunResult{Groups: slices.SortedFunc(maps.Values(groups), func(a, b *PredictionGroup) int {
		return cmp.Or(cmp.Compare(a.First.Route, b.First.Route), cmp.Compare(a.Outcome, b.Outcome))
	})}, skipped.err()
}

// predict also says in words where the message would go. name is the route that it belongs to, and r the one that sends it.
func predict(ctx context.Context, r *route.Route, name string, item operation.Item) (p Prediction, outcome string, err error) {
	d := item.Delivery
	var edits []MessageDiff
	// What the route changes is shown apart from the edits, unless they make several messages.
	input := d.Message
	if d.Repair != nil && d.Repair.Edit != nil {
		edit := d.Repair.Edit
		d.Repair.Edit = func(ctx context.Context, m *message.Message, death *message.Death) ([]*message.Message, error) {
			edited, err := edit(ctx, m, death)
			for _, one := range edited {
				edits = append(edits, diffMessages(m, one))
			}
			if len(edited) == 1 {
				input = edited[0]
			}
			return edited, err
		}
	}
	simulation, err := r.Simulate(ctx, *d, nil)
	if err != nil {
		return p, "", err
	}
	p = newPrediction(item.Entry.ID, name, input, &simulation)
	p.Edits, p.AlreadyAt = edits, d.Progress.Confirmed
	outcome = cmp.Or(simulatedOutcome(&simulation), "nowhere: its outputs have it already")
	if d.Repair != nil && simulation.Disposition == broker.Delivered && len(d.Repair.Lacking) > 0 {
		p.Lacking = d.Repair.Lacking
		outcome += ", and stay parked for " + strings.Join(p.Lacking, ", ")
	}
	return p, outcome, nil
}

func (g *PredictionGroup) add(p Prediction) {
	g.Count++
	if slices.ContainsFunc(p.Edits, func(d MessageDiff) bool { return len(d.Changes) > 0 }) {
		if g.Edited == 0 {
			g.FirstEdited = p
		}
		g.Edited++
	}
	g.Messages += len(p.Messages)
	if slices.ContainsFunc(p.Messages, func(m PredictedMessage) bool { return m.Changed }) {
		if g.Changed == 0 {
			g.FirstChanged = p
		}
		g.Changed++
	}
}

func newPrediction(id uint64, route string, original *message.Message, s *route.Simulation) Prediction {
	p := Prediction{ID: id, Route: route, Disposition: s.Disposition.String(), To: map[string]string{}}
	for _, sent := range s.Sent {
		if _, seen := p.To[sent.Output]; !seen {
			p.To[sent.Output] = sent.Address
		}
		p.Messages = append(p.Messages, predictMessage(original, sent))
	}
	if s.Failure != nil {
		p.Reason, p.Detail = s.Failure.Reason, s.Failure.Detail
	}
	return p
}
