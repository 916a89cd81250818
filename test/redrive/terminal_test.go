package redrive

import (
	"testing"

	"wasmrouter/test/rig"
)

func TestPurgeAsksOnATerminal(t *testing.T) {
	t.Parallel()
	r, _ := parked(t, 3, rig.ToStream)
	for _, c := range []struct {
		typed        string
		status, left int
	}{{"\n", 1, 3}, {"no\n", 1, 3}, {"\x04", 1, 3}, {" Y \n", 0, 0}} {
		result := r.OnTerminal(c.typed, "parked", "purge", "--all")
		rig.Contains(t, result.Stdout, "Delete 3 parked messages for good? [y/N]")
		if left := r.StreamLength(storeName); result.Status != c.status || left != c.left {
			t.Fatalf("the answer %q left %d messages, want %d and status %d: %s", c.typed, left, c.left, c.status, result)
		}
	}
}

func TestRedriveShowsItsProgressOnATerminal(t *testing.T) {
	t.Parallel()
	r, _ := parked(t, 20, rig.ToStream)
	result := r.OnTerminal("", "redrive", "--all", "--rate", "20")
	rig.Equal(t, "exit status", result.Status, 0)
	rig.Contains(t, result.Stdout, "/20", "msg/s", "20 delivered")
}
