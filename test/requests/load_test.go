package requests

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

// callUntilAnswered is for a router that is still recovering.
func (c *testCaller) callUntilAnswered() {
	c.t.Helper()
	rig.Eventually(c.t, func() error {
		c.ask("again")
		select {
		case got := <-c.answers:
			if got.body == "again" {
				return nil
			}
			return fmt.Errorf("the caller heard %+v", got)
		case <-time.After(time.Second):
			return errors.New("the caller heard nothing")
		}
	})
}

// callLoad is callers that all use the same correlation id, and each make one call after another to a server that echoes.
type callLoad struct {
	t *testing.T
	// patience is how long a caller waits before it counts its call as failed.
	patience time.Duration
	// repeated counts the answers to a caller's own earlier calls.
	answered, failed, repeated atomic.Int64
	stopping                   atomic.Bool
	callers                    sync.WaitGroup
}

func (f *callFixture) startLoad(callers int, patience time.Duration) *callLoad {
	l := &callLoad{t: f.t, patience: patience}
	all := make([]*testCaller, callers)
	for i := range all {
		all[i] = f.newCaller()
	}
	f.t.Cleanup(l.stop)
	for i, c := range all {
		l.callers.Go(func() {
			for serial := 0; !l.stopping.Load(); serial++ {
				l.callOnce(c, fmt.Sprintf("caller %d, call ", i), serial)
			}
		})
	}
	return l
}

func (l *callLoad) callOnce(c *testCaller, own string, serial int) {
	const sharedID = "1"
	body := own + strconv.Itoa(serial)
	if err := c.send(payload{body: body, correlationID: sharedID}); err != nil {
		l.t.Error(err)
	}
	timeout := time.After(l.patience)
	for {
		select {
		case got := <-c.answers:
			switch {
			case got.noResponders:
				l.failed.Add(1)
			case !strings.HasPrefix(got.body, own) || got.correlationID != sharedID:
				l.t.Errorf("%q was answered with %+v", body, got)
			case got.body != body:
				l.repeated.Add(1)
				continue
			default:
				l.answered.Add(1)
			}
		case <-timeout:
			l.failed.Add(1)
		}
		return
	}
}

// waitForMore waits until so many further calls have been answered.
func (l *callLoad) waitForMore(n int) {
	l.t.Helper()
	want := l.answered.Load() + int64(n)
	rig.Eventually(l.t, func() error {
		if got := l.answered.Load(); got < want && !l.t.Failed() {
			return fmt.Errorf("%d calls were answered, want %d", got, want)
		}
		return nil
	})
}

func (l *callLoad) stop() {
	l.stopping.Store(true)
	l.callers.Wait()
}

func TestReloadAndStopFailNoCall(t *testing.T) {
	forPairings(t, acrossBrokers, "", func(t *testing.T, f *callFixture) {
		f.serve(echoBody)
		first := f.start(`timeout = "1m"`)
		load := f.startLoad(8, rig.Patience)
		load.waitForMore(100)
		f.write(`timeout = "1m"`, `reply = { headers = { Version = "2" } }`)
		first.Reload()
		c := f.newCaller()
		rig.Eventually(t, func() error {
			if got := c.call(payload{body: "a"}); got.headers["Version"] != "2" {
				return fmt.Errorf("the caller heard %+v", got)
			}
			return nil
		})

		f.start(`timeout = "1m"`)
		load.waitForMore(100)
		first.Stop()
		load.waitForMore(100)
		load.stop()
		rig.Equal(t, "failed and repeated calls", []int64{load.failed.Load(), load.repeated.Load()}, []int64{0, 0})
	})
}

func TestPauseAndStopFinishWhatIsPending(t *testing.T) {
	const pending = 20
	forPairings(t, acrossBrokers, "", func(t *testing.T, f *callFixture) {
		requests, c := f.serveByHand(), f.newCaller()
		router := f.start(`timeout = "1m"`, "[store]\nbroker = 'nats'")
		finishesPending := func(command func()) {
			var held []asked
			for range pending {
				c.ask("pending")
				held = append(held, nextOf(t, requests))
			}
			command()
			f.waitUntilNobodyListens()
			for _, request := range held {
				echoBody(request)
				c.expect("pending")
			}
		}
		var pause *rig.Router
		finishesPending(func() { pause = f.Background("pause", "rpc") })
		rig.Equal(t, "the status of pause", pause.Wait(), 0)
		f.Output("resume", "rpc")
		router.WaitForLogCount(2, "route flowing", "route=rpc")
		finishesPending(func() { router.Signal(syscall.SIGTERM) })
		rig.Equal(t, "the status of run", router.Wait(), 0)
	})
}

func (f *callFixture) waitUntilNobodyListens() {
	f.t.Helper()
	rig.Eventually(f.t, func() error {
		if f.callers == rabbitBroker && f.Queue("calls").Consumers == 0 {
			return nil
		}
		if f.callers == natsBroker && !strings.Contains(rig.Endpoint("http://"+brokers.Addr(f.NATS.MonitorPort)).Get(f.t, "/subsz?subs=1&test=calls"), "router.rpc") {
			return nil
		}
		return errors.New("the router still listens")
	})
}

func TestCutLinkFailsPendingCallsAndHeals(t *testing.T) {
	t.Parallel()
	for _, cut := range []brokerName{natsBroker, rabbitBroker} {
		t.Run(string(cut), func(t *testing.T) {
			forPairings(t, acrossBrokers, "", func(t *testing.T, f *callFixture) {
				link := map[brokerName]*links.Link{natsBroker: f.LinkNATS("NATS_URL"), rabbitBroker: f.LinkRabbit("AMQP_URL")}[cut]
				var requests atomic.Int64
				first := make(chan asked, 1)
				f.serve(func(a asked) {
					if requests.Add(1) == 1 {
						first <- a
					} else {
						echoBody(a)
					}
				})
				f.start(`timeout = "10m"`)
				c := f.newCaller()
				c.ask("pending")
				nextOf(t, first)
				link.Cut()
				f.waitForOutcome("unavailable", 1)
				if cut == f.servers {
					f.expectFailure(c)
				}
				link.Restore()
				f.newCaller().callUntilAnswered()
			})
		})
	}
}

// The build tag chaos raises both.
var (
	crowdCalls    = 3000
	crowdPairings = acrossBrokers
)

func TestNoCallerGetsAnothersAnswer(t *testing.T) {
	const callers, kills = 200, 4
	forPairings(t, crowdPairings, "", func(t *testing.T, f *callFixture) {
		f.serve(echoBody)
		replicas := []*rig.Router{f.start(), f.start()}
		load := f.startLoad(callers, 2*time.Second)
		for i := range kills {
			load.waitForMore(crowdCalls / (kills + 1))
			replicas[i%2].Kill()
			replicas[i%2] = f.start()
		}
		load.waitForMore(crowdCalls / (kills + 1))
		load.stop()
		t.Logf("%d calls answered, %d failed, and %d answers repeated or late, with %d kills", load.answered.Load(), load.failed.Load(), load.repeated.Load(), kills)
	})
}
