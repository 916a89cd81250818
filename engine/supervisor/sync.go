package supervisor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"wasmrouter/engine/cluster"
	"wasmrouter/internal/wait"
)

const (
	// pollInterval is how often the controls are read from the store.
	pollInterval = 250 * time.Millisecond
	// reportInterval is how often a report is written when no state has changed.
	reportInterval = time.Second
)

// syncWithCluster writes this replica's report to the store and reads the controls from it, until
// ctx ends. It writes first, so a pause either sees this replica or was stored before the replica
// reads. While the store is down, the controls that were last read stay in force.
func (s *Supervisor) syncWithCluster(ctx context.Context) {
	beat := heartbeat{cluster: s.cluster, self: s.self}
	rates := newRateSharer(s.cluster, s.self)
	// refusedReports counts the rounds in a row in which the store could be read but took no report.
	refusedReports := 0
	for ctx.Err() == nil {
		sendErr := beat.send(ctx, s.Report())
		controls, readErr := s.cluster.Controls(ctx)
		if sendErr != nil && readErr == nil {
			refusedReports++
		} else {
			refusedReports = 0
		}
		if refusedReports == 2 {
			s.log.Warn("the store takes no report, so status and pause may not see this replica", "detail", sendErr.Error())
		}
		// After one such round the store has most likely just come back, and the report must go first.
		// To wait for more than one would let a full store stop the routes that could empty it.
		if ctx.Err() == nil && refusedReports != 1 {
			s.setControls(&controls, readErr)
		}
		rates.sync(ctx, s.runnersWithRates(), cmp.Or(sendErr, readErr))
		wait.Sleep(ctx, pollInterval)
	}
	beat.leave(context.WithoutCancel(ctx))
}

// heartbeat keeps a replica in the list of members, and its report fresh.
type heartbeat struct {
	cluster              cluster.Cluster
	self                 cluster.Member
	lastReport           cluster.Report
	reportedAt, joinedAt time.Time
}

func (h *heartbeat) send(ctx context.Context, report cluster.Report) error {
	if time.Since(h.reportedAt) >= reportInterval || stateChanged(&h.lastReport, &report) {
		report.Number = h.lastReport.Number + 1
		if err := h.cluster.PutReport(ctx, report); err != nil {
			return err
		}
		h.lastReport, h.reportedAt = report, time.Now()
	}
	// A pause or resume may have removed a replica that was silent for this long.
	if time.Since(h.joinedAt) >= cluster.ReportLife {
		if err := h.cluster.AddMember(ctx, h.self); err != nil {
			return err
		}
		h.joinedAt = time.Now()
	}
	return nil
}

// leave tells the cluster that the replica has stopped. If that fails, the
// report expires, and the next pause or resume removes the member.
func (h *heartbeat) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = h.cluster.PutReport(ctx, cluster.Report{ID: h.self.ID, Replica: h.self.Replica, Stopped: true})
	_ = h.cluster.RemoveMembers(ctx, h.self)
}

func stateChanged(old, now *cluster.Report) bool {
	return old.ControlsRevision != now.ControlsRevision || old.ReloadError != now.ReloadError ||
		old.ReloadAnswered == nil || *old.ReloadAnswered != *now.ReloadAnswered ||
		!slices.EqualFunc(old.Routes, now.Routes, func(a, b cluster.RouteReport) bool {
			return a.State == b.State && a.Resumes == b.Resumes && a.RateShares == b.RateShares
		})
}

// setControls takes the result of one read, and wakes the runners if it matters to them.
func (s *Supervisor) setControls(controls *cluster.Controls, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	firstFailure := err != nil && s.storeErr == nil && s.controls == nil
	changed := err == nil && (s.controls == nil || !s.controls.Same(controls))
	s.storeErr = err
	if changed {
		s.controls = controls
	}
	if changed && controls.Reload.Number != s.reloadAsked && controls.Reload.Asks(s.self.ID) {
		s.reloadAsked = controls.Reload.Number
		s.log.Info("reload requested", "by", controls.Reload.By)
		s.RequestReload()
	}
	if changed || firstFailure {
		close(s.controlsChanged)
		s.controlsChanged = make(chan struct{})
	}
}

// controlSnapshot is what an operator last asked of a route, as far as this replica knows.
type controlSnapshot struct {
	cluster.RouteControl
	// known is false until the store has been read. Until then, err is why a read failed, if one has.
	known bool
	err   error
	// changed is closed when the snapshot is out of date.
	changed <-chan struct{}
}

func (s *Supervisor) controlOf(route string) controlSnapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.controls == nil {
		return controlSnapshot{err: s.storeErr, changed: s.controlsChanged}
	}
	return controlSnapshot{RouteControl: s.controls.Routes[route], known: true, changed: s.controlsChanged}
}
