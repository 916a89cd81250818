package delivery

import (
	"math"
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

const (
	// rateHorizon is how far ahead of its rate a route takes messages from its source. The rest stays
	// there, so that no consumer timeout runs out and a drain is quick.
	rateHorizon = 2 * time.Second
	// maxCatchUp is how much of its schedule a pacer makes up for after a late wake-up.
	maxCatchUp = 50 * time.Millisecond
	// minPause keeps a high rate from waking the route for every message.
	minPause = time.Millisecond
)

// pacer spaces messages evenly. It saves up nothing while no message waits, so there is no burst after a quiet time or a hold.
type pacer struct {
	// rate is the total for all replicas, and interval this replica's time between two messages. Both are 0 for no limit.
	rate     config.Rate
	interval time.Duration
	// getsEveryMessage means that the route's next message is sure to need this pacer.
	getsEveryMessage bool

	nextAt time.Time
	// refusedAt is when a message last had to wait, and takenAt when one last went.
	refusedAt, takenAt time.Time
	// backlogged means that a message has been waiting since nextAt, if that has passed.
	backlogged bool
}

func (p *pacer) share(replicas int) {
	if p.rate > 0 {
		p.interval = time.Duration(float64(replicas) * float64(time.Second) / float64(p.rate))
	}
}

// take reports whether so many messages may go now, and counts them if so.
func (p *pacer) take(now time.Time, messages int) bool {
	if p.interval == 0 {
		return true
	}
	if now.Before(p.nextAt) {
		p.refusedAt, p.backlogged = now, true
		return false
	}
	from := now
	if p.backlogged {
		from = latest(p.nextAt, now.Add(-maxCatchUp))
	}
	p.nextAt, p.takenAt = from.Add(time.Duration(messages)*p.interval), now
	return true
}

// giveBack undoes the last take, for messages that no consumer will get.
func (p *pacer) giveBack(messages int) {
	p.nextAt = p.nextAt.Add(-time.Duration(messages) * p.interval)
}

// rest notes that no message is waiting for the pacer.
func (p *pacer) rest() { p.backlogged = false }

// wakeAt returns when the message that waits may go, or the zero time.
func (p *pacer) wakeAt(now time.Time) time.Time {
	if !p.backlogged {
		return time.Time{}
	}
	return latest(p.nextAt, now.Add(minPause))
}

// fetchAt returns when the route's next message is worth taking from the source.
func (p *pacer) fetchAt() time.Time {
	if p.interval == 0 || !p.getsEveryMessage && p.refusedAt.Before(p.takenAt) {
		return time.Time{}
	}
	return p.nextAt.Add(-rateHorizon)
}

// rates has the route's own pacer. Each output has another, which is no faster, so that what an output held back does not go at once.
type rates struct {
	route pacer
	// waiting are the deliveries that wait for the route's pacer, oldest first.
	waiting []*delivery
	// pacers has those that have a limit.
	pacers []*pacer
	// window is how many unsettled deliveries the slowest of them allows.
	window int
}

func (m *Machine) setUpRates() {
	m.rates.route = pacer{rate: m.rules.Rate, getsEveryMessage: true}
	if m.rules.Rate > 0 {
		m.rates.pacers = append(m.rates.pacers, &m.rates.route)
	}
	for i, out := range m.rules.Outputs {
		p := &m.destinations[i].pacer
		*p = pacer{rate: out.Rate.Slower(m.rules.Rate), getsEveryMessage: len(m.rules.Outputs) == 1 || out.When == nil && !out.Otherwise && !m.options.HasClassifier}
		if p.rate > 0 {
			m.rates.pacers = append(m.rates.pacers, p)
		}
	}
	m.shareRates(1)
}

// shareRates gives this replica an equal share of each rate. An ordered route runs on one replica alone.
func (m *Machine) shareRates(replicas int) {
	if m.rules.Ordered {
		replicas = 1
	}
	m.rates.window = m.window.size
	for _, p := range m.rates.pacers {
		p.share(max(replicas, 1))
		m.rates.window = min(m.rates.window, int(math.Ceil(float64(rateHorizon)/float64(p.interval))))
	}
}

// publishAtRate publishes a delivery when the route's rate allows. One that is near its limit cannot wait here, where no hold would see it.
// One whose addresses are all on hold is not about to be sent, and must not use up the rate of the others.
func (m *Machine) publishAtRate(v *delivery) {
	if m.rates.route.interval == 0 || v.NearDeliveryLimit() || m.isWhollyHeld(v) {
		m.publish(v, v.Progress, v.result.Outputs...)
		return
	}
	m.rates.waiting = append(m.rates.waiting, v)
}

// releasePaced publishes the deliveries that the route's rate allows now.
func (m *Machine) releasePaced() {
	r := &m.rates
	for len(r.waiting) > 0 {
		v := r.waiting[0]
		if m.isRouting(v) && !r.route.take(m.now, v.rateCost()) {
			return
		}
		r.waiting[0] = nil
		r.waiting = r.waiting[1:]
		if m.isRouting(v) {
			v.pacedUntil = r.route.nextAt
			m.publish(v, v.Progress, v.result.Outputs...)
		}
	}
	r.route.rest()
}

// rateCost is how many messages a delivery counts as for the route's rate.
func (v *delivery) rateCost() int { return max(v.result.Parts-v.result.DroppedParts, 1) }

// giveBackTurn lets the next message have the turn of a deferred one that reached no output.
// At a slow rate, a message for a missing address would otherwise come back in time to take every turn.
func (r *rates) giveBackTurn(v *delivery) {
	reached := func(s *send) bool { return s.evidence.Outcome == broker.Confirmed || s.evidence.Partial }
	if v.pacedUntil.Equal(r.route.nextAt) && !v.pacedUntil.IsZero() && !slices.ContainsFunc(v.publishes, reached) {
		r.route.giveBack(v.rateCost())
	}
}

// nextSend returns the send that a destination may start now, if any. What several outputs
// have held passes the route's pacer again, or each of them would send it at the route's whole rate.
func (m *Machine) nextSend(d *destination) *send {
	sharesRate := d.kind == toOutput && d.state == recovering && len(m.rules.Outputs) > 1
	if sharesRate && d.canStart(m.now) && !m.now.Before(d.pacer.nextAt) && !m.rates.route.take(m.now, 1) {
		d.pacer.rest()
		return nil
	}
	return d.next(m.now)
}

// fetchAt returns when the rates let the route take another message from its source.
func (r *rates) fetchAt() (at time.Time) {
	for _, p := range r.pacers {
		at = latest(at, p.fetchAt())
	}
	return at
}

// wakeAt returns when a message that waits for a pacer may go, or the zero time. A drain does not wait past the horizon for one.
func (r *rates) wakeAt(now time.Time, draining bool) (at time.Time) {
	for _, p := range r.pacers {
		if !draining || p.nextAt.Sub(now) <= 2*rateHorizon {
			at = earliest(at, p.wakeAt(now))
		}
	}
	return at
}

// limitedUntil returns when the route stops counting as limited, unless a message has to wait again.
func (r *rates) limitedUntil() (until time.Time) {
	for _, p := range r.pacers {
		if !p.refusedAt.IsZero() {
			until = latest(until, p.refusedAt.Add(rateHorizon))
		}
		if p.backlogged || p.interval > rateHorizon && !p.fetchAt().IsZero() {
			until = latest(until, p.nextAt)
		}
	}
	return until
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
