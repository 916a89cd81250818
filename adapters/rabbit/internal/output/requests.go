package output

import (
	"context"
	"fmt"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
)

// RequestOutput asks the servers behind a queue or an exchange. Nothing is stored there, so it is not rated, and any kind of queue will do.
type RequestOutput struct{ output *Output }

// ForRequests returns the output as that of a request route.
func (o *Output) ForRequests() RequestOutput { return RequestOutput{o} }

// Prepare implements broker.RequestOutput. A missing queue or exchange is no error:
// servers often declare theirs when they start, and until then requests are unroutable.
func (r RequestOutput) Prepare(ctx context.Context) error {
	o := r.output
	_, err := o.ensure(ctx, o.client.NewSetup(o.route.Rules.Deployment, connection.Create))
	if err != nil && broker.Unavailable(err).Cause == broker.Missing {
		return nil
	}
	return err
}

// Inspect implements broker.RequestOutput.
func (r RequestOutput) Inspect(ctx context.Context) (broker.Capabilities, error) {
	o := r.output
	found := broker.Capabilities{Summary: o.summary()}
	setup := o.client.NewSetup(o.route.Rules.Deployment, connection.Inspect)
	presence, err := o.ensure(ctx, setup)
	found.ToCreate = setup.Descriptions()
	switch {
	case err != nil:
	case presence == connection.ToBeCreated:
		found.Summary += " (to be created)"
	case o.conf.Exchange == "" && !o.isTemplated():
		if queue, err := o.client.QueueCounts(ctx, o.conf.Address.String()); err == nil {
			found.Facts = append(found.Facts, fmt.Sprintf("consumers: %d", queue.Consumers))
		}
	}
	return found, err
}

// CheckAccess implements broker.RequestOutput.
func (r RequestOutput) CheckAccess(ctx context.Context) error {
	if err := r.output.CheckAccess(ctx); err != nil {
		return err
	}
	return r.output.client.CheckPublish(ctx, "", nil)
}
