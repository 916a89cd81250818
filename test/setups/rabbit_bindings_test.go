package setups

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"wasmrouter/test/rig"
)

func routesWithBindingKeys(brokers, keys string) string {
	return brokers + rig.Route("main", `{ broker = "rabbit", queue = "in", exchange = "amq.topic", keys = [`+keys+`], create = true }`, rig.ToQueue)
}

// waitForBoundKeys waits until the queue "in" has exactly these bindings to amq.topic. A key is there once for each binding.
func waitForBoundKeys(t *testing.T, r *rig.Rig, want ...string) {
	t.Helper()
	rig.Eventually(t, func() error {
		answer, err := r.Vhost.Rabbit.API(http.MethodGet, "bindings/"+r.Vhost.Name+"/e/amq.topic/q/in", "")
		rig.Must(t, err)
		var bindings []struct {
			Key string `json:"routing_key"`
		}
		rig.Must(t, json.Unmarshal(answer, &bindings))
		var keys []string
		for _, b := range bindings {
			keys = append(keys, b.Key)
		}
		slices.Sort(keys)
		if !slices.Equal(keys, want) {
			return fmt.Errorf("the keys are %q, want %q", keys, want)
		}
		return nil
	})
}

func bindingAttribute(key string) string {
	return fmt.Sprintf(`what=binding of queue "in" to exchange "amq.topic" by key %q`, key)
}

func TestBindingGoesWithItsKeyAndOthersStay(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(routesWithBindingKeys(rig.Unmanaged, `"kept", "reloaded", "restarted", "theirs"`))
	router := r.Start("main")
	r.Bind("in", "amq.topic", "theirs")

	r.Routes(routesWithBindingKeys(rig.Unmanaged, `"kept", "restarted"`))
	router.Reload()
	router.WaitForLog("removed", bindingAttribute("reloaded"))
	waitForBoundKeys(t, r, "kept", "restarted", "theirs")
	router.Stop()
	rig.Equal(t, "removals of a key that stays", rig.CountLog(router.Log(), "removed", bindingAttribute("kept")), 0)

	sent := rig.Messages("queued", 5, 50)
	r.PublishExchange("amq.topic", "restarted", sent)
	r.Routes(routesWithBindingKeys(rig.Unmanaged, `"kept"`))
	r.Start("main").WaitForLog("removed", bindingAttribute("restarted"))
	waitForBoundKeys(t, r, "kept", "theirs")
	for _, key := range []string{"kept", "theirs"} {
		batch := rig.Messages(key, 1, 50)
		r.PublishExchange("amq.topic", key, batch)
		sent = append(sent, batch...)
	}
	r.WaitForQueue("out", len(sent))
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))

	r.Routes(routesWithBindingKeys(rig.Brokers, `"kept"`))
	rig.Contains(t, r.Output("check", "--live"), `also bound to exchange "amq.topic" by key "theirs"`)
}

func TestKeyThatStaysIsStillRoutedOnEveryTypeOfExchange(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DeclareQueue("out", nil)
	exchanges := []string{"amq.direct", "amq.fanout", "amq.headers"}
	routes := func(keys string) string {
		file := rig.Unmanaged
		for _, exchange := range exchanges {
			from := fmt.Sprintf(`{ broker = "rabbit", queue = %q, exchange = %q, keys = [%s], create = true }`, exchange[4:], exchange, keys)
			file += rig.Route(exchange[4:], from, `{ broker = "rabbit", queue = "out" }`)
		}
		return file
	}
	r.Routes(routes(`"kept", "gone"`))
	router := r.Start("direct", "fanout", "headers")
	r.Routes(routes(`"kept"`))
	router.Reload()
	router.WaitForLogCount(len(exchanges), "removed")
	for _, exchange := range exchanges {
		r.PublishExchange(exchange, "kept", rig.Messages(exchange, 1, 50))
	}
	r.WaitForQueue("out", len(exchanges))
}

func TestBindingStaysWhileAReplicaOrAnotherDeploymentWantsIt(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(routesWithBindingKeys(rig.Unmanaged, `"shared"`) + "[store]\nname = \"other\"\n")
	r.Start("main").Stop()
	r.Routes(routesWithBindingKeys(rig.Unmanaged, `"old", "shared"`))
	first, second := r.Start("main"), r.Start("main")

	// The removal of "passing" shows that the first replica has looked at the second one's keys, and left them.
	r.Routes(routesWithBindingKeys(rig.Unmanaged, `"passing"`))
	first.Reload()
	waitForBoundKeys(t, r, "old", "passing", "shared", "shared")
	r.Routes(routesWithBindingKeys(rig.Unmanaged, `"new"`))
	first.Reload()
	first.WaitForLog("removed", bindingAttribute("passing"))
	waitForBoundKeys(t, r, "new", "old", "shared", "shared")

	second.Reload()
	waitForBoundKeys(t, r, "new", "shared")
}
