package natsconn

import (
	"context"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"
)

// Share is the part of an account's storage that a new stream reserves, if the account requires a max_bytes. It is a divisor: a Share of 8 is an eighth.
type Share int64

// The store's six streams take a third of the account together.
const (
	LargeShare  Share = 8
	MediumShare Share = 32
	SmallShare  Share = 64
)

const (
	// assumedStorage stands in for a limit that the account does not have, or does not show.
	assumedStorage = 8 << 30
	// minMaxBytes is the least max_bytes that the router chooses.
	minMaxBytes = 64 << 10
)

// Limits is what an account allows to streams with some number of replicas. The zero value has no limits.
type Limits struct {
	jetstream.Tier
	// copies is how many times a stream's bytes count. A tier's limits count them once.
	copies int64
}

// Limits asks for the account's limits. With 0 replicas they are those of the tier that a new stream would get.
// The user need not be allowed to, and after any error they are the zero value.
func (c *Conn) Limits(ctx context.Context, replicas int) Limits {
	var account *jetstream.AccountInfo
	err := c.UnlessDenied(ctx, c.APISubject("INFO"), func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, answerGrace)
		defer cancel()
		account, err = c.JS.AccountInfo(ctx)
		return err
	})
	if err != nil {
		return Limits{}
	}
	if _, ok := account.Tiers["R"+strconv.Itoa(clusterReplicas)]; ok && replicas == 0 {
		replicas = clusterReplicas
	}
	replicas = max(replicas, 1)
	if tier, ok := account.Tiers["R"+strconv.Itoa(replicas)]; ok {
		return Limits{Tier: tier, copies: 1}
	}
	return Limits{Tier: account.Tier, copies: int64(replicas)}
}

// unreserved is the largest max_bytes that the account's storage has room for. ok is false if it has no limit.
func (l Limits) unreserved() (bytes int64, ok bool) {
	if l.Limits.MaxStore <= 0 {
		return 0, false
	}
	return (l.Limits.MaxStore - int64(l.ReservedStore)) / l.copies, true
}

// Allows reports whether the account has room for a new stream with that max_bytes.
func (l Limits) Allows(maxBytes int64) bool { return l.AllowsEach(1, maxBytes) }

// AllowsEach is Allows for several streams.
func (l Limits) AllowsEach(streams int, maxBytes int64) bool {
	left, limited := l.unreserved()
	return (!limited || int64(streams)*maxBytes <= left) && (l.Limits.StoreMaxStreamBytes <= 0 || maxBytes <= l.Limits.StoreMaxStreamBytes)
}

// maxBytes returns a stream's share. If other streams have reserved most of
// the account, it is a share of twice the rest, so that the next streams have room too.
func (l Limits) maxBytes(share Share) int64 {
	storage := int64(assumedStorage)
	if left, limited := l.unreserved(); limited {
		storage = min(l.Limits.MaxStore/l.copies, 2*left)
	}
	bytes := max(storage/int64(share), minMaxBytes)
	if limit := l.Limits.StoreMaxStreamBytes; limit > 0 {
		return min(bytes, limit)
	}
	return bytes
}
