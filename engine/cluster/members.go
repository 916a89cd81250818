package cluster

import (
	"context"
	"errors"
	"slices"

	"wasmrouter/engine/store"
)

const (
	membersKey = "replicas"
	// maxMembers bounds the entries that crashed replicas leave behind. The oldest is removed first, and adds itself again if it is live.
	maxMembers = 256
)

// Member is a replica that has started and is not known to have ended.
type Member struct {
	ID      string `json:"id"`
	Replica string `json:"replica"`
}

// memberList does not expire. After an outage of the store every report has expired, and
// only this list tells a pause which replicas to wait for.
type memberList struct {
	Version int      `json:"version"`
	Members []Member `json:"members"`
}

// Members returns the list of replicas, and its revision.
func (c Cluster) Members(ctx context.Context) ([]Member, uint64, error) {
	list, revision, err := read[memberList](ctx, c.ControlBucket, membersKey, "the store's list of replicas")
	return list.Members, revision, err
}

// AddMember adds a replica to the list, unless it is there.
func (c Cluster) AddMember(ctx context.Context, m Member) error {
	return c.updateMembers(ctx, func(members []Member) []Member {
		if slices.Contains(members, m) {
			return members
		}
		return append(members[max(0, len(members)+1-maxMembers):], m)
	})
}

// RemoveMembers removes replicas from the list.
func (c Cluster) RemoveMembers(ctx context.Context, gone ...Member) error {
	return c.updateMembers(ctx, func(members []Member) []Member {
		return slices.DeleteFunc(members, func(m Member) bool { return slices.Contains(gone, m) })
	})
}

func (c Cluster) updateMembers(ctx context.Context, change func([]Member) []Member) error {
	for {
		members, revision, err := c.Members(ctx)
		if err != nil {
			return err
		}
		changed := change(slices.Clone(members))
		if slices.Equal(changed, members) {
			return nil
		}
		if _, err := c.swap(ctx, membersKey, memberList{store.FormatVersion, changed}, revision); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}
