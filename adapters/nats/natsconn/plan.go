package natsconn

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/config"
)

// PlanDeclared returns the settings that CreateDeclared would give a missing stream, or the refusal that can be
// foreseen. It changes nothing. It goes before every CreateDeclared, so that `check --live` and `run` refuse alike.
func (c *Conn) PlanDeclared(ctx context.Context, s config.Stream) (jetstream.StreamConfig, error) {
	conf := jetstream.StreamConfig{
		Name: s.Name, Subjects: s.Subjects, Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew,
		MaxAge: s.MaxAge, MaxBytes: s.MaxBytes, Replicas: s.Replicas,
	}
	key := s.Key + ".create"
	mayBeClustered := c.ConnectedClusterName() != "" || c.apiPrefix != jetstream.DefaultAPIPrefix
	switch {
	case s.Replicas > 1 && !mayBeClustered:
		return conf, ConfigErrorf(key, "stream %q cannot have %d replicas, because the server is not in a cluster: remove replicas", s.Name, s.Replicas)
	case s.Replicas == 0 && mayBeClustered:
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
			return conf, ConfigErrorf(key, "stream %q cannot be created, because another stream already takes some of %q: name that stream, %q, or use other subjects",
				s.Name, s.Subjects, other)
		}
	}
	// The stream's own reservation would count against it if another route has just created it.
	if s.MaxBytes > 0 && !c.Limits(ctx, s.Replicas).Allows(s.MaxBytes) {
		if _, err := c.JS.Stream(ctx, s.Name); errors.Is(err, jetstream.ErrStreamNotFound) {
			return conf, ConfigErrorf(key, "stream %q cannot have a max_bytes of %d, because the account does not allow that much: lower max_bytes", s.Name, s.MaxBytes)
		}
	}
	return conf, nil
}
