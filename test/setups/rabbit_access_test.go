package setups

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func TestLiveCheckLogsInToARabbitMQThatIsOnlyAnOutput(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Unmanaged + rig.Route("main", rig.FromStream, `{ broker = "rabbit", exchange = "amq.topic" }`))
	user, err := r.Vhost.AddUser(brokers.Everything)
	rig.Must(t, err)
	addr := r.Vhost.Rabbit.Addr()
	r.Env = append(r.Env, "AMQP_URL="+r.Vhost.URLFor(brokers.User{Name: user.Name, Password: "mistyped"}, addr))
	rig.Contains(t, failingLiveCheck(t, r), "refuses the user or the password")
	r.Env = append(r.Env, "AMQP_URL="+r.Vhost.URLFor(user, addr)+"-mistyped")
	rig.Contains(t, failingLiveCheck(t, r), "refuses the virtual host in the url")
}

func TestLiveCheckTriesRabbitMQPermissionsAndChangesNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DeclareQueue("in", nil)
	r.DeclareQueue("out", nil)
	r.Bind("out", "amq.topic", "#")
	r.PublishQueue("in", rig.Messages("order", 1, 50))
	user, err := r.Vhost.AddUser(brokers.Everything)
	rig.Must(t, err)
	r.Env = append(r.Env, "AMQP_URL="+r.Vhost.URLFor(user, r.Vhost.Rabbit.Addr()))
	const toTopic = `{ broker = "rabbit", exchange = "amq.topic" }`
	plain := rig.Route("main", fromPlainQueue, toTopic)
	creating := rig.Route("main", `{ broker = "rabbit", queue = "new", exchange = "events", keys = ["a"], create = true }`, toTopic)
	for _, c := range []struct{ route, configure, write, read, want string }{
		{plain, ".*", ".*", "^router", `may not read queue "in"`},
		{plain, ".*", "^in$", ".*", `may not publish to exchange "amq.topic"`},
		{plain + "ordered = true", "", ".*", ".*", "the lock of an ordered route"},
		{creating, "^events$", ".*", ".*", `may not create queue "new"`},
		{creating, "^new$", ".*", ".*", `may not create exchange "events"`},
		{creating, ".*", ".*", "^new$", `may not make the binding of queue "new"`},
	} {
		r.Routes(rig.Unmanaged + c.route)
		rig.Must(t, r.Vhost.Permit(user, brokers.Permissions{Configure: c.configure, Write: c.write, Read: c.read}))
		rig.Contains(t, failingLiveCheck(t, r), c.want)
	}

	// A topic permission that allows only some keys is no reason to fail.
	_, err = r.Vhost.Rabbit.API(http.MethodPut, fmt.Sprintf("topic-permissions/%s/%s", r.Vhost.Name, user.Name),
		`{"exchange":"amq.topic","write":"^in$","read":".*"}`)
	rig.Must(t, err)
	r.Routes(rig.Unmanaged + plain)
	least := brokers.Permissions{Configure: "^in$", Write: `^amq\.topic$`, Read: "^in$"}
	rig.Must(t, r.Vhost.Permit(user, least))
	const own = `|^router\.router\.`
	rig.Contains(t, r.Output("check", "--live"), "may not have retry queues", "add "+own+" to each", `|^amq\.default$ to the one for write`)
	rig.Must(t, r.Vhost.Permit(user, brokers.Permissions{Configure: least.Configure + own, Write: least.Write + own + `|^amq\.default$`, Read: least.Read + own}))
	rig.Contains(t, r.Output("check", "--live"), `a retried message returns with "in" as its routing key`, "add |^in$"+own+" to the user's pattern for write")
	rig.Must(t, r.Vhost.Permit(user, brokers.Permissions{Configure: least.Configure + own, Write: least.Write + own + `|^amq\.default$|^in$`, Read: least.Read + own}))
	if report := r.Output("check", "--live"); strings.Contains(report, "the router's user may not") {
		t.Errorf("a risk stays after its fix:\n%s", report)
	}
	rig.Must(t, r.Vhost.Permit(user, brokers.Everything))
	r.Routes(rig.Unmanaged + rig.Route("main", fromPlainQueue, rig.With(toTopic, `key = "in"`)))
	r.Output("check", "--live")
	rig.Equal(t, "messages in the source and the output", [2]int{r.Queue("in").Messages, r.Queue("out").Messages}, [2]int{1, 0})
}

func TestLiveCheckListsWhatRunCreatesOnRabbitMQ(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	declareExclusiveQueue(t, r, "watcher")
	r.Bind("watcher", "amq.topic", "#")
	r.Routes(rig.Brokers +
		rig.Route("main", `{ broker = "rabbit", queue = "in", exchange = "ordres", keys = ["a"], create = { type = "direct" } }`,
			`{ broker = "rabbit", exchange = "amq.topic", key = "b", require = "stored" }`) +
		rig.Route("next", `{ broker = "rabbit", queue = "mid", exchange = "amq.topic", keys = ["b"], create = true }`, rig.ToQueue))
	things := []string{
		`queue "in"`, `direct exchange "ordres"`, `binding of queue "in" to exchange "ordres" by key "a"`, `queue "router.router.bindings.in"`,
		`queue "mid"`, `binding of queue "mid" to exchange "amq.topic" by key "b"`, `queue "out"`,
	}
	rig.Contains(t, r.Output("check", "--live"), things...)
	for _, want := range []int{1, 0} {
		router := r.Start("main", "next")
		router.Stop()
		for _, what := range things {
			rig.Equal(t, "log lines for "+what, rig.CountLog(router.Log(), "created", "what="+what), want)
		}
	}
	rig.Must(t, r.Channel().ExchangeDeclare("ordres", "direct", true, false, false, false, nil))
}
