package rates

import (
	"strings"
	"testing"

	"wasmrouter/test/rig"
)

const toTenant = `{ broker = "rabbit", queue = "t.{body.tenant}" }`

func forTenant(prefix string, n int, tenant string) []rig.Message {
	messages := rig.Messages(prefix, n, 0)
	for i := range messages {
		messages[i].Body = []byte(`{"tenant":"` + tenant + `"}`)
	}
	return messages
}

func TestHeldAddressIsInStatusButNotInTheLogOrALabel(t *testing.T) {
	fromEachSource(t, func(t *testing.T, f *fixture) {
		const tenant = "private\u202e" // it would turn the rest of a terminal's line around
		f.route(toTenant)
		router := f.start()
		f.publish(forTenant("m", 20, tenant))
		status := f.WaitForStatus("r", func(s rig.RouteStatus) bool { return s.HeldAddresses.Messages > 0 })
		held := status.HeldAddresses
		if status.State != "flowing" || held.Messages > 20 || held.Addresses != 1 || held.Address != "t."+tenant || held.Oldest.On != "out" || held.Fix == "" {
			t.Errorf("the status is %+v", status)
		}
		text := f.Output("status")
		rig.Contains(t, text, "waiting for 1 address", `longest for "t.private\u202e" on out`, "fix: create the queue")
		router.WaitForLog("addresses holding", "on=out", "template=t.{body.tenant}")
		router.http.WaitForMetrics(t, `router_held_addresses{route="r"} 1`)
		metrics := router.http.Get(t, "/metrics")
		if strings.Contains(metrics+router.Log(), "private") || strings.Contains(text, tenant) {
			t.Errorf("the address is where it must not be:\n%s\n%s", text, metrics)
		}
		if strings.Contains(metrics, `router_address_wait_seconds{route="r"} 0`+"\n") {
			t.Error("the hold has no age")
		}

		f.CreateQueue("t." + tenant)
		f.WaitForQueue("t."+tenant, 20)
		router.WaitForLog("addresses flowing")
		router.http.WaitForMetrics(t, `router_held_addresses{route="r"} 0`, `router_address_waiting_messages{route="r"} 0`)
		rig.Equal(t, "lines about the hold", rig.CountLog(router.Log(), "addresses holding"), 1)
	})
}

func TestStatusNamesTheKeyThatWaitsLongestByItsPosition(t *testing.T) {
	fromEachSource(t, func(t *testing.T, f *fixture) {
		f.route(rig.With(toTenant, `hold = "output"`), `order_by = "body.tenant"`, `retry = { attempts = 2, delays = ["10m"] }`)
		f.CreateQueue("t.fine")
		router := f.start()
		f.publish(forTenant("fine", 2, "fine"))
		f.publish(forTenant("stuck", 4, "private"))
		want, position := rig.KeyWait{MessageID: "stuck-0", Attempts: 1, Behind: 3}, `message "stuck-0"`
		if f.from == rig.FromStream {
			want.Sequence, position = 3, "sequence 3"
		}
		f.WaitForStatus("r", func(s rig.RouteStatus) bool { return s.LongestWait == want })
		text := f.Output("status")
		rig.Contains(t, text, "r has a key that is held back by "+position, "1 failed attempt, 3 messages behind it")
		router.http.WaitForMetrics(t, `router_key_waiting_messages{route="r"} 3`)
		if strings.Contains(text+router.Log(), "private") {
			t.Errorf("the key is in the log or the status:\n%s", text)
		}
	})
}
