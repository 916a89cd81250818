package rates

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"wasmrouter/test/rig"
)

// status is the route's on this replica alone.
func (r replica) status(t *testing.T) rig.RouteStatus {
	t.Helper()
	var page struct{ Routes []rig.RouteStatus }
	rig.Must(t, json.Unmarshal([]byte(r.http.Get(t, "/status")), &page))
	return page.Routes[0]
}

func (r replica) waitForShares(t *testing.T, want int) {
	t.Helper()
	rig.Eventually(t, func() error {
		if have := r.status(t).RateShares; have != want {
			return fmt.Errorf("the replica divides the rate by %d, want %d", have, want)
		}
		return nil
	})
}

func TestReplicasShareARateAsTheyComeAndGo(t *testing.T) {
	fromEachSource(t, func(t *testing.T, f *fixture) {
		f.route(toStream, rateKey)
		f.backlog(5000)
		first, second := f.start(), f.start()
		rig.Equal(t, "shares on the first replica when the second starts", first.status(t).RateShares, 2)
		third := f.start()
		rig.Equal(t, "shares on the second replica when the third starts", second.status(t).RateShares, 3)
		f.waitForMore(3 * rate)

		third.Stop()
		first.waitForShares(t, 2)
		second.Kill()
		first.waitForShares(t, 1)
		alone := f.StreamLength("OUT")
		rig.Eventually(t, func() error {
			times := f.arrivals()[alone:]
			if n := len(times); n <= rate || times[n-1].Sub(times[n-1-rate]) > 3*time.Second/2 {
				return fmt.Errorf("the last replica has not taken over the whole rate after %d messages", n)
			}
			return nil
		})
		f.checkPace()
	})
}

func TestHoldingReplicasKeepTheirSharesAndPausedOnesDoNot(t *testing.T) {
	fromEachSource(t, func(t *testing.T, f *fixture) {
		f.route(toStream, rateKey)
		f.limitOut(1)
		replicas := []replica{f.start(), f.start()}
		f.backlog(1000)
		for _, r := range replicas {
			r.WaitForLog("route holding")
			rig.Equal(t, "shares in a hold", r.status(t).RateShares, 2)
		}
		f.limitOut(-1)
		f.waitForMore(50)
		f.Output("pause", "r")
		replicas[0].waitForShares(t, 0)
		f.Output("resume", "r")
		f.waitForMore(50)
		f.checkPace()
	})
}

func TestSharesStayWhileTheStoreIsDown(t *testing.T) {
	t.Parallel()
	f := &fixture{rig.NewFixture(t, rig.New(t)), rig.FromQueue}
	store := f.LinkNATS("NATS_URL")
	f.route(rig.ToQueue, rateKey)
	first := f.start()
	f.start()
	f.backlog(5000)
	store.Cut()
	f.WaitForQueue("out", f.Queue("out").Messages+6*rate) // which takes longer than a replica may be silent
	rig.Equal(t, "shares", first.status(t).RateShares, 2)
}
