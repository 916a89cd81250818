package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// The first tenant is the one that may be full.
	tenantCount = 100
	// tenantBacklog is how many messages for the other tenants the source is kept at.
	tenantBacklog = 10 * window
)

func tenantQueue(i int) string { return fmt.Sprint("tenant", i) }

// tenants compares 99 tenants beside a full one with the same beside an idle one, from each kind of source.
// A trial's n is the messages that wait for the full one.
func tenants(o options) (groups [][]trial) {
	for _, w := range []way{n2r, r2r} {
		base := plain(router, w, 256, 0)
		base.tenants = true
		full := base
		full.n = o.n * 5 / 2
		groups = append(groups, []trial{base, full})
	}
	return groups
}

func (t trial) tenantRoute() string {
	return fmt.Sprintf("[routes.r0]\nfrom = { %s }\nto.normal = { broker = \"rabbit\", queue = \"tenant{body.key}\" }\n", t.from(0))
}

// declareTenants makes the queues, and fills the first until it refuses a message.
func (env *trialEnv) declareTenants(ctx context.Context) error {
	for i := range tenantCount {
		arguments := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}
		if i == 0 {
			arguments[amqp.QueueMaxLenArg], arguments[amqp.QueueOverflowArg] = 1, amqp.QueueOverflowRejectPublish
		}
		if _, err := env.ch.QueueDeclare(tenantQueue(i), true, false, false, false, arguments); err != nil {
			return err
		}
	}
	for {
		confirmation, err := env.ch.PublishWithDeferredConfirm("", tenantQueue(0), true, false, amqp.Publishing{})
		if err != nil {
			return err
		}
		if stored, err := confirmation.WaitContext(ctx); !stored {
			return err
		}
	}
}

// tenantRun sends messages for the tenants that are not full, and follows the router through its metrics.
type tenantRun struct {
	*trialEnv
	sent, delivered, deferred int
	deliveredAt               time.Time
}

// measureTenants keeps the router busy for the span, and then until as many messages as wait have been deferred again.
func (env *trialEnv) measureTenants(ctx context.Context) (r result, err error) {
	if err := errors.Join(env.declareTenants(ctx), env.preload(ctx, source(0))); err != nil {
		return r, err
	}
	if err := env.start(); err != nil {
		return r, err
	}
	// Once these have arrived, the router has passed all that are for the full tenant.
	run := &tenantRun{trialEnv: env, deliveredAt: time.Now()}
	if err := errors.Join(run.send(ctx, window), run.awaitAll(ctx)); err != nil {
		return r, err
	}
	before, first := *run, mark{at: time.Now()}
	if err := env.noteUsage(&first); err != nil {
		return r, err
	}
	for time.Since(first.at) < env.span || run.deferred-before.deferred < env.trial.n {
		if err := errors.Join(run.send(ctx, tenantBacklog-(run.sent-run.delivered)), run.poll(ctx)); err != nil {
			return r, err
		}
	}
	last := mark{at: time.Now()}
	if err := env.noteUsage(&last); err != nil {
		return r, err
	}
	r = between(first, last, run.delivered-before.delivered)
	r.deferrals = float64(run.deferred - before.deferred)
	return r, run.verify(ctx)
}

func (run *tenantRun) send(ctx context.Context, n int) error {
	others, from := keyMix{keys: tenantCount - 1}, run.sent
	run.sent += n
	return run.publishAll(ctx, n, func(i int) (string, []byte) {
		return subject(source(0)), keyedBody(run.trial.size, from+i, 1+others.of(from+i))
	})
}

func (run *tenantRun) awaitAll(ctx context.Context) (err error) {
	for err == nil && run.delivered < run.sent {
		err = run.poll(ctx)
	}
	return err
}

// poll waits a moment and reads the counts. A router that does not answer is starting, unless that lasts.
func (run *tenantRun) poll(ctx context.Context) error {
	time.Sleep(100 * time.Millisecond)
	page, err := run.metrics(ctx)
	for line := range strings.Lines(page) {
		var outcome string
		var count float64
		if _, err := fmt.Sscanf(line, `router_messages_total{outcome=%q,route="r0"} %g`, &outcome, &count); err != nil {
			continue
		}
		switch {
		case outcome == "deferred":
			run.deferred = int(count)
		case outcome == "delivered" && int(count) > run.delivered:
			run.delivered, run.deliveredAt = int(count), time.Now()
		case outcome == "parked" && count > 0:
			return errors.New("the router has parked messages")
		}
	}
	if time.Since(run.deliveredAt) > 3*stallTimeout {
		return errors.Join(fmt.Errorf("stalled with %d of %d messages", run.delivered, run.sent), err)
	}
	return ctx.Err()
}

func (env *trialEnv) metrics(ctx context.Context) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+env.listen+"/metrics", nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	return string(page), err
}

// verify wants the queues to have what the router says that it has delivered.
func (run *tenantRun) verify(ctx context.Context) error {
	if err := run.awaitAll(ctx); err != nil {
		return err
	}
	total := 0
	for i := 1; i < tenantCount; i++ {
		n, err := run.count(ctx, rabbitBroker, tenantQueue(i))
		if err != nil {
			return err
		}
		total += n
	}
	if total != run.sent {
		return fmt.Errorf("the other tenants hold %d messages, want %d", total, run.sent)
	}
	return nil
}
