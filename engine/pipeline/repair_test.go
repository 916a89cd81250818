package pipeline

import (
	"context"
	"slices"
	"testing"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

func TestPartsOfAnEditedCopyGoToOneOutputAtATime(t *testing.T) {
	p := New(loadRules(t, "split = 'body'\nto.a = { broker = 'n', subject = 'a', when = 'body == 1' }\n"+
		"to.b = { broker = 'n', subject = 'b', when = 'body == 2' }\nto.c = { broker = 'n', subject = 'c', when = 'body == 9' }\n"), Guests{})
	original := body("[1,1] [1,1] [3,2]")
	sendTo := func(output string, before broker.Progress) (*broker.Repair, *Result) {
		t.Helper()
		repair := &broker.Repair{Output: output, Edit: func(ctx context.Context, m *message.Message, _ *message.Death) ([]*message.Message, error) {
			return Transform(ctx, words, m)
		}}
		r, err := p.Process(t.Context(), &broker.Delivery{Message: &original, Redriven: true, Repair: repair, Progress: before})
		if err != nil || r.Delivery.Message != &original {
			t.Fatalf("the delivery does not keep the original, or: %v", err)
		}
		return repair, r
	}

	first, r := sendTo("a", broker.Progress{})
	var ids []string
	keys := map[string]bool{}
	for _, o := range r.Outputs[0].Messages {
		ids, keys[o.Job.Key()] = append(ids, o.Job.Message.ID), true
	}
	if want := []string{"m#1#1", "m#1#2", "m#2#1", "m#2#2", "m#3#1", "m#3#2"}; !slices.Equal(ids, want) || len(keys) != len(want) || len(r.Outputs) != 1 {
		t.Errorf("%d outputs; the first gets %v under %d keys", len(r.Outputs), ids, len(keys))
	}
	// The unmatched part comes before the one that b wants.
	if !slices.Equal(first.Lacking, []string{"b"}) {
		t.Errorf("after a, %v lack it", first.Lacking)
	}
	if second, r := sendTo("b", first.After); r.Failure != nil || len(second.Lacking) > 0 {
		t.Errorf("after b, %v lack it; failure: %v", second.Lacking, r.Failure)
	}
	if _, r := sendTo("a", first.After); r.Failure == nil {
		t.Error("a copy that a has already did not fail")
	}
}
