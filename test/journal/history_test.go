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

// contender reads, begins and writes at random. It keeps writing with a lease that it has lost.
type contender struct {
	*process
	lease           *operation.Lease
	written, fenced int
}

func (c *contender) act(ctx context.Context, dice *rand.Rand, count uint64) (step, error) {
	switch roll := dice.IntN(10); {
	case c.lease == nil || roll < 2:
		return c.takeOver(ctx)
	case roll < 5:
		op, err := c.Get(ctx, "op")
		return func(v view) (bool, view) { return v == view{op.Token, op.Progress.Done, op.State}, v }, err
	case roll < 9:
		return c.wrote(operation.Started, count, c.lease.Record(ctx, done(count)))
	default:
		return c.wrote(operation.Interrupted, count, c.lease.End(ctx, operation.Interrupted, done(count)))
	}
}

func (c *contender) takeOver(ctx context.Context) (step, error) {
	lease, err := c.Begin(ctx, redrive("op"))
	if held, ok := errors.AsType[*operation.LeasedError](err); ok {
		return func(v view) (bool, view) { return v.state == operation.Started && v.token == held.Operation.Token, v }, nil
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

func (c *contender) wrote(state operation.State, count uint64, err error) (step, error) {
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
	b := newBed(t)
	b.process("first").begin("op")
	var contenders [4]contender
	var histories [len(contenders)][]porcupine.Operation
	var order atomic.Int64
	var group sync.WaitGroup
	for i := range contenders {
		// They share a name, and a lease passes in each sleep, so that only the token protects the entry.
		c := &contenders[i]
		c.process = b.process("ann")
		c.meanwhile = func() { c.elapsed.Add(int64(leaseTime)) }
		group.Go(func() {
			dice := rand.New(rand.NewPCG(1, uint64(i)))
			for n := range uint64(200) {
				called := order.Add(1)
				s, err := c.act(t.Context(), dice, n+dice.Uint64N(50))
				if err != nil {
					t.Error(err)
					return
				}
				histories[i] = append(histories[i], porcupine.Operation{ClientId: i, Input: s, Call: called, Return: order.Add(1)})
			}
		})
	}
	group.Wait()
	same(b, "the check", porcupine.CheckOperationsTimeout(model, slices.Concat(histories[:]...), time.Minute), porcupine.Ok)
	if !slices.ContainsFunc(contenders[:], func(c contender) bool { return c.written > 0 && c.fenced > 0 }) {
		t.Error("nobody both wrote and was fenced, so the history shows nothing")
	}
}
