package config

// Level is the durability that a confirm from a destination proves. No level
// claims that the broker called fsync.
type Level string

// The levels, weakest first.
const (
	Accepted   Level = "accepted"
	Stored     Level = "stored"
	Replicated Level = "replicated"
)

// AtLeast reports whether l is as strong as want. Every level satisfies the empty one.
func (l Level) AtLeast(want Level) bool {
	return l == want || l == Replicated || want == "" || want == Accepted
}
