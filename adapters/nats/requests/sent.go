package requests

import (
	"maps"
	"slices"
	"sync"
	"time"

	"wasmrouter/engine/broker"
)

// sentRequests remembers the subjects of unanswered requests, because a server that denies a publish names only its subject.
type sentRequests struct {
	mu   sync.Mutex
	byID map[uint64]sentRequest
	// sweepAt is the size at which expired requests are removed. At most half as many can be pending.
	sweepAt int
}

type sentRequest struct {
	subject  string
	deadline time.Time
}

func newSentRequests(inFlight int) *sentRequests {
	return &sentRequests{byID: map[uint64]sentRequest{}, sweepAt: 2 * inFlight}
}

func (s *sentRequests) add(q broker.Question) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.byID) >= s.sweepAt {
		now := time.Now()
		maps.DeleteFunc(s.byID, func(_ uint64, r sentRequest) bool { return r.deadline.Before(now) })
		// Requests whose callers were lost have ended before their deadlines, and stay until then.
		s.sweepAt = max(s.sweepAt, 2*len(s.byID))
	}
	s.byID[q.ID] = sentRequest{subject: q.Job.Address, deadline: q.Deadline}
}

func (s *sentRequests) remove(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byID, id)
}

// takeSentTo removes and returns the requests that went to one of the subjects, which are sorted.
func (s *sentRequests) takeSentTo(subjects []string) (ids []uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, r := range s.byID {
		if _, found := slices.BinarySearch(subjects, r.subject); found {
			ids = append(ids, id)
			delete(s.byID, id)
		}
	}
	return ids
}
