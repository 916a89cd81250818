//go:build chaos

package sweep

import (
	"slices"
	"strings"
	"time"
)

// kind is a type of queue, or a stream's retention.
type kind string

const (
	classic    kind = "classic"
	quorum     kind = "quorum"
	autoDelete kind = "auto-delete"
	priority   kind = "priority"
	// created is a queue that does not exist until the router creates it.
	created kind = "created"

	limitsStream    kind = "limits"
	interestStream  kind = "interest"
	workQueueStream kind = "work-queue"
)

// limit is a policy on every queue of a vhost, or a setting of a stream.
type limit string

const (
	expires          limit = "expires"
	deliveryLimit    limit = "delivery-limit"
	dropHead         limit = "drop-head"
	rejectPublish    limit = "reject-publish"
	rejectPublishDLX limit = "reject-publish-dlx"
	messageTTL       limit = "message-ttl"
	consumerTimeout  limit = "consumer-timeout"

	discardOld        limit = "discard-old"
	discardNew        limit = "discard-new"
	perSubject        limit = "per-subject"
	maxAge            limit = "max-age"
	inactiveThreshold limit = "inactive-threshold"
	maxAckPending     limit = "max-ack-pending"
	maxDeliver        limit = "max-deliver"
)

var (
	queueKinds   = []kind{classic, quorum, autoDelete, priority}
	queueLimits  = []limit{expires, deliveryLimit, dropHead, rejectPublish, rejectPublishDLX, messageTTL, consumerTimeout}
	streamKinds  = []kind{limitsStream, interestStream, workQueueStream}
	streamLimits = []limit{discardOld, discardNew, perSubject, maxAge, inactiveThreshold, maxAckPending, maxDeliver}
)

const (
	// lifetime is the value of every limit that is a time.
	lifetime = 6 * time.Second
	// retryDelay is the route's first delay. It outlasts lifetime even on a quorum queue, which looks at its expiry every 5 s.
	retryDelay = lifetime + 7*time.Second
	// capacity is the value of a limit that is a length. It is below the number of messages that a case retries.
	capacity = 20
	// sourceStreamCapacity is larger, because a stream also counts what has been delivered or waits for a retry.
	sourceStreamCapacity = 120
	// redeliveries is the value of delivery-limit, and deliveries that of max_deliver.
	redeliveries = 20
	deliveries   = 5
	ackWait      = 2 * time.Second
)

func (l limit) isLength() bool {
	return slices.Contains([]limit{dropHead, rejectPublish, rejectPublishDLX, discardOld, discardNew, perSubject}, l)
}

func (l limit) isMessageAge() bool { return l == messageTTL || l == maxAge }

// setup is how the user has configured one side of the route.
type setup struct {
	kind  kind
	limit limit
	// managed gives the broker a management_url.
	managed bool
	// create sets create = true, whether or not the queue or stream exists.
	create bool
}

func (s setup) isStream() bool { return slices.Contains(streamKinds, s.kind) }

func (s setup) isQuorum() bool { return s.kind == quorum || s.kind == created }

// discards reports whether the limit removes messages that the broker has confirmed.
func (s setup) discards() bool {
	switch s.limit {
	case dropHead, messageTTL, discardOld, perSubject, maxAge:
		return true
	case rejectPublishDLX:
		return s.isQuorum() // which takes it as drop-head
	case inactiveThreshold:
		return s.kind == interestStream // which keeps nothing once its consumer has expired
	default:
		return false
	}
}

// countsDeliveries reports whether the limit gives up on a message that is delivered too often. Classic queues ignore delivery-limit.
func (s setup) countsDeliveries() bool {
	return s.limit == maxDeliver || s.limit == deliveryLimit && s.isQuorum()
}

func (s setup) String() string {
	words := []string{string(s.kind), string(s.limit)}
	if s.managed {
		words = append(words, "managed")
	}
	if s.create {
		words = append(words, "create")
	}
	return strings.Join(words, "_")
}

// sweepCase is one route.
type sweepCase struct {
	from, to setup
	// require is the output's key of that name.
	require string
	// refusedKey is set if the router must refuse to start, and name this key.
	refusedKey string
}

func (c sweepCase) name() string {
	name := "from_" + c.from.String() + "_to_" + c.to.String()
	if c.refusedKey != "" {
		name += "_refused"
	}
	return name
}

// setups has every kind with every limit of its broker. Each policy meets all four
// combinations of management_url and create, and each stream limit both values of create.
func setups() (all []setup) {
	for k, kind := range queueKinds {
		for l, limit := range queueLimits {
			combination := (k + l) % 4
			all = append(all, setup{kind: kind, limit: limit, managed: combination >= 2, create: combination%2 == 1})
		}
	}
	for _, limit := range queueLimits {
		all = append(all, setup{kind: created, limit: limit, create: true})
	}
	for k, kind := range streamKinds {
		for l, limit := range streamLimits {
			all = append(all, setup{kind: kind, limit: limit, create: (k+l)%2 == 1})
		}
	}
	return all
}

// cases uses each setup once as a source and once as a destination.
func cases() []sweepCase {
	// This distance in the list gives all four pairings of the brokers.
	const distance = 17
	all := setups()
	var list []sweepCase
	for i, from := range all {
		c := sweepCase{from: from, to: all[(i+distance)%len(all)]}
		if c.to.kind == autoDelete {
			c.require = "accepted"
		}
		list = append(list, c)
	}
	stream := setup{kind: workQueueStream, limit: discardNew}
	const output = "routes.main.to.main"
	return append(list,
		sweepCase{from: setup{kind: created, limit: expires, managed: true, create: true}, to: setup{kind: quorum, limit: rejectPublishDLX, managed: true}},
		sweepCase{from: setup{kind: created, limit: rejectPublishDLX, managed: true, create: true}, to: stream},
		sweepCase{from: stream, to: setup{kind: quorum, limit: rejectPublish, managed: true}, require: "stored"},
		sweepCase{from: stream, to: setup{kind: autoDelete, limit: expires, managed: true}, refusedKey: output},
		sweepCase{from: stream, to: setup{kind: quorum, limit: rejectPublish}, require: "stored", refusedKey: output + ".require"},
		sweepCase{from: stream, to: setup{kind: classic, limit: dropHead, managed: true}, require: "stored", refusedKey: output + ".require"},
		sweepCase{from: stream, to: setup{kind: quorum, limit: rejectPublishDLX, managed: true}, require: "stored", refusedKey: output + ".require"},
	)
}
