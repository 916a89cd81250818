package parking

import (
	"testing"
	"time"

	"wasmrouter/engine/message"
)

func TestAGroupsTimesHoldForImportedRecords(t *testing.T) {
	s, log := newStore()
	for _, second := range []int64{20, 30, 10} {
		r := failed("orders", "no", message.Message{})
		r.ParkedAt = time.Unix(second, 0)
		log.add(t, 1, r)
	}
	groups, _, err := s.Groups(t.Context(), Selection{Since: time.Unix(1, 0)}, 0)
	if err != nil || len(groups) != 1 || groups[0].Oldest.Unix() != 10 || groups[0].Newest.Unix() != 30 {
		t.Errorf("got %+v and the error %v", groups, err)
	}
}
