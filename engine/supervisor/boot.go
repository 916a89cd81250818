package supervisor

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/deployment"
)

// firstPrepareTimeout is how long the routes that are ready wait at start for the others to be prepared.
const firstPrepareTimeout = 5 * time.Second

// prepareAll tries once to prepare the store and each route. It fails only if the brokers refuse the store, or every route.
func (s *Supervisor) prepareAll(ctx context.Context, d *deployment.Deployment, runners []*runner) error {
	limited, cancel := context.WithTimeout(ctx, firstPrepareTimeout)
	defer cancel()
	var storeErr error
	errs := make([]error, len(runners))
	var group errgroup.Group
	group.SetLimit(deployment.MaxParallelCalls)
	if d.Plan.HasStore() {
		group.Go(func() error {
			storeErr = d.Store.Prepare(limited)
			return nil
		})
	}
	for i, r := range runners {
		group.Go(func() error {
			errs[i] = r.route.Prepare(limited)
			r.prepared = errs[i] == nil
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	fatal := deployment.HasFileError(storeErr)
	for i, r := range runners {
		fatal = s.notePreparation(r, errs[i]) != nil || fatal
	}
	if fatal {
		return d.FileErrors(append(errs, storeErr)...)
	}
	if storeErr != nil && ctx.Err() == nil {
		s.log.Warn("the store is not ready", "detail", deployment.Describe(storeErr))
	}
	return nil
}

// notePreparation takes the result of preparing a route. It returns the refusals if the brokers now refuse every route and the
// boot is not over. No route has started yet, so the process exits, and whoever started it sees the failure.
func (s *Supervisor) notePreparation(r *runner, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.bootErrors = nil
	}
	if s.bootErrors == nil {
		return nil
	}
	s.bootErrors[r] = err
	var errs []error
	for _, other := range s.runners {
		if !deployment.HasFileError(s.bootErrors[other]) {
			return nil
		}
		errs = append(errs, s.bootErrors[other])
	}
	return s.deployment.FileErrors(errs...)
}

// endBoot keeps any later refusal from ending the process.
func (s *Supervisor) endBoot() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bootErrors = nil
}
