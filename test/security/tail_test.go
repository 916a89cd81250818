package security

import (
	"fmt"
	"strings"

	"wasmrouter/test/rig"
)

// tailOneMessage watches the route "stream" of retryParkAndRedrive.
func (f *limited) tailOneMessage() {
	tail := f.Background("tail", "stream", "--limit", "1", "--where", "body.id == 'watched'")
	rig.Eventually(f.T, func() error {
		if !strings.Contains(tail.Log(), "Watching stream") {
			return fmt.Errorf("tail has not begun: %s", tail.Log())
		}
		return nil
	})
	f.PublishNATS("orders.new", []rig.Message{{ID: "watched", Body: []byte(`{"id":"watched"}`)}})
	rig.Equal(f.T, "the status of tail", tail.Wait(), 0)
	rig.Contains(f.T, tail.Log(), "watched  delivered")
}
