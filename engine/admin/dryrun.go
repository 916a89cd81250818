package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"wasmrouter/engine/message"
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
}

// PredictionGroup is the messages of one route that would go the same way.
type PredictionGroup struct {
	// Outcome says in words where they would go.
	Outcome string
	Count   int
	First   Prediction
	// Messages is how many messages the outputs would get in all.
	Messages int
	// Changed counts those of Count that would be split or changed, and FirstChanged is the first of them.
	Changed      int
	FirstChanged Prediction
}

// DryRunResult has the groups in order of route and outcome.
type DryRunResult struct{ Groups []*PredictionGroup }

// DryRun takes the messages of a Runnable redrive or replay through the real routes and guests, and sends nothing. It
// calls each for every message. The result is nil unless it reached the end; an error then counts the unreadable records.
func (p *PlannedOperation) DryRun(ctx context.Context, each func(Prediction) error) (*DryRunResult, error) {
	routes, err := p.assembleRoutes(ctx, nil)
	if err != nil {
		return nil, err
	}
	type groupKey struct{ route, outcome string }
	groups := map[groupKey]*PredictionGroup{}
	items, skipped := p.items(&p.Operation), skippedRecords{progress: p.admin.Progress}
	for _, name := range p.Routes {
		for item, err := range items(ctx, name) {
			if isUnreadable(err) {
				skipped.add(err)
				continue
			}
			if err != nil {
				return nil, err
			}
			simulation, err := routes[name].Simulate(ctx, *item.Delivery, nil)
			if err != nil {
				return nil, err
			}
			prediction := newPrediction(item.Entry.ID, name, item.Delivery.Message, &simulation)
			if err := each(prediction); err != nil {
				return nil, err
			}
			key := groupKey{name, cmp.Or(simulatedOutcome(&simulation), "nowhere: its outputs have it already")}
			if groups[key] == nil {
				groups[key] = &PredictionGroup{Outcome: key.outcome, First: prediction}
			}
			groups[key].add(prediction)
		}
	}
	return &DryRunResult{Groups: slices.SortedFunc(maps.Values(groups), func(a, b *PredictionGroup) int {
		return cmp.Or(cmp.Compare(a.First.Route, b.First.Route), cmp.Compare(a.Outcome, b.Outcome))
	})}, skipped.err()
}

func (g *PredictionGroup) add(p Prediction) {
	g.Count++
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
