package message

import "strings"

// SubjectsOverlap reports whether some NATS subject matches both filters.
func SubjectsOverlap(a, b string) bool {
	for {
		headA, restA, moreA := strings.Cut(a, ".")
		headB, restB, moreB := strings.Cut(b, ".")
		switch {
		case headA == ">" || headB == ">":
			return true
		case headA != headB && headA != "*" && headB != "*":
			return false
		case !moreA || !moreB:
			return moreA == moreB
		}
		a, b = restA, restB
	}
}

// SubjectCovers reports whether filter matches everything that subject does.
// The subject may have wildcards of its own.
func SubjectCovers(filter, subject string) bool {
	for {
		want, restFilter, moreFilter := strings.Cut(filter, ".")
		got, restSubject, moreSubject := strings.Cut(subject, ".")
		switch {
		case want == ">":
			return true
		case got == ">", want != got && want != "*":
			return false
		case !moreFilter || !moreSubject:
			return moreFilter == moreSubject
		}
		filter, subject = restFilter, restSubject
	}
}
