package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
)

const (
	window   = 1024
	exchange = "amq.direct"
)

// Route i reads source(i) and writes sink(i). Each is a queue or a stream.
func source(i int) string { return fmt.Sprintf("in%d", i) }
func sink(i int) string   { return fmt.Sprintf("out%d", i) }

// subject is the subject, or the binding key, that leads to a stream or queue.
func subject(name string) string { return name + ".ok" }

// An environment is the brokers, which last for the whole run.
type environment struct {
	options
	dir           string
	nats          *brokers.NATS
	rabbit        *brokers.Rabbit
	versions      string
	trialsStarted int
}

func openEnvironment(o options) (_ *environment, err error) {
	s := &environment{options: o}
	s.dir, err = os.MkdirTemp("", "router-bench-")
	if err != nil {
		return nil, err
	}
	s.nats, err = brokers.StartNATS("")
	if err == nil {
		s.rabbit, err = brokers.StartRabbit("", "rabbitmq_shovel")
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *environment) close() error {
	err := os.RemoveAll(s.dir)
	if s.nats != nil {
		err = errors.Join(err, s.nats.Close())
	}
	if s.rabbit != nil {
		err = errors.Join(err, s.rabbit.Close())
	}
	return err
}

// A trialEnv is one trial's vhost, streams and children. The next trial inherits none of them.
type trialEnv struct {
	*environment
	trial trial
	vhost *brokers.Vhost
	// receiver is nil unless the trial is traced.
	receiver *spanCounter
	conn     *amqp.Connection
	ch       *amqp.Channel
	js       jetstream.JetStream
	children []*brokers.Process
	links    []*toxiproxy.Proxy
	// listen is the HTTP address of the latest router.
	listen string
}

func (env *trialEnv) open(ctx context.Context) (err error) {
	env.trialsStarted++
	env.vhost, err = env.rabbit.AddVhost(fmt.Sprintf("trial%d", env.trialsStarted))
	if err != nil {
		return err
	}
	env.conn, env.ch, err = dialRabbit(env.vhost.URL())
	if err != nil {
		return err
	}
	env.js, err = dialNATS(env.nats.URL())
	if err != nil {
		return err
	}
	env.versions = fmt.Sprintf("RabbitMQ %s, NATS %s", env.conn.Properties["version"], env.js.Conn().ConnectedServerVersion())
	for i := range env.trial.routes {
		if err := errors.Join(env.declare(ctx, env.trial.way.from, source(i)), env.declare(ctx, env.trial.way.to, sink(i))); err != nil {
			return err
		}
	}
	return nil
}

func (env *trialEnv) close() (err error) {
	for _, child := range env.children {
		err = errors.Join(err, child.Kill())
	}
	for _, link := range env.links {
		link.Stop()
	}
	if env.js != nil {
		ctx := context.Background() // JetStream adds its own timeout.
		streams := env.js.StreamNames(ctx)
		for name := range streams.Name() {
			err = errors.Join(err, env.js.DeleteStream(ctx, name))
		}
		err = errors.Join(err, streams.Err())
		env.js.Conn().Close()
	}
	if env.conn != nil {
		_ = env.conn.Close() // A trial that timed out has closed it.
	}
	if env.vhost != nil {
		err = errors.Join(err, env.vhost.Delete())
	}
	return err
}

func dialRabbit(url string) (*amqp.Connection, *amqp.Channel, error) {
	conn, err := amqp.Dial(url)
	if err != nil {
		return nil, nil, err
	}
	ch, err := conn.Channel()
	if err != nil {
		return conn, nil, err
	}
	return conn, ch, ch.Confirm(false)
}

func dialNATS(url string) (jetstream.JetStream, error) {
	conn, err := nats.Connect(url, nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn)
}

func (env *trialEnv) declare(ctx context.Context, on broker, name string) error {
	if on == natsBroker {
		_, err := env.js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name + ".>"}, Storage: jetstream.FileStorage})
		return err
	}
	if _, err := env.ch.QueueDeclare(name, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}); err != nil {
		return err
	}
	if env.trial.way == n2r {
		// From NATS the router keeps each message's subject as its key.
		if err := env.ch.QueueBind(name, subject(strings.Replace(name, "out", "in", 1)), exchange, false, nil); err != nil {
			return err
		}
	}
	return env.ch.QueueBind(name, subject(name), exchange, false, nil)
}

func (env *trialEnv) count(ctx context.Context, on broker, name string) (int, error) {
	if on == rabbitBroker {
		queue, err := env.ch.QueueDeclarePassive(name, true, false, false, false, nil)
		return queue.Messages, err
	}
	stream, err := env.js.Stream(ctx, name)
	if err != nil {
		return 0, err
	}
	return int(stream.CachedInfo().State.Msgs), nil
}

// body is JSON of exactly size bytes, with an amount that the guest finds normal.
func body(size, serial int) []byte {
	head := fmt.Sprintf(`{"serial":%d,"amount":25,"note":"`, serial)
	return []byte(head + strings.Repeat("x", size-len(head)-2) + `"}`)
}

// preload fills a source, and returns once the broker has confirmed it all.
func (env *trialEnv) preload(ctx context.Context, name string) error {
	t := env.trial
	return env.publishAll(ctx, t.n, func(i int) (string, []byte) {
		if t.misaddressed(i) {
			return name + ".nowhere", t.body(i)
		}
		return subject(name), t.body(i)
	})
}

// publishAll sends n messages to the source's broker, and returns once it has confirmed them all.
func (env *trialEnv) publishAll(ctx context.Context, n int, message func(i int) (address string, body []byte)) error {
	publish := publisher(ctx, env.trial.way.from, env.js, env.ch, env.trial.work.header())
	pending := make(chan confirm, windowFor(env.trial.size))
	for i := range n {
		if len(pending) == cap(pending) {
			if err := (<-pending)(); err != nil {
				return err
			}
		}
		wait, err := publish(message(i))
		if err != nil {
			return err
		}
		pending <- wait
	}
	close(pending)
	for wait := range pending {
		if err := wait(); err != nil {
			return err
		}
	}
	return nil
}
