package main

import (
	"cmp"
	"context"
	"math"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
	"wasmrouter/engine/operation"
	"wasmrouter/engine/store"
)

type replayCommand struct {
	Route   string   `arg:"" help:"A route that reads from NATS."`
	FromSeq positive `placeholder:"N" group:"Selectors" help:"From this sequence of the stream."`
	ToSeq   positive `placeholder:"N" group:"Selectors" help:"Up to and including this sequence."`
	period
	Where string `placeholder:"EXPR" group:"Selectors" help:"Those for which a condition holds, such as 'body.amount > 100'."`
	All   bool   `group:"Selectors" help:"All that the stream has."`
	operationFlags
}

func (replayCommand) Help() string {
	return `The route's own consumer is not touched. Each message is tried once, and parked if it fails.

    router replay orders --since 2h --dry-run
    router replay orders --from-seq 1000 --to-seq 2000 --rate 200`
}

func (c *replayCommand) arguments() arguments {
	var a arguments
	a.add("--from-seq", c.FromSeq.argument())
	a.add("--to-seq", c.ToSeq.argument())
	a.add("--since", c.Since)
	a.add("--until", c.Until)
	a.add("--where", c.Where)
	if c.All && len(a) == 0 {
		a = arguments{"--all"}
	}
	if len(a) == 0 {
		return nil
	}
	return append(arguments{c.Route}, a...)
}

func (c *replayCommand) Run(ctx context.Context, g *globals) error {
	d, err := g.open()
	if err != nil {
		return err
	}
	defer d.close()
	route, err := d.findRoute(c.Route)
	if err != nil {
		return err
	}
	source := d.source(route)
	if store.ArchiveOf(source, nil) == nil {
		return usagef("route %q reads a queue or dead letters, which cannot be replayed: for parked messages use router redrive --route %s", c.Route, c.Route)
	}
	o := &operationRun{deployment: d, operationFlags: c.operationFlags, verb: operation.Replay}
	if ok, err := o.find(ctx, c.arguments(), "--from-seq N, --to-seq N, --since TIME, --until TIME, --where EXPR or --all", func() error {
		return c.plan(ctx, source, &o.op)
	}); !ok {
		return err
	}
	if o.op.Routes[0] != c.Route {
		return usageError{&operation.MismatchError{Operation: o.op}}
	}
	replay, err := newReplay(source, o.op.Selection.Where)
	if err != nil {
		return err
	}
	if err := o.assemble(ctx); err != nil {
		return err
	}
	return o.run(ctx, func(op *operation.Operation) operation.Items { return operation.ReplayItems(replay, op) })
}

func newReplay(source broker.Source, where string) (store.Archive, error) {
	if where == "" {
		return store.ArchiveOf(source, nil), nil
	}
	condition, err := expr.CompileCondition(where)
	if err != nil {
		return nil, usagef("--where: %w", err)
	}
	return store.ArchiveOf(source, func(m *message.Message) bool {
		holds, err := condition.Matches(expr.NewInput(m))
		return holds && err == nil
	}), nil
}

func (c *replayCommand) plan(ctx context.Context, source broker.Source, op *operation.Operation) error {
	since, until, err := c.times()
	if err != nil {
		return err
	}
	span := store.Span{After: max(uint64(c.FromSeq), 1) - 1, Through: cmp.Or(uint64(c.ToSeq), math.MaxUint64)}
	if span.After >= span.Through {
		return usagef("--from-seq is after --to-seq, so nothing could be selected")
	}
	replay, err := newReplay(source, c.Where)
	if err != nil {
		return err
	}
	span, op.Total, err = replay.Locate(ctx, span, since, until, uint64(c.Limit))
	op.Selection.Span, op.Selection.Where, op.Routes = &span, c.Where, []string{c.Route}
	return err
}
