package control

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"wasmrouter/test/guests/tiny"
	"wasmrouter/test/rig"
)

// chooser is a classifier that sends everything to one output, whose name has three letters.
func chooser(output string) []byte {
	verdict := "\x01\x00\x00\x00" + "\x07\x00\x00\x00\x03\x00\x00\x00" + output + "\x00\x00\x00\x00"
	return tiny.Module{Data: []byte(verdict), Functions: []tiny.Function{
		{Name: "router_abi_1"},
		{Name: "router_buffer", Type: tiny.Buffer, Code: tiny.I32(1024)},
		{Name: "router_classify", Type: tiny.Handler, Code: tiny.Answer(0, uint32(len(verdict)))},
	}}.Bytes()
}

const guest = "[guests.chooser]\nfile = 'chooser.wasm'\ntimeout = '10s'\n"

func TestTwentyReloadsUnderLoad(t *testing.T) {
	t.Parallel()
	// Every output is RabbitMQ, where a repeat would show.
	routes := func(version int) string {
		window := fmt.Sprint("in_flight = ", 4+version)
		return guest + rig.Route("a", stream("a"), queue("out"), window) + rig.Route("b", queue("b"), queue("out"), window) +
			rig.Route("swapped", queue("swapped"), queue("old"), "classify = 'chooser'", "to.new = "+queue("new"), "in_flight = 4") +
			rig.Route("steady", stream("steady"), queue("out"))
	}
	r := newRig(t, routes(0))
	r.Write("chooser.wasm", chooser("out"))
	router := r.Start("a", "b", "swapped", "steady")
	var plain, classified []rig.Message
	for version := 1; version <= 20; version++ {
		batch := func(name string, all *[]rig.Message) []rig.Message {
			messages := rig.Messages(fmt.Sprint(name, version), 100, 64)
			*all = append(*all, messages...)
			return messages
		}
		r.PublishNATS("steady.new", batch("steady", &plain))
		r.PublishQueue("swapped", batch("swapped", &classified))
		r.PublishQueue("b", batch("b", &plain))
		r.PublishNATS("a.new", batch("a", &plain))
		r.Routes(rig.Brokers + routes(version))
		if version == 10 {
			r.Write("chooser.wasm", chooser("new"))
		}
		router.Reload()
		router.WaitForLogCount(version+1, "route flowing", "route=a")
		router.WaitForLogCount(version+1, "route flowing", "route=b")
	}
	for name, want := range map[string]int{"a": 20, "b": 20, "swapped": 1, "steady": 0} {
		rig.Equal(t, "stops of route "+name, rig.CountLog(router.Log(), "route stopped", "route="+name), want)
	}
	r.WaitForQueue("out", len(plain))
	before := r.DrainQueue("old")
	r.WaitForQueue("new", len(classified)-len(before))
	router.Stop()
	rig.ExactlyOnce(t, plain, r.DrainQueue("out"))
	rig.ExactlyOnce(t, classified, slices.Concat(before, r.DrainQueue("old"), r.DrainQueue("new")))
	if len(before) == 0 || len(before) > len(classified)/2 {
		t.Errorf("the old guest had %d of %d messages", len(before), len(classified))
	}
}

func TestABadFileLeavesTheOldRunning(t *testing.T) {
	t.Parallel()
	good := rig.HTTP + rig.Route("main", queue("in"), queue("out"))
	r := newRig(t, good)
	web := r.Listen()
	router := r.Start("main")
	r.Write("good.toml", []byte(rig.Brokers+good))
	r.Write("chooser.wasm", []byte("no module"))
	var sent []rig.Message
	for i, bad := range []struct{ file, says string }{
		{good + "in_flihgt = 3", "in_flihgt"},
		{good + "classify = 'chooser'\n" + guest, "guests.chooser"},
		{rig.HTTP + rig.Route("main", `{ broker = "nats", stream = "ABSENT" }`, queue("out")), "ABSENT"},
		{good + "[store]\nname = 'other'", "restart"},
		{strings.TrimPrefix(good, rig.HTTP), "http.listen"},
	} {
		r.Routes(rig.Brokers + bad.file)
		router.Signal(syscall.SIGHUP)
		rig.Eventually(t, func() error {
			shown := r.Output("status", "-c", "good.toml")
			if _, remark, _ := strings.Cut(shown, "reload refused"); !strings.Contains(remark, bad.says) {
				return fmt.Errorf("no %q in:\n%s", bad.says, shown)
			}
			return nil
		})
		batch := rig.Messages(fmt.Sprint(i), 10, 64)
		r.PublishQueue("in", batch)
		sent = append(sent, batch...)
		r.WaitForQueue("out", len(sent))
	}
	web.WaitFor(t, "/metrics", http.StatusOK, "router_config_last_reload_successful 0")
	web.WaitFor(t, "/readyz", http.StatusOK)

	// The file in hand is the one that an operator has.
	r.Routes(rig.Brokers + good + "in_flihgt = 3")
	rig.Contains(t, r.Command("status").Stderr, "in_flihgt")

	r.Routes(rig.Brokers + good)
	router.Reload()
	r.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.ReloadError == "" })
	rig.Equal(t, "stops", rig.CountLog(router.Log(), "route stopped"), 0)
	router.Stop()
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
}

func TestReloadAddsRemovesAndKeepsAPause(t *testing.T) {
	t.Parallel()
	r := newRig(t, rig.HTTP+rig.Route("main", queue("in"), queue("out"))+rig.Route("gone", queue("gone"), queue("out")))
	web := r.Listen()
	router := r.Start("main", "gone")
	r.Output("pause", "main")
	r.Routes(rig.Brokers + rig.HTTP + rig.Route("main", queue("in"), queue("out"), "in_flight = 2") + rig.Route("added", queue("added"), queue("out")))
	router.Reload()
	router.WaitForLog("route flowing", "route=added")
	router.WaitForLogCount(2, "route paused", "route=main")
	rig.Equal(t, "consumers", []int{r.Queue("in").Consumers, r.Queue("gone").Consumers}, []int{0, 0})
	rig.Equal(t, "series of the removed route", strings.Count(web.WaitFor(t, "/metrics", http.StatusOK), `route="gone"`), 0)
}

func TestReloadAppliesCreate(t *testing.T) {
	t.Parallel()
	r := newRig(t, rig.Route("main", queue("in"), `{ broker = "rabbit", queue = "out" }`))
	r.CreateQueue("out")
	router := r.Start("main")
	_, err := r.Channel().QueueDelete("out", false, false, false)
	rig.Must(t, err)
	r.Routes(rig.Brokers + rig.Route("main", queue("in"), queue("out")))
	router.Reload()
	rig.Equal(t, "reloads that replaced the route", rig.CountLog(router.Log(), "reloaded", "started=1"), 1)
	r.PublishQueue("in", rig.Messages("m", 1, 64))
	r.WaitForQueue("out", 1)
}

func TestReloadWithAnEmbeddedServer(t *testing.T) {
	t.Parallel()
	addr := rig.FreeAddr(t)
	r := rig.New(t)
	r.Routes(fmt.Sprintf("[brokers.nats]\nembedded = { dir = 'data', listen = %q }\n[brokers.rabbit]\nurl = '${AMQP_URL}'\n", addr) +
		rig.Route("main", stream("in"), queue("out")))
	router := r.Start("main")
	router.Reload()
	rig.Equal(t, "stops", rig.CountLog(router.Log(), "route stopped"), 0)
	rig.Contains(t, r.Output("pause", "main"), "on 1 replica")
	router.Stop()
}
