package policies

import (
	"fmt"
	"regexp"
	"testing"

	"wasmrouter/test/rig"
)

func TestStatusCountsMessagesThatWaitForARetry(t *testing.T) {
	t.Parallel()
	for name, source := range map[string]struct {
		from    string
		publish func(r *rig.Rig, where string, messages []rig.Message)
	}{
		"nats":   {`{ broker = "nats", stream = "IN", subjects = ["in"], create = true }`, (*rig.Rig).PublishNATS},
		"rabbit": {`{ broker = "rabbit", queue = "in", create = true }`, (*rig.Rig).PublishQueue},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			// No queue is bound to the exchange, so every message fails twice and then waits for an hour.
			r.Routes(rig.Unmanaged + rig.HTTP + `
				[routes.main]
				from = ` + source.from + `
				to.out = { broker = "rabbit", exchange = "amq.direct" }
				retry = { attempts = 5, delays = ["100ms", "1h"] }`)
			address := r.Listen()
			router := r.Start("main")
			address.WaitForMetrics(t, `router_retrying_messages{route="main"} 0`)
			source.publish(r, "in", rig.Messages("m", 200, 64))
			address.WaitForMetrics(t, `router_messages_total{outcome="retried",route="main"} 400`, `router_retrying_messages{route="main"} 200`)
			router.Stop()
			r.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.Retrying != nil && *s.Retrying == 200 })
			// Status leaves out a count that is slow.
			rig.Eventually(t, func() error {
				if table := r.Output("status"); !regexp.MustCompile(`IN FLIGHT +RETRYING .*\nmain +stopped +0/s +0 +0 +200 +0`).MatchString(table) {
					return fmt.Errorf("the table is:\n%s", table)
				}
				return nil
			})
		})
	}
}
