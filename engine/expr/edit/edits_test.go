package edit

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/expr/internal/rawjson"
	"wasmrouter/engine/message"
)

// The tests of what edits do to a message are in engine/config, where they are written as users write them.

func TestAnyNameSurvivesAPath(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.String().Draw(t, "name")
		field, err := ParsePath(Path{steps: []rawjson.Step{{Name: name}}}.String())
		if err != nil || len(field.steps) != 1 || field.steps[0].Name != name {
			t.Fatalf("the field %q reads as %v, %v", name, field, err)
		}
		header, err := ParsePath(HeaderPath(name).String())
		if err != nil || header.header != name || header.isPrefix {
			t.Fatalf("the header %q reads as %v, %v", name, header, err)
		}
	})
}

// BenchmarkApply removes one field and sets another in 1 KiB that has been validated.
func BenchmarkApply(b *testing.B) {
	const line = `{"sku":"A-10042","qty":2,"price":19.90,"name":"Stoneware mug, blue","note":"leave at the door"},`
	original := &message.Message{Body: []byte(`{"id":"o-1842","card":{"number":"4111111111111111"},"lines":[` + strings.Repeat(line, 10) + `{}],"total":358.2}`)}
	card, _ := ParsePath("body.card")
	source, _ := ParsePath("body.source")
	var builder Builder
	if builder.Remove(card) != nil || builder.Set(source, `"legacy"`) != nil {
		b.Fatal("the edits were refused")
	}
	edits, _ := builder.Build()
	in, m := expr.NewInput(original, nil), new(message.Message)
	b.ReportAllocs()
	for b.Loop() {
		*m = *original
		if err := edits.Apply(in, m); err != nil {
			b.Fatal(err)
		}
	}
}
