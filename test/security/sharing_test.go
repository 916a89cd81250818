package security

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

// With 64 sources, 16 have their own connections and the rest are three to each shared one.
func TestManySourcesShareConnections(t *testing.T) {
	const sources, connections = 64, 16 + 16 + 2 + 1 // the last three publish, declare, and serve the ordered route
	f := newNATSFixture(t, "")
	ch := f.Channel()
	var routes strings.Builder
	var names []string
	for i := range sources + 1 {
		name := fmt.Sprint("q", i)
		_, err := ch.QueueDeclare(name, true, false, false, false, nil)
		rig.Must(t, err)
		names = append(names, name)
		fmt.Fprintf(&routes, `routes.%s = { from = { broker = "rabbit", queue = %[1]q }, ordered = %v, to.out = { broker = "rabbit", queue = "out", create = true } }`+"\n",
			name, i == sources)
	}
	f.Routes(f.header(plainNATS, plainRabbit) + routes.String())
	f.Router = f.Start(names...)
	flows := func(round string, queues []string) {
		for _, name := range queues {
			batch := rig.Messages(round+name, 2, 100)
			f.PublishQueue(name, batch)
			f.Sent = append(f.Sent, batch...)
		}
		f.awaitAll()
	}
	flows("first", names)
	before := f.connections(connections)

	// A pause closes a channel, and leaves the connection to its other routes.
	shared := f.queueOnSharedConnection()
	f.awaitSharedChannels(sources - 16)
	f.Output("pause", shared)
	f.awaitSharedChannels(sources - 16 - 1)
	if queue, err := ch.QueueDeclarePassive(shared, true, false, false, false, nil); err != nil || queue.Consumers != 0 {
		t.Errorf("the paused route's queue: %+v, %v", queue, err)
	}
	f.Output("resume", shared)
	flows("second", names)
	if after := f.connections(connections); !slices.Equal(before, after) {
		t.Errorf("connections were %q and are %q", before, after)
	}
	rig.ExactlyOnce(t, f.Sent, f.arrived)

	// The client cannot decode so long an array, and no route on its connection may notice.
	odd := rig.Messages("odd", 1, 100)[0]
	rig.Must(t, ch.Publish("", shared, false, false, amqp.Publishing{
		MessageId: odd.ID, Body: odd.Body, Headers: amqp.Table{"many": slices.Repeat([]any{true}, 8193)},
	}))
	f.Sent = append(f.Sent, odd)
	flows("third", names)
	if after := f.connections(connections); !slices.Equal(before, after) {
		t.Errorf("connections were %q and are %q", before, after)
	}
	rig.ExactlyOnce(t, f.Sent, f.arrived)
	f.Router.Stop()
}

// queueOnSharedConnection returns a queue that is consumed on a connection with others.
func (f *fixture) queueOnSharedConnection() (queue string) {
	rig.Eventually(f.T, func() error {
		var consumers []struct {
			Queue   struct{ Name string }
			Channel struct {
				Connection string `json:"connection_name"`
			} `json:"channel_details"`
		}
		// A consumer's channel is [] until its statistics have come.
		if err := json.Unmarshal(f.api(http.MethodGet, "consumers/"+f.Vhost.Name, ""), &consumers); err != nil {
			return err
		}
		seen := map[string]string{}
		for _, c := range consumers {
			if other := seen[c.Channel.Connection]; c.Channel.Connection != "" && other != "" && other != c.Queue.Name {
				queue = other
				return nil
			}
			seen[c.Channel.Connection] = c.Queue.Name
		}
		return errors.New("no two queues share a connection")
	})
	return queue
}

func (f *fixture) awaitSharedChannels(want int) {
	f.T.Helper()
	rig.Eventually(f.T, func() error {
		var all []struct {
			Channels int
			Name     string `json:"user_provided_name"`
		}
		rig.Must(f.T, json.Unmarshal(f.api(http.MethodGet, "vhosts/"+f.Vhost.Name+"/connections", ""), &all))
		open := 0
		for _, c := range all {
			if strings.HasPrefix(c.Name, "router routes ") {
				open += c.Channels
			}
		}
		if open != want {
			return fmt.Errorf("the shared connections have %d channels, want %d", open, want)
		}
		return nil
	})
}
