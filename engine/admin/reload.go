package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"wasmrouter/engine/cluster"
	"wasmrouter/internal/wait"
)

// reloadAllowance is the time that a replica has, beside its drain, to load its guests and inspect its brokers.
const reloadAllowance = time.Minute

// Reload asks every replica to read its routes file again, and waits until each has answered or has been silent for
// cluster.ReportLife. It fails if a replica refuses any of the file, or is too old to know the request.
func (a *Admin) Reload(ctx context.Context) (Acks, error) {
	d := a.Deployment
	number, asked, err := d.Cluster.RequestReload(ctx, d.Identity)
	if err != nil {
		return Acks{}, err
	}
	var drain time.Duration
	for _, route := range d.Plan.All() {
		drain = max(drain, route.Rules.DrainTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, drain+reloadAllowance)
	defer cancel()
	waitingFor := "no answer from the store"
	for storeUpSince := time.Now(); ctx.Err() == nil; wait.Sleep(ctx, ackPollInterval) {
		reports, err := d.Cluster.Reports(ctx)
		acks, refusals := reloadAnswers(number, asked, reports)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			// Silence means nothing while the store is down.
			storeUpSince, waitingFor = time.Now(), err.Error()
		case len(acks.pending) > 0, len(acks.Silent) > 0 && time.Since(storeUpSince) < cluster.ReportLife:
			waitingFor = errors.Join(errors.New("waiting for "+acks.missing()), refusals).Error()
		default:
			_ = d.Cluster.RemoveMembers(ctx, acks.Silent...) // if this fails, the next change waits for them again
			if refusals == nil && acks.Applied == 0 {
				return acks, errors.New("no replica is running, so nothing was reloaded: start one with router run")
			}
			return acks, refusals
		}
	}
	return Acks{}, fmt.Errorf("the request is stored, but not every replica is seen to have reloaded: %s\nsee router status", waitingFor)
}

// reloadAnswers sorts the replicas that were asked by what they report. Its error names those that will not reload.
func reloadAnswers(number uint64, asked []cluster.Member, reports []cluster.Report) (Acks, error) {
	var acks Acks
	var refusals []error
	for _, m := range asked {
		i := slices.IndexFunc(reports, func(r cluster.Report) bool { return r.ID == m.ID })
		switch {
		case i < 0:
			acks.Silent = append(acks.Silent, m)
		case reports[i].Stopped:
		case reports[i].ReloadAnswered == nil:
			refusals = append(refusals, fmt.Errorf("replica %s is an older version, which does not know this command: send it SIGHUP", m.Replica))
		case *reports[i].ReloadAnswered < number:
			acks.pending = append(acks.pending, m)
		case reports[i].ReloadError != "":
			refusals = append(refusals, fmt.Errorf("replica %s refused:\n  %s", m.Replica, strings.ReplaceAll(reports[i].ReloadError, "\n", "\n  ")))
		default:
			acks.Applied++
		}
	}
	return acks, errors.Join(refusals...)
}
