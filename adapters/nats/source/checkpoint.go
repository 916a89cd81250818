package source

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/store"
)

const (
	checkpointVersion = 1
	// maxRanges bounds each list of ranges in a checkpoint, which must fit in one NATS message.
	maxRanges = 512
)

// checkpoint is what a route last saw of its stream and its consumer. It is
// kept in the store, so it outlasts the consumer and the process, and replicas
// share it. A checkpoint is never changed once other goroutines can see it.
type checkpoint struct {
	Version  int    `json:"version"`
	Broker   string `json:"broker"`
	Consumer string `json:"consumer"`
	// Cluster is empty for a single server.
	Cluster string `json:"cluster,omitempty"`
	// SeenAt is by the clock of the stream's leader.
	SeenAt          time.Time `json:"seen_at"`
	StreamCreated   time.Time `json:"stream_created"`
	ConsumerCreated time.Time `json:"consumer_created"`
	Generation      uint64    `json:"generation,omitempty"`

	// Start is the sequence after which the consumer began.
	Start uint64 `json:"start"`
	// Floor is the sequence up to which the route has finished every message.
	Floor uint64 `json:"floor"`
	// Finished has messages above Floor that the route has finished too.
	Finished []finishedRange `json:"finished,omitempty"`

	Discards discardState  `json:"discards"`
	Filters  filterHistory `json:"filters"`
}

// closeInTime compares two creation times. The members of a cluster may each note their own.
func closeInTime(a, b time.Time) bool { return a.Sub(b).Abs() <= time.Second }

func clusterOf(stream *jetstream.StreamInfo) string {
	if stream.Cluster == nil {
		return ""
	}
	return stream.Cluster.Name
}

// isOfStream tells the checkpoint's stream from another of the same name.
func (cp *checkpoint) isOfStream(stream *jetstream.StreamInfo) bool {
	// One script can create streams of the same name on two brokers within a second.
	sameCluster := cp.Cluster != "" && cp.Cluster == clusterOf(stream)
	if stream.Created.Equal(cp.StreamCreated) || sameCluster && closeInTime(stream.Created, cp.StreamCreated) && stream.Created.Before(cp.SeenAt) {
		return true
	}
	// A member that joined later holds messages that are older than its own copy of the stream.
	first := stream.State.FirstTime
	return stream.Config.Mirror == nil && stream.State.Msgs > 0 &&
		first.After(cp.StreamCreated) && first.Before(stream.Created) && first.Before(cp.SeenAt)
}

// isOfConsumer tells the checkpoint's consumer from another of the same name.
func (cp *checkpoint) isOfConsumer(snap *snapshot) bool {
	created := snap.consumer.Created
	return generationOf(snap.consumer) == cp.Generation &&
		(created.Equal(cp.ConsumerCreated) || created.Before(cp.SeenAt) && cp.isOfStream(snap.stream))
}

// appliesTo is false if the route has since been moved to a stream on another broker.
func (cp *checkpoint) appliesTo(broker string, stream *jetstream.StreamInfo) bool {
	return cp != nil && (cp.Broker == broker || cp.isOfStream(stream))
}

var plainKeyToken = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func (s *Source) checkpointKey() string { return s.storeKey("position") }

// storeKey is readable where NATS allows it, because an operator deletes the position to start over.
func (s *Source) storeKey(kind string) string {
	token := func(name string) string {
		if plainKeyToken.MatchString(name) {
			return name
		}
		return "=" + hex.EncodeToString([]byte(name))
	}
	return kind + "." + token(s.rules.Name) + "." + token(s.conf.Stream)
}

// readCheckpoint returns nil if the store has none that the route can use. The revision is valid even so.
func (s *Source) readCheckpoint(ctx context.Context) (*checkpoint, uint64, error) {
	value, revision, err := s.tracker.bucket.Get(ctx, s.checkpointKey())
	if errors.Is(err, store.ErrNotFound) {
		return nil, revision, nil
	}
	if err != nil {
		return nil, 0, err
	}
	var stored checkpoint
	damaged := json.Unmarshal(value, &stored) != nil
	if stored.Version > checkpointVersion {
		return nil, 0, fmt.Errorf("key %q has format version %d, which only a later release can read", s.checkpointKey(), stored.Version)
	}
	if damaged || stored.Consumer != s.consumerName() {
		return nil, revision, nil
	}
	return &stored, revision, nil
}
