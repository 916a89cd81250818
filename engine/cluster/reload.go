package cluster

import (
	"context"
	"errors"
	"slices"

	"wasmrouter/engine/store"
)

// ReloadRequest asks replicas to read their routes files again.
type ReloadRequest struct {
	// Number is above that of every earlier request. A replica reports the number that it has answered.
	Number uint64 `json:"number"`
	// Replicas has the ids of those that are asked. One that starts later has no need to reload.
	Replicas []string `json:"replicas"`
	By       string   `json:"by"`
}

// Asks reports whether the request is for the replica with that id.
func (r *ReloadRequest) Asks(id string) bool { return slices.Contains(r.Replicas, id) }

// RequestReload asks every known replica to reload. It returns the number of the request, and the replicas that it asks.
func (c Cluster) RequestReload(ctx context.Context, by string) (uint64, []Member, error) {
	for {
		controls, err := c.Controls(ctx)
		if err != nil {
			return 0, nil, err
		}
		members, answered, err := c.knownReplicas(ctx)
		if err != nil || len(members) == 0 {
			return 0, nil, err
		}
		// An older version's pause drops the stored request, so the replicas' answers count too.
		controls.Reload = ReloadRequest{Number: max(controls.Reload.Number, answered) + 1, By: by}
		for _, m := range members {
			controls.Reload.Replicas = append(controls.Reload.Replicas, m.ID)
		}
		_, err = c.swap(ctx, controlsKey, controls, controls.Revision)
		if !errors.Is(err, store.ErrConflict) {
			return controls.Reload.Number, members, err
		}
	}
}

// knownReplicas returns the replicas that are listed or have reported, and have not stopped, and the highest request that one has answered.
func (c Cluster) knownReplicas(ctx context.Context) (members []Member, answered uint64, err error) {
	members, _, err = c.Members(ctx)
	if err != nil {
		return nil, 0, err
	}
	reports, err := c.Reports(ctx)
	for _, r := range reports {
		members = slices.DeleteFunc(members, func(m Member) bool { return m.ID == r.ID })
		if !r.Stopped {
			members = append(members, Member{ID: r.ID, Replica: r.Replica})
		}
		if r.ReloadAnswered != nil {
			answered = max(answered, *r.ReloadAnswered)
		}
	}
	return members, answered, err
}
