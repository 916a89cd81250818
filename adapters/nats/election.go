package nats

import (
	"context"
	"maps"
	"slices"
	"time"

	"wasmrouter/engine/broker"
)

const (
	// nudgeInterval is how long a replicated stream may be silent before a publish is repeated.
	nudgeInterval = time.Second
	// quickLook is the deadline for most looks at a cluster.
	quickLook = 2 * time.Second
)

// election gets a publisher through a change of leader. A cluster drops what is
// sent to a stream that has none, and the connection shows nothing of it. To
// wait for the timeout would leave the route idle long after the new leader is there.
type election struct {
	// quietSince is the time of the last answer or nudge.
	quietSince time.Time
	// nudged is the publish that was last repeated, and before the last serial at that time.
	nudged, before uint64
	failedLooks    int
}

// repeatable reports whether the stream has elections, and would store a second copy only once.
func (s publish) repeatable(now time.Time) bool {
	return s.target.conf.Replicas > 1 && now.Sub(s.at)+nudgeInterval < s.target.conf.Duplicates
}

// nudge repeats the oldest publish after a silence. It is only one, so that a
// stream that is merely slow gets little more to do. An answer to either copy counts.
func (p *publisher) nudge(now time.Time) {
	if now.Sub(p.quietSince) < nudgeInterval {
		return
	}
	for _, serial := range slices.Sorted(maps.Keys(p.pending)) {
		if sent := p.pending[serial]; sent.repeatable(now) && now.Sub(sent.at) >= nudgeInterval {
			p.quietSince, p.nudged, p.before = now, serial, p.serial
			p.resend(serial)
			return
		}
	}
}

// heard repeats the rest, in order, once a nudge is confirmed.
func (p *publisher) heard(serial uint64, e broker.Evidence, now time.Time) {
	p.quietSince = now
	if serial != p.nudged || e.Outcome != broker.Confirmed {
		return
	}
	for _, serial := range slices.Sorted(maps.Keys(p.pending)) {
		if sent := p.pending[serial]; serial <= p.before && sent.repeatable(now) {
			p.resend(serial)
		}
	}
}

func (p *publisher) resend(serial uint64) {
	sent := p.pending[serial]
	sent.resent = true
	p.pending[serial] = sent
	_ = p.conn.PublishMsg(sent.msg) // a lost connection shows by itself
}

// lookSoon gives up early on a cluster, so that the next probe can ask again.
// Every fifth look in a row gets the full time, in case the cluster is only slow.
func (p *publisher) lookSoon(ctx context.Context) (*view, error) {
	if p.conn != nil && p.conn.ConnectedClusterName() != "" && p.failedLooks%5 != 4 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, quickLook)
		defer cancel()
	}
	v, err := p.look(ctx, true)
	if p.failedLooks++; err == nil {
		p.failedLooks = 0
	}
	return v, err
}
