package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
	"wasmrouter/engine/parking"
	"wasmrouter/internal/wait"
)

const (
	// freshWait is how long a caller waits for a new reading, if there is an earlier one to use.
	freshWait = 100 * time.Millisecond
	// causesPerGroup is how many causes are told apart for each route and reason.
	causesPerGroup = 20
	// reportsTimeout is how long the store may take before it counts as down.
	reportsTimeout = 5 * time.Second
)

// Service is for a process that serves operators for a long time, as the console does. It follows the routes file, keeps the
// routes' recent rates, shares slow readings among its callers, and runs operations in the background. It is safe for concurrent use.
type Service struct {
	ctx        context.Context
	stop       context.CancelFunc
	goroutines sync.WaitGroup

	// current is shared by all callers. It never loads a guest.
	current atomic.Pointer[deployment.Deployment]
	// fileErr is why the routes file cannot be loaded as it is now, or nil.
	fileErr atomic.Pointer[error]

	reports latest[replicaReports]
	counts  latest[*deployment.Counts]
	causes  latest[[]parking.CauseGroup]
	history history
	runs    runs
}

// NewService starts a service for a plan that has a store.
func NewService(plan *config.Plan, options deployment.Options) *Service {
	s := &Service{}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.current.Store(deployment.New(plan, options, nil))
	s.reports.timeout, s.reports.lifetime = reportsTimeout, cluster.ReportLife
	s.reports.read = func(ctx context.Context) (replicaReports, error) { return readReports(ctx, s.current.Load()) }
	s.counts.timeout, s.counts.lifetime = reportsTimeout, cluster.ReportLife
	s.counts.read = func(ctx context.Context) (*deployment.Counts, error) { return s.current.Load().Count(ctx), nil }
	s.causes.timeout, s.causes.lifetime = time.Minute, time.Minute
	s.causes.read = func(ctx context.Context) ([]parking.CauseGroup, error) {
		return s.Admin(new(Activity)).CountParked(ctx, Selectors{}, parking.MayEstimate, causesPerGroup)
	}
	s.goroutines.Go(s.keepHistory)
	s.goroutines.Go(s.followFile)
	return s
}

// Close interrupts the operations that the service runs, so that they can be resumed. No other method may be running.
func (s *Service) Close() {
	s.stop()
	s.goroutines.Wait()
	s.current.Load().Close()
}

// Admin is for reading. An operation or its preview needs guests, so it must go through Start or Preview.
func (s *Service) Admin(progress Progress) *Admin {
	return &Admin{Deployment: s.current.Load(), Progress: progress}
}

// withOwnAdmin calls fn with the routes file and the guests as they are now, and with connections of its own.
func (s *Service) withOwnAdmin(progress Progress, fn func(*Admin) error) error {
	shared := s.current.Load()
	plan, err := loadPlanWithStore(shared.Plan.Path)
	if err != nil {
		return err
	}
	d := deployment.New(plan, shared.Options, nil)
	defer d.Close()
	return fn(&Admin{Deployment: d, Progress: progress})
}

func loadPlanWithStore(path string) (*config.Plan, error) {
	plan, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	return plan, RequireStore(plan)
}

func (s *Service) followFile() {
	var loaded time.Time
	for wait.Sleep(s.ctx, time.Second) {
		old := s.current.Load()
		info, err := os.Stat(old.Plan.Path)
		// A file that failed is tried again, since moving it back or correcting its permissions does not change its time.
		if err == nil && info.ModTime().Equal(loaded) && s.fileErr.Load() == nil {
			continue
		}
		if err == nil {
			loaded = info.ModTime()
		}
		plan, err := loadPlanWithStore(old.Plan.Path)
		if err != nil {
			s.fileErr.Store(&err)
			continue
		}
		next := old.Next(plan)
		s.current.Store(next)
		s.fileErr.Store(nil)
		old.CloseExcept(next)
	}
}

func (s *Service) keepHistory() {
	for ok := true; ok; ok = wait.Sleep(s.ctx, historyInterval) {
		r, _ := s.reports.refresh(s, 0)
		<-r.done
		if r.err == nil {
			s.history.add(r.at, NewStatus(s.current.Load().Plan, r.value.live, r.value.controls, new(deployment.Counts)).Routes)
		}
	}
}

// Overview is the status of a deployment, with what is unhealthy in it.
type Overview struct {
	*Status
	Plan     *config.Plan
	Problems []Problem
	// At is when the replicas' reports were read. The brokers' counts can be some seconds older.
	At time.Time
}

// Route returns one route's status, and the problems that concern it.
func (o *Overview) Route(name string) (*RouteStatus, []Problem, error) {
	i := slices.IndexFunc(o.Routes, func(r *RouteStatus) bool { return r.Route == name })
	if i < 0 {
		return nil, nil, NotFoundError{fmt.Errorf("neither %s nor any replica has a route %q", o.Plan.Path, name)}
	}
	return o.Routes[i], slices.DeleteFunc(slices.Clone(o.Problems), func(p Problem) bool { return p.Route != "" && p.Route != name }), nil
}

var errNotCountedYet = errors.New("the brokers have yet to answer")

// Overview does not wait long for the brokers' counts. It leaves them out until they have been read.
func (s *Service) Overview(ctx context.Context) (*Overview, error) {
	deadline := time.Now().Add(freshWait)
	newCounts, counts := s.counts.refresh(s, time.Second)
	newReports, reports := s.reports.refresh(s, 0)
	reports = newReports.orElse(ctx, deadline, reports)
	if reports.err != nil {
		return nil, reports.err
	}
	if counts == nil {
		counts = &reading[*deployment.Counts]{value: &deployment.Counts{StoreErr: errNotCountedYet}}
	}
	counts = newCounts.orElse(ctx, deadline, counts)
	if counts.err != nil {
		return nil, counts.err
	}
	o := &Overview{Plan: s.current.Load().Plan, At: reports.at}
	o.Status = NewStatus(o.Plan, reports.value.live, reports.value.controls, counts.value)
	o.Problems = o.Status.Problems()
	if err := s.fileErr.Load(); err != nil {
		o.Problems = append(o.Problems, Problem{
			Severity: Warning, What: "The routes file does not load, so nothing can be redriven or discarded", Cause: (*err).Error(), Fix: "correct the file",
		})
	}
	s.explainParked(o.Problems)
	return o, nil
}

// explainParked gives each route's parked messages their commonest cause, if the causes have been read.
func (s *Service) explainParked(problems []Problem) {
	const reuse = 15 * time.Second
	_, causes := s.causes.refresh(s, reuse)
	if causes == nil {
		return
	}
	commonest := map[string]parking.CauseCount{}
	for _, group := range causes.value {
		if len(group.Causes) > 0 && group.Causes[0].Count > commonest[group.Route].Count {
			commonest[group.Route] = group.Causes[0]
		}
	}
	for i := range problems {
		if p := &problems[i]; p.Parked > 0 {
			p.Cause = commonest[p.Route].Error
		}
	}
}

// Causes counts all parked messages by cause, and says when. If that is slow, it returns an earlier count while it makes the next.
func (s *Service) Causes(ctx context.Context) (groups []parking.CauseGroup, at time.Time, err error) {
	newest, usable := s.causes.refresh(s, 0)
	r := newest.orElse(ctx, time.Now().Add(freshWait), usable)
	return r.value, r.at, r.err
}

// History returns a route's recent samples, oldest first.
func (s *Service) History(route string) []Sample { return s.history.of(route) }
