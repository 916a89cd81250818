package output

import (
	"context"
	"maps"
	"slices"
	"time"

	"wasmrouter/engine/broker"
)

const (
	// resendInterval is how long a replicated stream may be silent before a publish is repeated.
	resendInterval = time.Second
	// quickLookupTimeout is the deadline for most lookups of the streams in a cluster.
	quickLookupTimeout = 2 * time.Second
)

// election gets a publisher through a change of leader. A cluster drops what is
// sent to a stream that has none, and the connection shows nothing of it. To
// wait for the timeout would leave the route idle long after the new leader is there.
type election struct {
	// quietSince is the time of the last answer or resend.
	quietSince time.Time
	// resentSerial is the publish that resendOldest last repeated, and lastSerial was the newest publish at that time.
	resentSerial, lastSerial uint64
	failedLookups            int
}

// repeatable reports whether the stream has elections, and would store a second copy only once.
func (s publish) repeatable(now time.Time) bool {
	return s.target.conf.Replicas > 1 && now.Sub(s.at)+resendInterval < s.target.conf.Duplicates
}

// resendOldest repeats the oldest publish after a silence. It is only one, so that a
// stream that is merely slow gets little more to do. An answer to either copy counts.
func (p *publisher) resendOldest(now time.Time) {
	if now.Sub(p.quietSince) < resendInterval {
		return
	}
	for _, serial := range slices.Sorted(maps.Keys(p.pending)) {
		if sent := p.pending[serial]; sent.repeatable(now) && now.Sub(sent.at) >= resendInterval {
			p.quietSince, p.resentSerial, p.lastSerial = now, serial, p.serial
			p.resend(serial)
			return
		}
	}
}

// resendAfterConfirm repeats the other publishes, in order, once resendOldest's publish is confirmed.
func (p *publisher) resendAfterConfirm(serial uint64, e broker.Evidence, now time.Time) {
	p.quietSince = now
	if serial != p.resentSerial || e.Outcome != broker.Confirmed {
		return
	}
	for _, serial := range slices.Sorted(maps.Keys(p.pending)) {
		if sent := p.pending[serial]; serial <= p.lastSerial && sent.repeatable(now) {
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

// withShortDeadline gives a lookup a short deadline on a cluster, so that the next probe can ask again.
// Every fifth lookup in a row gets the full time, in case the cluster is only slow.
func (p *publisher) withShortDeadline(ctx context.Context, lookUp func(context.Context) error) error {
	if p.conn != nil && p.conn.ConnectedClusterName() != "" && p.failedLookups%5 != 4 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, quickLookupTimeout)
		defer cancel()
	}
	err := lookUp(ctx)
	p.failedLookups++
	if err == nil {
		p.failedLookups = 0
	}
	return err
}
