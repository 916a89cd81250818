package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"wasmrouter/engine/store"
)

const (
	rosterKey = "replicas"
	// maxRoster bounds what replicas that crash leave behind. A live one that is pushed out enrols again.
	maxRoster = 256
)

// Member is a replica that has started and is not known to have ended.
type Member struct {
	ID      string `json:"id"`
	Replica string `json:"replica"`
}

// roster does not expire. After an outage of the store every report has, and
// only the roster tells a pause whom to wait for.
type roster struct {
	Version int      `json:"version"`
	Members []Member `json:"members"`
}

// Members returns the roster, and its revision.
func (f Cluster) Members(ctx context.Context) ([]Member, uint64, error) {
	data, revision, err := f.ControlBucket.Get(ctx, rosterKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil, revision, nil
	}
	if err != nil {
		return nil, 0, err
	}
	r, err := store.DecodeVersioned[roster]("the store's list of replicas", data)
	return r.Members, revision, err
}

// AddMember adds a replica to the roster, unless it is there.
func (f Cluster) AddMember(ctx context.Context, m Member) error {
	return f.amend(ctx, func(members []Member) []Member {
		if slices.Contains(members, m) {
			return members
		}
		return append(members[max(0, len(members)+1-maxRoster):], m)
	})
}

// RemoveMembers takes replicas off the roster.
func (f Cluster) RemoveMembers(ctx context.Context, gone ...Member) error {
	return f.amend(ctx, func(members []Member) []Member {
		return slices.DeleteFunc(members, func(m Member) bool { return slices.Contains(gone, m) })
	})
}

func (f Cluster) amend(ctx context.Context, change func([]Member) []Member) error {
	for {
		members, revision, err := f.Members(ctx)
		if err != nil {
			return err
		}
		changed := change(slices.Clone(members))
		if slices.Equal(changed, members) {
			return nil
		}
		data, err := json.Marshal(roster{Version: formatVersion, Members: changed})
		if err != nil {
			return err
		}
		if _, err := f.ControlBucket.Swap(ctx, rosterKey, data, revision); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}
