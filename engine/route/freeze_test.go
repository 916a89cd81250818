package route

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAProcessThatHasNotRunCountsAsFrozen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d FreezeDetector
		running, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		d.Run(running)
		if at := d.WokeAt(time.Now()); !at.IsZero() {
			t.Errorf("a process that was only idle woke at %v", at)
		}
		later := time.Now().Add(2 * minFreeze)
		if first, second := d.WokeAt(later), d.WokeAt(later.Add(time.Second)); !first.Equal(later) || !second.Equal(later) {
			t.Errorf("it woke at %v and at %v, want %v both times", first, second, later)
		}
	})
}
