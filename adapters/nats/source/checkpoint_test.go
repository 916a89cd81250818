package source

import (
	"slices"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
)

func TestACheckpointKnowsItsStream(t *testing.T) {
	t.Parallel()
	created := time.Unix(1_000_000, 0)
	for name, c := range map[string]struct {
		// Each is the time since the checkpoint's stream was created.
		seen, created, firstMessage time.Duration
		mirror, otherCluster, same  bool
	}{
		"the same member":            {seen: time.Hour, same: true},
		"another member":             {seen: time.Hour, created: 30 * time.Millisecond, same: true},
		"as old, on another cluster": {seen: time.Hour, created: 30 * time.Millisecond, firstMessage: time.Minute, otherCluster: true},
		"a member that joined":       {seen: time.Hour, created: 2 * time.Hour, firstMessage: time.Minute, same: true},
		"created again":              {seen: time.Hour, created: 2 * time.Hour, firstMessage: 3 * time.Hour},
		"created again at once":      {seen: 100 * time.Millisecond, created: 200 * time.Millisecond, firstMessage: time.Second},
		"a new mirror":               {seen: time.Hour, created: 2 * time.Hour, firstMessage: time.Minute, mirror: true},
		"older, on another cluster":  {seen: time.Hour, created: -time.Hour, firstMessage: time.Minute},
	} {
		stream := &jetstream.StreamInfo{Created: created.Add(c.created), State: jetstream.StreamState{Msgs: 1, FirstTime: created.Add(c.firstMessage)}}
		if c.mirror {
			stream.Config.Mirror = &jetstream.StreamSource{}
		}
		stream.Cluster = &jetstream.ClusterInfo{Name: "east"}
		if c.otherCluster {
			stream.Cluster.Name = "west"
		}
		saved := checkpoint{Cluster: "east", StreamCreated: created, SeenAt: created.Add(c.seen)}
		if got := saved.isOfStream(stream); got != c.same {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestExpiryDoesNotDependOnTheServersClock(t *testing.T) {
	t.Parallel()
	askedAt := time.Now()
	for _, skew := range []time.Duration{0, 5 * time.Hour, -5 * time.Hour} {
		stream := &jetstream.StreamInfo{TimeStamp: askedAt.Add(skew), Config: jetstream.StreamConfig{MaxAge: time.Hour, AllowMsgTTL: true}}
		for ttl, left := range map[string]time.Duration{"": 50 * time.Minute, "2h": 50 * time.Minute, "15m": 5 * time.Minute, "900": 5 * time.Minute} {
			got := Expiry(stream, askedAt, stream.TimeStamp.Add(-10*time.Minute), natsgo.Header{jetstream.MsgTTLHeader: {ttl}})
			if got.Sub(askedAt) != left {
				t.Errorf("skew %s, TTL %q: %s is left, want %s", skew, ttl, got.Sub(askedAt), left)
			}
		}
	}
}

func TestReceivedRangesLeaveOutWhatWentToAnotherReplica(t *testing.T) {
	t.Parallel()
	log := newDeliveryLog(&jetstream.ConsumerInfo{}, nil)
	// Delivery 3 went elsewhere, and delivery 5 is that message again.
	for _, d := range []struct{ delivery, sequence, count uint64 }{{1, 10, 1}, {2, 20, 1}, {4, 40, 1}, {5, 30, 2}, {6, 50, 1}} {
		meta := &natsgo.MsgMetadata{Sequence: natsgo.SequencePair{Consumer: d.delivery, Stream: d.sequence}, NumDelivered: d.count}
		log.noteDelivery(meta, natsconn.Position{Sequence: d.sequence, Stored: int64(d.sequence)}, &waitingRetries{})
	}
	var finished []finishedRange
	for _, received := range log.receivedRanges {
		finished = append(finished, received.without([]uint64{10, 45})...)
	}
	want := []finishedRange{{11, 20, 20}, {30, 30, 30}, {40, 44, 50}, {46, 50, 50}}
	if got := compactFinished(finished, 9); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if want[0].has(natsconn.Position{Sequence: 15, Stored: 21}) {
		t.Error("a later message at a sequence that was used again counts as finished")
	}
}
