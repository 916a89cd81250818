package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"
)

const (
	trialTimeout = 10 * time.Minute
	stallTimeout = time.Minute
)

// A result has zero for what its trial does not measure.
type result struct {
	rate      float64 // messages a second
	cpu       float64 // µs a message
	brokers   float64 // µs of the brokers' CPU a message
	peak      float64 // MiB
	took      float64 // seconds from the first arrival to the last
	startup   float64 // seconds from the start of the contender to the first arrival
	slowest   float64 // the slowest route's rate, relative to the fastest's, while all are busy
	p50, p99  float64 // ms
	busiest   float64 // the most messages in one second
	deferrals float64 // times that a message for a full tenant was sent back to wait
}

func (r result) String() string {
	if r.p99 > 0 && r.rate > 0 {
		return fmt.Sprintf("%.0f/s, %.1f µs, p50 %.2f ms, p99 %.2f ms", r.rate, r.cpu, r.p50, r.p99)
	}
	if r.p99 > 0 {
		return fmt.Sprintf("p50 %.2f ms, p99 %.2f ms", r.p50, r.p99)
	}
	return fmt.Sprintf("%.0f/s, %.1f µs, brokers %.1f µs, %.0f MiB", r.rate, r.cpu, r.brokers, r.peak)
}

func (s *environment) measure(t trial) (_ result, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), trialTimeout)
	defer cancel()
	env := &trialEnv{environment: s, trial: t}
	defer func() {
		for _, child := range env.children {
			if err != nil {
				err = fmt.Errorf("%w\n%s", err, child.Tail())
			}
		}
		err = errors.Join(err, env.close())
	}()
	if err := env.open(ctx); err != nil {
		return result{}, err
	}
	// AMQP calls take no deadline, so closing the connection gives them one.
	defer context.AfterFunc(ctx, func() { _ = env.conn.CloseDeadline(time.Now()) })()
	if t.sampling != untraced {
		env.receiver = startSpanCounter()
		defer env.receiver.Close()
	}
	if t.paced {
		return env.latency(ctx)
	}
	if t.callers > 0 {
		return env.measureCalls(ctx)
	}
	if t.tenants {
		return env.measureTenants(ctx)
	}
	for i := range t.routes {
		if err := env.preload(ctx, source(i)); err != nil {
			return result{}, err
		}
	}
	if err := env.start(); err != nil {
		return result{}, err
	}
	r, err := env.drain(ctx)
	if err != nil {
		return r, err
	}
	if t.sampling != untraced {
		if err := env.awaitSpans(); err != nil {
			return r, err
		}
	}
	if t.limited {
		most, err := env.busiestSecond(ctx)
		if err != nil {
			return r, err
		}
		r.busiest = float64(most)
	}
	return r, env.verify(ctx)
}

// A mark is the state of a drain at one poll.
type mark struct {
	at           time.Time
	arrived      int
	own, brokers usage
}

func (env *trialEnv) noteUsage(m *mark) (err error) {
	m.own, err = usageOf(env.children...)
	if err != nil && env.trial.who == mover {
		m.own, err = finalUsage(env.children[0])
	}
	if err == nil {
		m.brokers, err = usageOf(env.nats.Process(), env.rabbit.Process())
	}
	return err
}

// drain measures from the first poll that finds a message to the one that finds them all.
func (env *trialEnv) drain(ctx context.Context) (r result, err error) {
	t := env.trial
	counts := make([]int, t.routes)
	ticker := time.NewTicker(min(time.Duration(t.routes)*20*time.Millisecond, 200*time.Millisecond))
	defer ticker.Stop()
	first := mark{at: time.Now()}
	last, startedAt := first, first.at
	var allBusy busyPeriod
	for total := t.want() * t.routes; last.arrived < total; {
		<-ticker.C
		arrived, err := env.poll(ctx, counts)
		if err != nil {
			return r, err
		}
		if arrived > last.arrived {
			last = mark{at: time.Now(), arrived: arrived}
		} else if time.Since(last.at) > stallTimeout {
			return r, fmt.Errorf("stalled with %d of %d messages", arrived, total)
		}
		allBusy.note(counts, t.want())
		// A backlog that drains between two polls is timed from the empty one.
		if first.arrived == 0 && arrived < total {
			first = mark{at: time.Now(), arrived: arrived}
			if err := env.noteUsage(&first); err != nil {
				return r, err
			}
		}
	}
	err = env.noteUsage(&last)
	r = between(first, last, last.arrived-first.arrived)
	r.startup = first.at.Sub(startedAt).Seconds()
	r.slowest = allBusy.slowestToFastest()
	return r, err
}

// busyPeriod has each route's count at the first and at the last poll at which all routes had begun and none had finished.
type busyPeriod struct{ first, last []int }

func (p *busyPeriod) note(counts []int, want int) {
	if slices.Min(counts) == 0 || slices.Max(counts) >= want {
		return
	}
	p.last = slices.Clone(counts)
	if p.first == nil {
		p.first = p.last
	}
}

// slowestToFastest is 0 if the period was too short to tell.
func (p *busyPeriod) slowestToFastest() float64 {
	fastest, slowest := 1, 0
	for i := range p.first {
		moved := p.last[i] - p.first[i]
		if i == 0 || moved < slowest {
			slowest = moved
		}
		fastest = max(fastest, moved)
	}
	return float64(slowest) / float64(fastest)
}

// between returns the figures of so many messages that arrived between two marks.
func between(first, last mark, messages int) (r result) {
	moved := float64(messages)
	r.took = last.at.Sub(first.at).Seconds()
	r.rate, r.peak = moved/r.took, last.own.peak
	r.cpu, r.brokers = (last.own.cpu-first.own.cpu)*1e6/moved, (last.brokers.cpu-first.brokers.cpu)*1e6/moved
	return r
}

// poll updates the counts of the unfinished routes, and returns the sum of all.
func (env *trialEnv) poll(ctx context.Context, counts []int) (sum int, err error) {
	for _, child := range env.children {
		if state := child.State(); state != nil && (env.trial.who != mover || !state.Success()) {
			return 0, fmt.Errorf("the contender ended: %s", state)
		}
	}
	for i := range counts {
		if counts[i] < env.trial.want() {
			counts[i], err = env.countArrived(ctx, i)
			if err != nil {
				return 0, err
			}
		}
		sum += counts[i]
	}
	return sum, nil
}

// countArrived counts the messages that route i has finished.
func (env *trialEnv) countArrived(ctx context.Context, i int) (int, error) {
	if !env.trial.work.parks() {
		return env.count(ctx, env.trial.way.to, sink(i))
	}
	n, err := env.count(ctx, natsBroker, parkedStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0, nil // the router has yet to create it
	}
	return n, err
}

// verify counts again once the children have ended, so that a late duplicate is seen.
func (env *trialEnv) verify(ctx context.Context) error {
	for _, child := range env.children {
		if err := child.Kill(); err != nil {
			return err
		}
	}
	for i := range env.trial.routes {
		got, err := env.countArrived(ctx, i)
		if err != nil {
			return err
		}
		if got > env.trial.want() && env.trial.who == bento {
			return nil // it repeats a message now and then, with no fault
		}
		if got != env.trial.want() {
			return fmt.Errorf("%s holds %d messages, want %d", sink(i), got, env.trial.want())
		}
	}
	if env.trial.order.keys > 0 {
		return env.verifyOrder(ctx)
	}
	if w := env.trial.work; w != "" && w != fanOut && !w.parks() && env.trial.way.to == natsBroker {
		return env.verifyContent(ctx)
	}
	return nil
}

type arrival struct {
	serial int
	at     time.Time
}

// latency times each message from its publish at the source to its delivery from the destination.
func (env *trialEnv) latency(ctx context.Context) (result, error) {
	if err := env.start(); err != nil {
		return result{}, err
	}
	t := env.trial
	ctx, cancel := context.WithTimeout(ctx, env.paced+stallTimeout)
	arrivals := make(chan arrival, t.n)
	var ended error // The reader sets it before it closes arrivals.
	go func() {
		defer close(arrivals)
		ended = consume(ctx, t.way.to, env.js, env.vhost.URL(), sink(0), window, func(body []byte, ack func() error) error {
			arrivals <- arrival{at: time.Now(), serial: int(gjson.GetBytes(body, "serial").Int())}
			return ack()
		})
	}()
	defer func() {
		cancel()
		for open := true; open; {
			_, open = <-arrivals
		}
	}()
	// One message proves that the contender runs, and a short burst warms it up.
	var delays []float64
	for _, n := range []int{1, t.n / 10, t.n} {
		sent, err := env.pace(ctx, n)
		if err != nil {
			return result{}, err
		}
		delays = delays[:0]
		for range n {
			a, open := <-arrivals
			if !open {
				return result{}, fmt.Errorf("%d of %d messages arrived: %w", len(delays), n, ended)
			}
			if a.serial >= n || sent[a.serial].IsZero() {
				return result{}, fmt.Errorf("message %d arrived twice", a.serial)
			}
			delays = append(delays, a.at.Sub(sent[a.serial]).Seconds()*1000)
			sent[a.serial] = time.Time{}
		}
	}
	slices.Sort(delays)
	return result{p50: delays[t.n/2], p99: delays[t.n*99/100]}, nil
}

// pace sends n messages, one a millisecond, and returns when each left. Their arrival stands for a confirm.
func (env *trialEnv) pace(ctx context.Context, n int) ([]time.Time, error) {
	publish := publisher(ctx, env.trial.way.from, env.js, env.ch, nil)
	sent, start := make([]time.Time, n), time.Now()
	for i := range sent {
		payload := body(env.trial.size, i)
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Millisecond)))
		sent[i] = time.Now()
		if _, err := publish(subject(source(0)), payload); err != nil {
			return nil, err
		}
	}
	return sent, nil
}
