package journal

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"wasmrouter/engine/operation"
)

// view is what the model knows of an operation.
type view struct {
	token, done uint64
	state       operation.State
}

// step is a call with its answer: whether it could happen in a view, and the view after it.
type step func(view) (bool, view)

var model = porcupine.Model{
	Init: func() any { return view{token: 1, state: operation.Started} },
	Step: func(state, call, _ any) (bool, any) { return call.(step)(state.(view)) },
}

// client reads, begins and writes at random. It keeps writing with a lease that it has lost.
type client struct {
	*process
	lease           *operation.Lease
	written, fenced int
}

func (c *client) act(ctx context.Context, random *rand.Rand, count uint64) (step, error) {
	switch choice := random.IntN(10); {
	case c.lease == nil || choice < 2:
		return c.takeOver(ctx)
	case choice < 5:
		op, err := c.Get(ctx, "op")
		return func(v view) (bool, view) { return v == view{op.Token, op.Progress.Done, op.State}, v }, err
	case choice < 9:
		return c.wrote(operation.Started, count, c.lease.Record(ctx, done(count)))
	default:
		return c.wrote(operation.Interrupted, count, c.lease.End(ctx, operation.Interrupted, done(count)))
	}
}

func (c *client) takeOver(ctx context.Context) (step, error) {
	lease, err := c.Begin(ctx, redrive("op"))
	if leased, ok := errors.AsType[*operation.LeasedError](err); ok {
		return func(v view) (bool, view) { return v.state == operation.Started && v.token == leased.Operation.Token, v }, nil
	}
	if errors.Is(err, operation.ErrLeaseLost) { // it had the lease, and lost it before Begin returned
		return func(v view) (bool, view) { return true, view{v.token + 1, v.done, operation.Started} }, nil
	}
	if err != nil {
		return nil, err
	}
	c.lease = lease
	op := lease.Operation()
	return func(v view) (bool, view) {
		return op.Token == v.token+1 && op.Progress.Done == v.done, view{op.Token, v.done, operation.Started}
	}, nil
}

func (c *client) wrote(state operation.State, count uint64, err error) (step, error) {
	token := c.lease.Operation().Token
	owns := func(v view) bool { return v.token == token && v.state == operation.Started }
	if errors.Is(err, operation.ErrLeaseLost) {
		c.fenced++
		return func(v view) (bool, view) { return !owns(v), v }, nil
	}
	c.written++
	return func(v view) (bool, view) { return owns(v), view{token, max(v.done, count), state} }, err
}

func TestConcurrentHistoriesAreLinearizable(t *testing.T) {
	s := newServer(t)
	s.process("first").begin("op")
	var clients [4]client
	var histories [len(clients)][]porcupine.Operation
	var order atomic.Int64
	var group sync.WaitGroup
	for i := range clients {
		// They share a name, and a lease passes in each sleep, so that only the token protects the entry.
		c := &clients[i]
		c.process = s.process("ann")
		c.duringSleep = func() { c.elapsed.Add(int64(leaseTime)) }
		group.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			for n := range uint64(200) {
				called := order.Add(1)
				s, err := c.act(t.Context(), random, n+random.Uint64N(50))
				if err != nil {
					t.Error(err)
					return
				}
				histories[i] = append(histories[i], porcupine.Operation{ClientId: i, Input: s, Call: called, Return: order.Add(1)})
			}
		})
	}
	group.Wait()
	expectEqual(s, "the check", porcupine.CheckOperationsTimeout(model, slices.Concat(histories[:]...), time.Minute), porcupine.Ok)
	if !slices.ContainsFunc(clients[:], func(c client) bool { return c.written > 0 && c.fenced > 0 }) {
		t.Error("nobody both wrote and was fenced, so the history shows nothing")
	}
}
