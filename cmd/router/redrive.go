package main

import (
	"context"
	"slices"

	"wasmrouter/engine/operation"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

type redriveCommand struct {
	selectors
	operationFlags
}

func (redriveCommand) Help() string {
	return `Each message is tried once, through its route as the file has it now. It is removed when it is confirmed, and stays parked, with a new id and reason, if it fails again.

    router redrive --route orders --reason refused --dry-run
    router redrive --route orders --since 2h --rate 200
    router redrive --op ID    (resumes)`
}

func (c *redriveCommand) Run(ctx context.Context, g *globals) error {
	d, err := g.open()
	if err != nil {
		return err
	}
	defer d.close()
	o := &operationRun{deployment: d, operationFlags: c.operationFlags, verb: operation.Redrive}
	if ok, err := o.ofParked(ctx, &c.selectors); !ok {
		return err
	}
	if err := o.assemble(ctx); err != nil {
		return err
	}
	return o.run(ctx, func(op *operation.Operation) operation.Items {
		return operation.ParkedItems(d.lot, op.Selection, parking.Whole)
	})
}

// ofParked finds or plans an operation on parked messages. It reports false if there is nothing to run.
func (o *operationRun) ofParked(ctx context.Context, s *selectors) (bool, error) {
	ok, err := o.find(ctx, s.arguments(), "--route NAME, --reason REASON, --id ID, --since TIME, --until TIME, --where EXPR or --all", func() error {
		selection, err := s.selection(ctx, o.deployment)
		if err != nil {
			return err
		}
		groups, span, err := o.lot.Groups(ctx, selection, uint64(o.Limit))
		o.op.Selection = selection
		o.op.Selection.Span = &span
		for _, g := range groups {
			o.op.Total += g.Count
			if !slices.Contains(o.op.Routes, g.Route) {
				o.op.Routes = append(o.op.Routes, g.Route)
			}
		}
		return err
	})
	if !ok {
		return false, err
	}
	_, now, err := o.store.Count(ctx, store.Kind{Route: o.op.Routes[0]})
	if err == nil && !now.SameStream(*o.op.Selection.Span) {
		err = usagef("the store has been recreated since operation %s began, and its ids mean other messages: start another", o.op.ID)
	}
	return err == nil, err
}
