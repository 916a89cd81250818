// Package requests is both sides of request/reply on core NATS. A Source hears callers and answers them,
// and an Output asks servers and hears their answers. Neither needs JetStream.
//
// Of engine/ it may import message, config and broker.
package requests

import (
	"context"
	"fmt"
	"log/slog"

	natsgo "github.com/nats-io/nats.go"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

const (
	// groupPrefix and a route's name make the queue group of its replicas.
	groupPrefix = "router."
	// checkGroup is no route's group, so that CheckAccess takes no request away from a running router.
	checkGroup = groupPrefix + "(check)"
)

// Source is the subject that a route's callers send to.
type Source struct {
	client     *natsconn.Client
	subject    watchedSubject
	group      string
	replyRules *ReplyRules
	log        *slog.Logger
}

// NewSource returns the source of one of a plan's requests.
func NewSource(client *natsconn.Client, route *config.Route, replyRules *ReplyRules, log *slog.Logger) *Source {
	return &Source{
		client: client, subject: watchedSubject{client: client, key: route.From.Key + ".subject", filter: route.From.Subjects[0]},
		group: groupPrefix + route.Rules.Name, replyRules: replyRules, log: log.With("route", route.Rules.Name),
	}
}

// Prepare implements broker.Endpoint.
func (s *Source) Prepare(ctx context.Context) error {
	_, err := s.subject.checkNoStream(ctx)
	return err
}

// Inspect implements broker.Endpoint.
func (s *Source) Inspect(ctx context.Context) (broker.Capabilities, error) {
	view, err := s.subject.checkNoStream(ctx)
	return broker.Capabilities{Summary: fmt.Sprintf("subject %q, in queue group %q", s.subject.filter, s.group), Facts: view.facts()}, err
}

// CheckAccess implements broker.Endpoint. It cannot try the permission to answer, because the callers choose those subjects.
func (s *Source) CheckAccess(ctx context.Context) error {
	conn, err := s.client.Connect(ctx)
	if err != nil {
		return err
	}
	sub, err := conn.Listen(ctx, s.subject.filter, checkGroup, func(*natsgo.Msg) {})
	if err != nil {
		return err
	}
	sub.Close()
	return nil
}

// Listen implements broker.RequestSource.
func (s *Source) Listen(ctx context.Context, to broker.RequestHandler) (broker.Listener, error) {
	view, err := s.subject.checkNoStream(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := s.client.Connect(ctx)
	if err != nil {
		return nil, err
	}
	l := &listener{Source: s, conn: conn, handler: to, deniedAnswers: make(chan struct{}, 1)}
	l.sub, err = conn.Listen(ctx, s.subject.filter, s.group, l.onRequest)
	if err != nil {
		return nil, err
	}
	l.watcher.Go(func() { l.watch(view) })
	return l, nil
}
