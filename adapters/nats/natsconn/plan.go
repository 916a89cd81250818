package natsconn

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/config"
)

// PlanDeclared returns the settings that CreateDeclared would give a missing stream, or the refusal that can be
// foreseen. It changes nothing. It goes before every CreateDeclared, so that `check --live` and `run` refuse alike.
func (c *Conn) PlanDeclared(ctx context.Context, s config.Stream) (jetstream.StreamConfig, error) {
	conf := declaredConfig(s)
	conf.Discard = jetstream.DiscardNew
	switch {
	case s.Replicas > 1 && !c.MayBeClustered():
		return conf, notClusteredError(s)
	case s.Replicas == 0 && c.MayBeClustered():
		conf.Replicas = clusterReplicas
	}
	for _, subject := range s.Subjects {
		var other string
		err := c.UnlessDenied(ctx, c.APISubject("STREAM.NAMES"), func(ctx context.Context) (err error) {
			other, err = c.JS.StreamNameBySubject(ctx, subject)
			return err
		})
		switch {
		case errors.Is(err, jetstream.ErrStreamNotFound), errors.Is(err, ErrDenied): // a user who has only sources need not be allowed to ask
		case err != nil:
			return conf, err
		case other != s.Name: // else another replica has just created it
			return conf, overlapError(s, fmt.Sprintf("that stream, %q", other))
		}
	}
	// The stream's own reservation would count against it if another route has just created it.
	if s.MaxBytes > 0 && !c.Limits(ctx, s.Replicas).Allows(s.MaxBytes) {
		if _, err := c.JS.Stream(ctx, s.Name); errors.Is(err, jetstream.ErrStreamNotFound) {
			return conf, tooLargeError(s, "the account")
		}
	}
	return conf, nil
}
