package recipes

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// table is a TOML table, whose values have any type.
type table map[string]any

func parse(t *testing.T, text string) (file table) {
	t.Helper()
	_, err := toml.Decode(text, &file)
	rig.Must(t, err)
	return file
}

// child returns the table under a key, or nil.
func (t table) child(key string) table {
	child, _ := t[key].(map[string]any)
	return child
}

// recipe is a routes file from a page, on the test's own brokers.
type recipe struct {
	*rig.Rig
	t    *testing.T
	file table
	// rabbits has a vhost for each RabbitMQ broker of the file. The first by name is the Rig's own.
	rabbits map[string]*rig.Rig
}

// defaultBrokers are the brokers of a block that declares none.
const defaultBrokers = `
nats.url = "nats://"
rabbit.url = "amqp://"`

// newRecipe writes text as the routes file, and changes only its addresses and credentials.
func newRecipe(t *testing.T, text string) *recipe {
	t.Helper()
	r := &recipe{Rig: rig.New(t), t: t, file: parse(t, text), rabbits: map[string]*rig.Rig{}}
	if r.file["brokers"] == nil {
		r.file["brokers"] = map[string]any(parse(t, defaultBrokers))
	}
	all := r.file.child("brokers")
	for _, name := range slices.Sorted(maps.Keys(all)) {
		broker := all.child(name)
		switch address, _ := broker["url"].(string); {
		case broker["embedded"] != nil:
			broker.child("embedded")["listen"] = rig.FreeAddr(t)
		case strings.HasPrefix(address, "nats://"):
			broker["url"] = r.NATS.URL()
		case strings.HasPrefix(address, "amqp"):
			r.useVhost(name, broker)
		default:
			t.Fatalf("the test has no broker to put in the place of %q", name)
		}
	}
	r.save()
	return r
}

func (r *recipe) useVhost(name string, broker table) {
	own := r.Rig
	if len(r.rabbits) > 0 {
		own = rig.On(r.t, r.NATS, brokers.NewVhost(r.t))
	}
	r.rabbits[name] = own
	address, err := url.Parse(own.Vhost.URL())
	rig.Must(r.t, err)
	if broker["user"] != nil {
		address.User, broker["user"] = nil, brokers.Admin.Name
	}
	broker["url"] = address.String()
	if broker["password"] != nil {
		broker["password"] = brokers.Admin.Password
	}
	if file, ok := broker["password_file"].(string); ok {
		r.Write(file, []byte(brokers.Admin.Password+"\n"))
	}
	if broker["management_url"] != nil {
		broker["management_url"] = own.Vhost.ManagementURL()
	}
}

func (r *recipe) save() {
	text, err := toml.Marshal(r.file)
	rig.Must(r.t, err)
	r.Write("routes.toml", text)
}

// edit sets one key of the routes file, as its user would.
func (r *recipe) edit(path string, value any) {
	keys := strings.Split(path, ".")
	parent := r.file
	for _, key := range keys[:len(keys)-1] {
		parent = parent.child(key)
	}
	parent[keys[len(keys)-1]] = value
	r.save()
}

// awaitParked waits until as many messages are parked as want has, and requires that they are those.
func (r *recipe) awaitParked(want rig.Reasons) []rig.Parked {
	r.t.Helper()
	parked := r.WaitForParked(len(want))
	rig.Equal(r.t, "parked messages", rig.ReasonsOf(r.t, parked), want)
	return parked
}

// redriveFails redrives everything, and requires that want is parked again under new ids.
func (r *recipe) redriveFails(want rig.Reasons) {
	r.t.Helper()
	before := r.Parked()
	if result := r.Command("redrive", "--all"); result.Status != 1 {
		r.t.Errorf("a redrive whose messages fail again should exit with status 1: %s", result)
	}
	for _, p := range r.awaitParked(want) {
		if slices.ContainsFunc(before, func(old rig.Parked) bool { return old.ID == p.ID }) {
			r.t.Errorf("%s still has its old record %d", p.MessageID, p.ID)
		}
	}
}

func (r *recipe) redriveWorks() {
	r.t.Helper()
	r.Output("redrive", "--all")
	r.awaitParked(rig.Reasons{})
}

// messages returns n messages with one body.
func messages(prefix string, n int, body string) []rig.Message {
	all := make([]rig.Message, n)
	for i := range all {
		all[i] = rig.Message{ID: fmt.Sprintf("%s-%d", prefix, i), Body: []byte(body)}
	}
	return all
}

// take waits for the next message of a queue, and removes it.
func (r *recipe) take(queue string) amqp.Delivery {
	r.t.Helper()
	r.WaitForQueue(queue, 1)
	ch := r.Channel()
	defer ch.Close()
	d, _, err := ch.Get(queue, true)
	rig.Must(r.t, err)
	return d
}

// expectQueue waits for the messages, and requires that the queue has those and no others.
func expectQueue(t *testing.T, r *rig.Rig, queue string, want ...[]rig.Message) {
	t.Helper()
	all := slices.Concat(want...)
	r.WaitForQueue(queue, len(all))
	rig.ExactlyOnce(t, all, r.DrainQueue(queue))
}

var quorumQueue = amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}
