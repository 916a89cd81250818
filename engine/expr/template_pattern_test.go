package expr

import (
	"math/rand/v2"
	"strings"
	"testing"

	"wasmrouter/engine/message"
)

func TestPatternForNarrowsByTheSourceFilter(t *testing.T) {
	for _, c := range []struct{ template, filter, want string }{
		{"out", "in.>", "out"},
		{"{subject}", "in.>", "in.>"},
		{"out.{subject}.done", "in.*", "out.in.*.done"},
		{"out.{subject}.done", "in.>", "out.in.>"},
		{"x{subject}y", "a.*", "xa.*"},
		{"{subject.2}.{subject.3}.{subject.4}", "a.b.>", "b.*.*"},
		{"out.{subject.2..}", "a.b.*", "out.b.*"},
		{"out.{subject.3..}", "a.>", "out.>"},
		{"{header.x}.{subject}", "a", "*.a"},
		{"{header.x}", "a", ">"},
		{"{body.x|escape}", "a", "*"},
		{"p.{body.x}.{origin|escape}.{id}", "a", "p.*.*.*"},
		{"p.{subject|escape}", "5%.*", "p.5%25.*"},
		{"{subject|escape}", "$aws.x", "*.x"},
		{"p.{subject|unescape}", "a.*.b", "p.a.>"},
		{"p.{subject.2|unescape}.q", "a.%41", "p.*.q"},
	} {
		if got := mustTemplate(t, c.template, SubjectSyntax).PatternFor(c.filter); got != c.want {
			t.Errorf("%s for %s: got %s, want %s", c.template, c.filter, got, c.want)
		}
	}
}

func TestPatternsCoverEveryAddress(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	pick := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
	rendered := 0
	for range 30_000 {
		var text string
		var subject, filter []string
		for range 1 + rng.IntN(3) {
			text += pick("", "", "p.", ".", "_") + "{" + pick("subject", "subject.1", "subject.2", "subject.2..", "header.h") + pick("", "|escape", "|unescape") + "}"
			token := pick("a", "$a", "_IN", "BOX", "_R_", "%41", "a%2Eb", "%")
			subject, filter = append(subject, token), append(filter, pick(token, token, "*"))
		}
		if cut := rng.IntN(6); cut < len(filter) {
			filter = append(filter[:cut], ">")
		}
		template, err := ParseTemplate(text, SubjectSyntax)
		if err != nil {
			continue
		}
		address, err := template.Render(withValue(strings.Join(subject, ".")))
		if err != nil {
			continue
		}
		rendered++
		for _, pattern := range []string{template.Pattern(), template.PatternFor(strings.Join(filter, "."))} {
			if !message.SubjectCovers(pattern, address) {
				t.Fatalf("%s makes %s of %q under %q, which %s does not cover", text, address, subject, filter, pattern)
			}
		}
	}
	if rendered < 5000 {
		t.Errorf("only %d addresses were made", rendered)
	}
}
