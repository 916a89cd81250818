package requests

import (
	"context"
	"fmt"
	"log/slog"

	"golang.org/x/time/rate"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/internal/mailbox"
)

// Output is a subject, or a template of subjects, on which servers listen.
type Output struct {
	client   *natsconn.Client
	conf     config.Output
	subject  watchedSubject
	inFlight int
	log      *slog.Logger
}

// NewOutput returns one of the outputs of one of a plan's requests.
func NewOutput(client *natsconn.Client, route *config.Route, conf config.Output, log *slog.Logger) *Output {
	filter := conf.Address.Pattern()
	if len(route.From.Subjects) > 0 {
		filter = conf.Address.PatternFor(route.From.Subjects[0])
	}
	return &Output{
		client: client, conf: conf, subject: watchedSubject{client: client, key: conf.Key + ".subject", filter: filter},
		inFlight: route.Rules.InFlight, log: log.With("route", route.Rules.Name),
	}
}

func (o *Output) checkNoStream(ctx context.Context) (streamView, error) {
	if first := firstToken(o.subject.filter); first == "*" || first == ">" {
		_, err := o.client.Connect(ctx)
		return streamsNotAsked, err
	}
	return o.subject.checkNoStream(ctx)
}

// Prepare implements broker.Endpoint.
func (o *Output) Prepare(ctx context.Context) error {
	_, err := o.checkNoStream(ctx)
	return err
}

// Inspect implements broker.Endpoint.
func (o *Output) Inspect(ctx context.Context) (broker.Capabilities, error) {
	view, err := o.checkNoStream(ctx)
	return broker.Capabilities{Summary: fmt.Sprintf("subject %q", o.conf.Address), Facts: view.facts()}, err
}

// CheckAccess implements broker.Endpoint. No server gets a request from it. It tries
// no subject of a template, because a user may be allowed just those that are in use.
func (o *Output) CheckAccess(ctx context.Context) error {
	conn, err := o.client.Connect(ctx)
	if err != nil || !o.conf.Address.Fixed() {
		return err
	}
	return conn.CheckPublish(ctx, o.conf.Address.String())
}

// Open implements broker.RequestOutput.
func (o *Output) Open(ctx context.Context, to broker.AnswerHandler) (broker.Asker, error) {
	if err := o.Prepare(ctx); err != nil {
		return nil, err
	}
	conn, err := o.client.Connect(ctx)
	if err != nil {
		return nil, err
	}
	a := &asker{
		Output: o, conn: conn, handler: to, inbox: conn.NewInbox() + ".", denied: mailbox.New[string](),
		sent: newSentRequests(o.inFlight), ackWarning: rate.Sometimes{Interval: warningInterval},
	}
	a.sub, err = conn.Listen(ctx, a.inbox+"*", "", a.onAnswer)
	if err != nil {
		return nil, err
	}
	stop := conn.OnDenied(func(subject string) { a.denied.Put(subject) })
	a.watcher.Go(func() {
		defer stop()
		a.watch()
	})
	return a, nil
}
