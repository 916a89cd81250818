package rates

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/rig"
)

// standstill is long enough for a burst of what was saved up meanwhile to fail checkPace.
const standstill = 2 * time.Second

func TestNoBurstAfterAPauseOrAHold(t *testing.T) {
	fromEachSource(t, func(_ *testing.T, f *fixture) {
		f.route(toStream, rateKey)
		f.backlog(1000)
		f.start()
		f.waitForMore(5)
		f.Output("pause", "r")
		time.Sleep(standstill)
		f.Output("resume", "r")
		f.waitForMore(30)

		f.limitOut(int64(f.StreamLength("OUT") + 20))
		f.waitForState("holding")
		time.Sleep(standstill)
		f.limitOut(-1)
		f.waitForMore(40)
		f.checkPace()
	})
}

func TestSlowRateLeavesTheBacklogAtTheSource(t *testing.T) {
	fromEachSource(t, func(t *testing.T, f *fixture) {
		f.route(toStream, `rate = "1/m"`, `drain_timeout = "10m"`)
		f.backlog(3000)
		router := f.start()
		f.WaitForStream("OUT", 1)
		f.WaitForStatus("r", func(s rig.RouteStatus) bool { return s.State == "limited" && s.InFlight == 0 && s.Backlog == 2999 })
		router.Stop()
		rig.Equal(t, "messages routed by the end of the drain", f.StreamLength("OUT"), 1)

		if f.from == rig.FromStream {
			rig.Equal(t, "deliveries", f.Consumer("IN", "router-r").Delivered.Consumer, 1)
			return
		}
		deliveries, err := f.Channel().Consume("in", "", true, false, false, false, nil)
		rig.Must(t, err)
		for range 2999 {
			select {
			case d := <-deliveries:
				if d.Redelivered {
					t.Fatalf("%s had been delivered before: %v", d.MessageId, d.Headers)
				}
			case <-time.After(rig.Patience):
				t.Fatal("the queue has too few messages")
			}
		}
	})
}

func TestDrainAtARateRepeatsNothing(t *testing.T) {
	fromEachSource(t, func(t *testing.T, f *fixture) {
		f.route(rig.ToQueue, `rate = "5/s"`) // a stream would hide a repeat
		f.backlog(100)
		router := f.start()
		f.WaitForQueue("out", 3)
		router.Stop()
		if n := f.Queue("out").Messages; n == len(f.Sent) {
			t.Fatalf("the drain went through all %d messages", n)
		}
		f.route(rig.ToQueue)
		router = f.start()
		f.WaitForQueue("out", len(f.Sent))
		router.Stop()
		f.CheckArrived(f.DrainQueue("out"), 0)
	})
}

func TestLimitedRouteIsReadyAndSaysSoOnce(t *testing.T) {
	fromEachSource(t, func(t *testing.T, f *fixture) {
		f.route(toStream, `rate = "5/s"`)
		f.backlog(1000)
		router := f.start()
		f.waitForState("limited")
		for until := f.StreamLength("OUT") + 15; f.StreamLength("OUT") < until; {
			rig.Equal(t, "state", router.status(t).State, "limited")
			f.waitForMore(1)
		}
		rig.Contains(t, f.Output("status"), "limited")
		router.http.WaitFor(t, "/readyz", http.StatusOK)
		router.http.WaitForMetrics(t, `router_route_state{route="r",state="limited"} 1`)
		rig.Equal(t, "lines about the limit", rig.CountLog(router.Log(), "route limited"), 1)
		rig.Equal(t, "lines about flowing", rig.CountLog(router.Log(), "route flowing"), 1)
	})
}

func TestOutputRateCountsOnlyThatOutputsMessages(t *testing.T) {
	fromEachSource(t, func(t *testing.T, f *fixture) {
		f.route(rig.With(toStream, rateKey+`, when = 'body.id startsWith "slow"'`), "to.rest = "+rig.With(rig.ToQueue, "otherwise = true"))
		slow, fast := rig.Messages("slow", 50, 64), rig.Messages("fast", 5000, 64) // at the rate, these would outlast the test
		f.publish(slow)
		f.publish(fast)
		router := f.start()
		f.WaitForStream("OUT", len(slow))
		f.WaitForStatus("r", func(s rig.RouteStatus) bool { return s.State == "flowing" && s.Backlog == 0 && s.InFlight == 0 })
		router.Stop()
		f.checkPace()
		rig.ExactlyOnce(t, slow, f.ReadStream("OUT"))
		rig.ExactlyOnce(t, fast, f.DrainQueue("out"))
	})
}

func TestRedriveKeepsTheRoutesRate(t *testing.T) {
	fromEachSource(t, func(_ *testing.T, f *fixture) {
		f.route(rig.With(toStream, `when = 'body.id == "none"'`))
		f.backlog(50)
		router := f.start()
		f.WaitForParked(len(f.Sent))
		router.Stop()
		f.route(toStream, rateKey)
		f.Output("redrive", "--route", "r")
		f.CheckArrived(f.ReadStream("OUT"), 0)
		f.checkPace()
	})
}

func TestCheckAndGraphShowOrderAndRates(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Brokers + rig.Route("r", rig.FromStream, rig.With(rig.ToQueue, `rate = "1/m"`), `order_by = "body.id"`, `rate = "50/s"`) +
		rig.Route("plain", rig.FromQueue, rig.ToStream))
	checked := r.Output("check")
	rig.Contains(t, checked, "route r runs in order by body.id, at most 50/s, to.out at most 1/m\n")
	rig.Equal(t, "lines", strings.Count(checked, "\n"), 2)
	rig.Contains(t, r.Output("graph"), `"r, in order by body.id, at most 50/s"`, `"out, at most 1/m"`)
}
