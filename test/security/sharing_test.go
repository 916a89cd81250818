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
	s := natsScene(t, "")
	ch := s.Channel()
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
	s.Routes(s.header(plainNATS, plainRabbit) + routes.String())
	s.router = s.Start(names...)
	flows := func(round string, queues []string) {
		for _, name := range queues {
			batch := rig.Messages(round+name, 2, 100)
			s.PublishQueue(name, batch)
			s.sent = append(s.sent, batch...)
		}
		s.awaitAll()
	}
	flows("first", names)
	before := s.connections(connections)

	// A pause closes a channel, and leaves the connection to its other routes.
	sharer := s.sharer()
	s.awaitSharedChannels(sources - 16)
	s.Output("pause", sharer)
	s.awaitSharedChannels(sources - 16 - 1)
	if queue, err := ch.QueueDeclarePassive(sharer, true, false, false, false, nil); err != nil || queue.Consumers != 0 {
		t.Errorf("the paused route's queue: %+v, %v", queue, err)
	}
	s.Output("resume", sharer)
	flows("second", names)
	if after := s.connections(connections); !slices.Equal(before, after) {
		t.Errorf("connections were %q and are %q", before, after)
	}
	rig.ExactlyOnce(t, s.sent, s.arrived)

	// The client cannot decode so long an array, and no route on its connection may notice.
	odd := rig.Messages("odd", 1, 100)[0]
	rig.Must(t, ch.Publish("", sharer, false, false, amqp.Publishing{
		MessageId: odd.ID, Body: odd.Body, Headers: amqp.Table{"many": slices.Repeat([]any{true}, 8193)},
	}))
	s.sent = append(s.sent, odd)
	flows("third", names)
	if after := s.connections(connections); !slices.Equal(before, after) {
		t.Errorf("connections were %q and are %q", before, after)
	}
	rig.ExactlyOnce(t, s.sent, s.arrived)
	s.router.Stop()
}

// sharer returns a queue that is consumed on a connection with others.
func (s *scene) sharer() (queue string) {
	rig.Eventually(s.t, func() error {
		var consumers []struct {
			Queue   struct{ Name string }
			Channel struct {
				Connection string `json:"connection_name"`
			} `json:"channel_details"`
		}
		// A consumer's channel is [] until its statistics have come.
		if err := json.Unmarshal(s.api(http.MethodGet, "consumers/"+s.Vhost.Name, ""), &consumers); err != nil {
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

func (s *scene) awaitSharedChannels(want int) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		var all []struct {
			Channels int
			Name     string `json:"user_provided_name"`
		}
		rig.Must(s.t, json.Unmarshal(s.api(http.MethodGet, "vhosts/"+s.Vhost.Name+"/connections", ""), &all))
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
