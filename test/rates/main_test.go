// Package rates tests `rate` on real brokers, and how the router shows messages that wait. It asserts only
// upper bounds and conditions, which hold on a loaded machine. test/bench measures the exact pace.
package rates

import (
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }

const (
	toStream = `{ broker = "nats", stream = "OUT", subject = "out" }`
	// rate is the messages a second that rateKey sets and checkPace allows.
	rate, rateKey = 20, `rate = "20/s"`
)

// fixture has one kind of source, and the stream OUT, whose timestamps show the pace.
type fixture struct {
	*rig.Fixture
	from string
}

// fromEachSource runs a test from a stream and from a quorum queue.
func fromEachSource(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Parallel()
	for name, from := range map[string]string{"stream": rig.FromStream, "queue": rig.FromQueue} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := &fixture{rig.NewFixture(t, rig.New(t)), from}
			f.CreateStream("OUT", "out")
			if from == rig.FromStream {
				f.CreateStream("IN", "in.>")
			} else {
				f.CreateQueue("in")
				f.Bind("in", "amq.topic", "in.#")
			}
			test(t, f)
		})
	}
}

// route writes a file with the route "r".
func (f *fixture) route(to string, more ...string) {
	f.Routes(rig.HTTP + rig.Brokers + rig.Route("r", f.from, to, more...))
}

type replica struct {
	*rig.Router
	http rig.Endpoint
}

func (f *fixture) start() replica {
	f.T.Helper()
	endpoint := f.Listen()
	return replica{f.Start("r"), endpoint}
}

func (f *fixture) publish(messages []rig.Message) {
	f.T.Helper()
	if f.from == rig.FromStream {
		f.PublishNATS("in.x", messages)
	} else {
		f.PublishExchange("amq.topic", "in.x", messages)
	}
}

func (f *fixture) backlog(n int) {
	f.T.Helper()
	f.publish(f.Expect(f.Batch(n, 64)))
}

// waitForMore waits until OUT has grown by n messages.
func (f *fixture) waitForMore(n int) {
	f.T.Helper()
	f.WaitForStream("OUT", f.StreamLength("OUT")+n)
}

func (f *fixture) waitForState(state string) {
	f.T.Helper()
	f.WaitForStatus("r", func(s rig.RouteStatus) bool { return s.State == state })
}

// limitOut sets how many messages OUT takes, or -1 for any number.
func (f *fixture) limitOut(messages int64) {
	f.T.Helper()
	f.PutStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out"}, MaxMsgs: messages, Discard: jetstream.DiscardNew})
}

// arrivals returns when OUT stored each message.
func (f *fixture) arrivals() (times []time.Time) {
	f.T.Helper()
	stream := f.Stream("OUT")
	for sequence := range stream.CachedInfo().State.LastSeq {
		m, err := stream.GetMsg(f.T.Context(), sequence+1)
		rig.Must(f.T, err)
		times = append(times, m.Time)
	}
	return times
}

// checkPace requires that no stretch of time has more messages than the rate allows. A loaded machine can
// delay some so that they arrive together, and the allowance for that is half of what a route takes ahead.
func (f *fixture) checkPace() {
	f.T.Helper()
	const allowance = time.Second
	times := f.arrivals()
	for first := range times {
		for last := first; last < len(times); last++ {
			if took := times[last].Sub(times[first]); float64(last-first) > rate*(took+allowance).Seconds() {
				f.T.Fatalf("messages %d to %d arrived within %s, at a rate of %v/s", first, last, took, rate)
			}
		}
	}
}
