package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"wasmrouter/engine/cluster"
	"wasmrouter/engine/delivery"
	"wasmrouter/internal/display"
	"wasmrouter/internal/wait"
)

// ackPollInterval is how often a pause or resume reads the replicas' reports.
const ackPollInterval = 125 * time.Millisecond

// Acks says which replicas have applied a pause, a resume or a reload.
type Acks struct {
	Applied int
	// Silent are the members that made no report for cluster.ReportLife. They have been removed from the list of members.
	Silent []cluster.Member
	// pending have reported, but have not applied the change yet.
	pending []cluster.Member
}

// Pause stops a route on every replica, and waits until each has drained it. It fails if a
// replica is silent, because that one may still run the route. The pause is stored even then.
func (a *Admin) Pause(ctx context.Context, route string) (Acks, error) {
	acks, err := a.setPaused(ctx, route, true)
	if err == nil && len(acks.Silent) > 0 {
		err = fmt.Errorf("the pause is stored, and route %s is paused on %s, but it may still run on %s\n"+
			"the next pause or resume does not wait for a silent replica, so make sure that it has stopped",
			route, display.Plural(acks.Applied, "replica"), acks.missing())
	}
	return acks, err
}

// Resume starts a paused or halted route again, and waits until each live replica has done so.
func (a *Admin) Resume(ctx context.Context, route string) (Acks, error) {
	return a.setPaused(ctx, route, false)
}

func (a *Admin) setPaused(ctx context.Context, route string, paused bool) (Acks, error) {
	conf, err := a.findRoute(route)
	if err != nil {
		return Acks{}, err
	}
	revision, err := a.Deployment.Cluster.SetPaused(ctx, route, paused, a.Deployment.Identity, time.Now())
	if err != nil {
		return Acks{}, err
	}
	a.warnIfStoreFull(ctx)
	// This is long enough for a drain, or to give up on a replica that is dead.
	ctx, cancel := context.WithTimeout(ctx, conf.Rules.DrainTimeout+2*cluster.ReportLife)
	defer cancel()
	return controlChange{a.Deployment.Cluster, route, paused, revision}.await(ctx)
}

// controlChange is a pause or a resume that has been stored at a revision.
type controlChange struct {
	cluster  cluster.Cluster
	route    string
	paused   bool
	revision uint64
}

// await returns once every replica has applied the change, or has been silent for cluster.ReportLife.
func (c controlChange) await(ctx context.Context) (Acks, error) {
	waitingFor := "no answer from the store"
	for storeUpSince := time.Now(); ctx.Err() == nil; wait.Sleep(ctx, ackPollInterval) {
		controls, err := c.cluster.Controls(ctx)
		var acks Acks
		if err == nil {
			if control := controls.Routes[c.route]; control.Paused != c.paused {
				return Acks{}, fmt.Errorf("%s has %s route %s meanwhile", control.By, pausedOrResumed(control.Paused), c.route)
			}
			acks, err = c.readAcks(ctx, &controls)
		}
		switch {
		case ctx.Err() != nil:
		case err != nil:
			// Silence means nothing while the store is down.
			storeUpSince, waitingFor = time.Now(), err.Error()
		case len(acks.pending) > 0, len(acks.Silent) > 0 && time.Since(storeUpSince) < cluster.ReportLife:
			waitingFor = "waiting for " + acks.missing()
		default:
			_ = c.cluster.RemoveMembers(ctx, acks.Silent...) // if this fails, the next change waits for them again
			return acks, nil
		}
	}
	return Acks{}, fmt.Errorf("the change is stored, but route %s is not yet seen to be %s: %s\nsee router status", c.route, pausedOrResumed(c.paused), waitingFor)
}

func pausedOrResumed(paused bool) string {
	if paused {
		return "paused"
	}
	return "resumed"
}

func (c controlChange) readAcks(ctx context.Context, controls *cluster.Controls) (Acks, error) {
	members, _, err := c.cluster.Members(ctx)
	if err != nil {
		return Acks{}, err
	}
	acks := Acks{Silent: members}
	reports, err := c.cluster.Reports(ctx)
	for _, r := range reports {
		acks.Silent = slices.DeleteFunc(acks.Silent, func(m cluster.Member) bool { return m.ID == r.ID })
		switch {
		case r.Stopped:
		case c.appliedBy(&r, controls):
			acks.Applied++
		default:
			acks.pending = append(acks.pending, cluster.Member{ID: r.ID, Replica: r.Replica})
		}
	}
	return acks, err
}

func (c controlChange) appliedBy(replica *cluster.Report, current *cluster.Controls) bool {
	route := replica.Route(c.route)
	switch {
	case replica.ControlsRevision != c.revision && replica.ControlsRevision != current.Revision:
		return false
	case route == nil:
		return true
	case c.paused:
		return route.State == cluster.Paused
	default:
		return route.Resumes >= current.Routes[c.route].Resumes && route.State != cluster.Paused && route.State != delivery.Halted
	}
}

// missing names the replicas that have not applied the change.
func (a Acks) missing() string {
	var names []string
	for _, m := range slices.Concat(a.pending, a.Silent) {
		names = append(names, m.Replica)
	}
	return strings.Join(names, ", ")
}
