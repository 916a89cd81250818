package expr

import "testing"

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
	} {
		if got := mustTemplate(t, c.template, SubjectSyntax).PatternFor(c.filter); got != c.want {
			t.Errorf("%s for %s: got %s, want %s", c.template, c.filter, got, c.want)
		}
	}
}
