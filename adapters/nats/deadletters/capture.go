// Package deadletters is the source of a route with dead_letters_of. It reads the
// messages that another application's JetStream consumer gave up on.
//
// Of engine/ it may import message, config and broker.
package deadletters

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/source"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// advisoryTTL is how long an advisory stays once it is dealt with. Another
// deployment may be copying from the capture stream, unseen and behind.
const advisoryTTL = 24 * time.Hour

// trimTimeout is short, because a session's poll waits for a trim.
const trimTimeout = 2 * time.Second

// DeadLetters captures the server's advisories in a stream, which works while no router runs.
// An ordinary source reads that stream, and each advisory is replaced by the message that it names.
type DeadLetters struct {
	// Source reads the capture stream.
	*source.Source
	client *natsconn.Client
	// of names the application's stream and consumer.
	of config.Source
	// captureStream and replicas describe the stream of advisories.
	captureStream string
	replicas      int
	// lastFetchFailed means that the last fetch failed, perhaps for its size.
	lastFetchFailed bool
	// keepFor is advisoryTTL, and trimmedAt is when older advisories were last removed.
	keepFor   time.Duration
	trimmedAt time.Time
	// copyReported means that reportStalledCopy has told the operator.
	copyReported atomic.Bool
}

// New returns the source of a route that has dead_letters_of.
func New(client *natsconn.Client, route *config.Route, plan *config.Plan, store source.Store) *DeadLetters {
	from := route.From
	name := fmt.Sprintf("%s_dead_%.60s_%.60s_%.4x", route.Rules.Deployment, from.Stream, from.DeadLettersOf,
		sha256.Sum256([]byte(from.Stream+"."+from.DeadLettersOf)))
	d := &DeadLetters{Source: source.New(client, route, plan, store), client: client, of: from, captureStream: name, keepFor: advisoryTTL}
	d.Redirect(name, d.keepCapturing)
	if plan.Store.Broker == from.Broker {
		d.replicas = plan.Store.Replicas
	}
	return d
}

func (d *DeadLetters) advisories() []string {
	const prefix = "$JS.EVENT.ADVISORY.CONSUMER."
	suffix := "." + d.of.Stream + "." + d.of.DeadLettersOf
	return []string{prefix + "MAX_DELIVERIES" + suffix, prefix + "MSG_TERMINATED" + suffix}
}

// Prepare implements broker.Source.
func (d *DeadLetters) Prepare(ctx context.Context) error {
	if err := d.client.Call(ctx, d.capture); err != nil {
		return err
	}
	return d.Source.Prepare(ctx)
}

// Open implements broker.Source.
func (d *DeadLetters) Open(ctx context.Context) (broker.Session, error) {
	if err := d.client.Call(ctx, d.capture); err != nil {
		return nil, err
	}
	session, err := d.Source.Open(ctx)
	if err != nil {
		return nil, err
	}
	return withoutMarkers{broker.Enrich(session, d.fetch)}, nil
}

func (d *DeadLetters) applicationStream(ctx context.Context, c *natsconn.Conn) (jetstream.Stream, error) {
	stream, err := c.JS.Stream(ctx, d.of.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, natsconn.MissingErrorf(d.of.Key+".stream", "stream %q does not exist: name the stream that consumer %q reads", d.of.Stream, d.of.DeadLettersOf)
	}
	return stream, err
}

// keepCapturing captures the advisories directly if the stream that they were copied from no longer takes them. It also removes old ones.
func (d *DeadLetters) keepCapturing(ctx context.Context, c *natsconn.Conn) error {
	err := d.capture(ctx, c)
	if _, refused := errors.AsType[*broker.ConfigError](err); refused {
		return nil // the application's stream is gone, but advisories may be left to park
	}
	if err == nil && time.Since(d.trimmedAt) > d.keepFor/24 {
		d.trimmedAt = time.Now()
		ctx, cancel := context.WithTimeout(ctx, trimTimeout)
		defer cancel()
		_ = d.trim(ctx, c) // the route must run without it, and the next trim takes what this one left
	}
	return err
}

// trim removes the old advisories that every consumer has acked. The last of each
// subject stays, because a restarted server goes on copying from where that one was.
func (d *DeadLetters) trim(ctx context.Context, c *natsconn.Conn) error {
	stream, err := c.JS.Stream(ctx, d.captureStream)
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	through, err := c.LastSequenceBefore(ctx, info, info.TimeStamp.Add(-d.keepFor))
	if err != nil || through == 0 {
		return err
	}
	consumers, seen := stream.ListConsumers(ctx), 0
	for consumer := range consumers.Info() {
		through, seen = min(through, natsconn.SafeFloor(consumer)), seen+1
	}
	// A cluster leaves out of the list a consumer that does not answer.
	if consumers.Err() != nil || seen == 0 || seen < info.State.Consumers {
		return consumers.Err()
	}
	for _, subject := range d.advisories() {
		if countOrigins(&info.Config, subject) > 1 {
			continue // the last advisory marks the place in only one of them
		}
		last, err := stream.GetLastMsgForSubject(ctx, subject)
		if err == nil {
			err = natsconn.PurgeThrough(ctx, stream, subject, min(through, last.Sequence-1))
		}
		if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
	}
	return nil
}

// countOrigins counts the ways by which a subject has reached a stream.
func countOrigins(conf *jetstream.StreamConfig, subject string) (n int) {
	if slices.Contains(conf.Subjects, subject) {
		n++
	}
	for _, source := range conf.Sources {
		if source.FilterSubject == subject {
			n++
		}
	}
	return n
}

// capture makes sure that both advisories reach the capture stream. A subject can
// have only one stream, so one that is captured already is copied from there.
func (d *DeadLetters) capture(ctx context.Context, c *natsconn.Conn) error {
	want, change, err := d.planCapture(ctx, c)
	switch {
	case err != nil:
	case change == createCapture:
		_, err = c.CreateStream(ctx, want)
	case change == updateCapture:
		_, err = c.JS.UpdateStream(ctx, want)
	}
	return err
}

// captureChange is what the capture stream needs.
type captureChange uint8

const (
	keepCapture captureChange = iota
	createCapture
	updateCapture
)

// planCapture works out the settings that the capture stream must have, and changes nothing.
func (d *DeadLetters) planCapture(ctx context.Context, c *natsconn.Conn) (want jetstream.StreamConfig, change captureChange, err error) {
	if _, err := d.applicationStream(ctx, c); err != nil {
		return want, change, err
	}
	want = jetstream.StreamConfig{
		Name: d.captureStream, Description: "Advisories of what a consumer gave up on, for the router",
		Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew, Replicas: d.replicas,
	}
	stream, err := c.JS.Stream(ctx, want.Name)
	exists := err == nil
	if exists {
		want = stream.CachedInfo().Config
		d.reportStalledCopy(stream.CachedInfo())
	} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return want, change, err
	}
	changed := false
	for _, subject := range d.advisories() {
		other, err := c.JS.StreamNameBySubject(ctx, subject)
		copied := func(s *jetstream.StreamSource) bool { return s.Name == other && s.FilterSubject == subject }
		switch {
		case errors.Is(err, jetstream.ErrStreamNotFound):
			want.Subjects, changed = append(want.Subjects, subject), true
		case err != nil:
			return want, change, err
		case other != want.Name && !slices.ContainsFunc(want.Sources, copied):
			// With no start, a stream that has been trimmed copies only what is newer than its own last message.
			want.Sources, changed = append(want.Sources, &jetstream.StreamSource{Name: other, FilterSubject: subject, OptStartSeq: 1}), true
		}
	}
	switch {
	case !exists:
		change = createCapture
	case changed:
		change = updateCapture
	}
	return want, change, nil
}

// reportStalledCopy tells the operator if the server cannot copy advisories from another stream. It
// copies through a consumer with no acks and an inactive threshold of 10 s, which that stream's consumer limits may rule out.
func (d *DeadLetters) reportStalledCopy(capture *jetstream.StreamInfo) {
	for _, source := range capture.Sources {
		if source.Error != nil && source.Error.Code == http.StatusBadRequest && !d.copyReported.Swap(true) {
			d.client.Report(broker.Incident{
				Route: d.RouteName(), Kind: broker.SourceSkipped,
				Detail: fmt.Sprintf("the advisories of dead letters stay in stream %q, because the server cannot copy from it: %s",
					source.Name, source.Error.Description),
				Fix: fmt.Sprintf("in the consumer_limits of stream %q, remove max_ack_pending and any inactive_threshold under 10s; the server then copies them all",
					source.Name),
			})
		}
	}
}
