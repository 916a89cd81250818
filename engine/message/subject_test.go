package message

import "testing"

func TestSubjectFilters(t *testing.T) {
	for _, c := range []struct {
		a, b            string
		covers, overlap bool
	}{
		{"a.b", "a.b", true, true},
		{"a.b", "a.c", false, false},
		{"a", "a.b", false, false},
		{"a.>", "a", false, false},
		{"a.>", "a.b.c", true, true},
		{"a.>", "a.*", true, true},
		{"a.*", "a.>", false, true},
		{"a.*", "a.*", true, true},
		{"a.*", "a.b.c", false, false},
		{"a.b", "a.*", false, true},
		{"a.*.c", "a.b.*", false, true},
		{"a.b*", "a.bc", false, false},
		{">", ">", true, true},
	} {
		if got := SubjectCovers(c.a, c.b); got != c.covers {
			t.Errorf("SubjectCovers(%q, %q) = %v", c.a, c.b, got)
		}
		if SubjectsOverlap(c.a, c.b) != c.overlap || SubjectsOverlap(c.b, c.a) != c.overlap {
			t.Errorf("SubjectsOverlap(%q, %q) should be %v both ways", c.a, c.b, c.overlap)
		}
	}
}
