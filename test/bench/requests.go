package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
)

const (
	// rpcName is the queue or the subject that callers send to, and the one on the other broker that the server listens on.
	rpcName     = "rpc"
	directReply = "amq.rabbitmq.reply-to"
	callTimeout = 5 * time.Second
)

// requests compares the router with a plain relay. One caller makes fewer calls, since each waits for the last.
func requests(o options) (groups [][]trial) {
	for _, w := range []way{n2r, r2n} {
		for _, load := range []struct{ callers, n int }{{1, o.n / 4}, {200, max(o.n, 200)}} {
			base, t := plain(floor, w, kib, load.n), plain(router, w, kib, load.n)
			base.callers, t.callers = load.callers, load.callers
			groups = append(groups, []trial{base, t})
		}
	}
	return groups
}

func (t trial) requestsTable() string {
	from, to := `broker = "nats", subject`, `broker = "rabbit", queue`
	if t.way == r2n {
		from, to = to, from
	}
	return fmt.Sprintf("[requests.r0]\nfrom = { %s = %q }\nto.server = { %s = %[2]q }\n", from, rpcName, to)
}

// A call sends a request, and returns the body of its answer.
type call func(body []byte) ([]byte, error)

// measureCalls times calls to a server that answers with the request's body.
func (env *trialEnv) measureCalls(ctx context.Context) (result, error) {
	// A classic queue is what RPC servers use, and with it the broker's cost hides less of the contender's.
	if _, err := env.ch.QueueDeclare(rpcName, true, false, false, false, nil); err != nil {
		return result{}, err
	}
	stopServer, err := env.startEchoServer()
	if err != nil {
		return result{}, err
	}
	defer stopServer()
	if err := env.start(); err != nil {
		return result{}, err
	}
	t := env.trial
	callers := make([]call, t.callers)
	for i := range callers {
		callers[i], err = env.newCaller()
		if err != nil {
			return result{}, err
		}
	}
	// One answer proves that the contender runs, and a short burst warms it up.
	if err := env.children[0].Await(stallTimeout, func() error { _, err := callers[0](nil); return err }); err != nil {
		return result{}, err
	}
	if _, err := makeCalls(ctx, callers, t.n/10, t.size); err != nil {
		return result{}, err
	}
	first := mark{at: time.Now()}
	if err := env.noteUsage(&first); err != nil {
		return result{}, err
	}
	delays, err := makeCalls(ctx, callers, t.n, t.size)
	last := mark{at: time.Now()}
	if err := errors.Join(err, env.noteUsage(&last)); err != nil {
		return result{}, err
	}
	r := between(first, last, t.n)
	slices.Sort(delays)
	r.p50, r.p99 = delays[t.n/2], delays[t.n*99/100]
	return r, nil
}

// makeCalls shares n calls among the callers, checks each answer, and returns how many milliseconds each took.
func makeCalls(ctx context.Context, callers []call, n, size int) ([]float64, error) {
	delays := make([]float64, n)
	group, ctx := errgroup.WithContext(ctx)
	for first, call := range callers {
		group.Go(func() error {
			for i := first; i < n && ctx.Err() == nil; i += len(callers) {
				request, start := body(size, i), time.Now()
				answer, err := call(request)
				delays[i] = time.Since(start).Seconds() * 1000
				if err != nil {
					return fmt.Errorf("call %d: %w", i, err)
				}
				if !bytes.Equal(answer, request) {
					return fmt.Errorf("call %d got the answer %.40q", i, answer)
				}
			}
			return ctx.Err()
		})
	}
	return delays, group.Wait()
}

func (env *trialEnv) newCaller() (call, error) {
	if env.trial.way.from == natsBroker {
		return func(body []byte) ([]byte, error) {
			answer, err := env.js.Conn().Request(rpcName, body, callTimeout)
			if err != nil {
				return nil, err
			}
			return answer.Data, nil
		}, nil
	}
	ch, err := env.conn.Channel()
	if err != nil {
		return nil, err
	}
	answers, err := ch.Consume(directReply, "", true, false, false, false, nil)
	return func(body []byte) ([]byte, error) {
		if err := ch.Publish("", rpcName, false, false, amqp.Publishing{ReplyTo: directReply, CorrelationId: "1", Body: body}); err != nil {
			return nil, err
		}
		select {
		case answer := <-answers:
			return answer.Body, nil
		case <-time.After(callTimeout):
			return nil, errors.New("no answer came")
		}
	}, err
}

// startEchoServer serves on a connection of its own. An answer that it fails to send shows as a failed call.
func (env *trialEnv) startEchoServer() (stop func(), _ error) {
	if env.trial.way.to == natsBroker {
		conn, err := nats.Connect(env.nats.URL())
		if err != nil {
			return nil, err
		}
		_, err = conn.Subscribe(rpcName, func(m *nats.Msg) { _ = m.Respond(m.Data) })
		return conn.Close, errors.Join(err, conn.Flush())
	}
	conn, ch, err := dialPlainRabbit(env.vhost.URL())
	if err != nil {
		return nil, err
	}
	deliveries, err := ch.Consume(rpcName, "", true, false, false, false, nil)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for d := range deliveries {
			_ = ch.Publish("", d.ReplyTo, false, false, amqp.Publishing{CorrelationId: d.CorrelationId, Body: d.Body})
		}
	}()
	return func() {
		_ = conn.Close()
		<-done
	}, nil
}

// dialPlainRabbit opens a channel with no confirms.
func dialPlainRabbit(url string) (*amqp.Connection, *amqp.Channel, error) {
	conn, err := amqp.Dial(url)
	if err != nil {
		return nil, nil, err
	}
	ch, err := conn.Channel()
	return conn, ch, err
}
