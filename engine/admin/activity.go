package admin

import (
	"sync"
	"time"

	"wasmrouter/engine/operation"
)

// Activity is a Progress that another goroutine can look at. Its zero value is ready.
type Activity struct {
	mu    sync.Mutex
	state ActivityState
	// started, if set, is called when an operation has its lease.
	started func()
}

// ActivityState is what a method of Admin has said of its progress so far.
type ActivityState struct {
	// Read counts the records that the latest scan has read, of Total.
	Read  uint64 `json:"read"`
	Total uint64 `json:"-"`
	// NotJudged counts the records on which an expression failed, and Unreadable the damaged ones. Both are left out.
	NotJudged       uint64 `json:"not_judged,omitempty"`
	FirstNotJudged  string `json:"first_not_judged,omitempty"`
	Unreadable      uint64 `json:"unreadable,omitempty"`
	FirstUnreadable string `json:"first_unreadable,omitempty"`
	// StoreFull names the limit that the store has reached.
	StoreFull string `json:"store_full,omitempty"`
	// WaitingFor is the process whose lease is being watched.
	WaitingFor string `json:"waiting_for,omitempty"`
}

// State returns a copy.
func (a *Activity) State() ActivityState {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state
}

func (a *Activity) change(fn func(*ActivityState)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	fn(&a.state)
}

// RecordsRead implements Progress.
func (a *Activity) RecordsRead(read, total uint64) {
	a.change(func(s *ActivityState) { s.Read, s.Total = read, total })
}

// RecordsNotJudged implements Progress.
func (a *Activity) RecordsNotJudged(count uint64, first error) {
	a.change(func(s *ActivityState) { s.NotJudged, s.FirstNotJudged = count, first.Error() })
}

// RecordSkipped implements Progress.
func (a *Activity) RecordSkipped(err error) {
	a.change(func(s *ActivityState) {
		if s.Unreadable == 0 {
			s.FirstUnreadable = err.Error()
		}
		s.Unreadable++
	})
}

// StoreFull implements Progress.
func (a *Activity) StoreFull(limit string) {
	a.change(func(s *ActivityState) { s.StoreFull = limit })
}

// WaitingForLease implements Progress.
func (a *Activity) WaitingForLease(op operation.Operation, _ time.Duration) {
	a.change(func(s *ActivityState) { s.WaitingFor = op.Owner })
}

// OperationStarted implements Progress.
func (a *Activity) OperationStarted(operation.Operation) {
	a.change(func(s *ActivityState) { s.WaitingFor = "" })
	if a.started != nil {
		a.started()
	}
}

// OperationAdvanced implements Progress. The journal has the counts.
func (*Activity) OperationAdvanced(operation.Progress) {}
