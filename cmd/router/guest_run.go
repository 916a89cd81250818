package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/BurntSushi/toml"

	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	"wasmrouter/engine/sandbox"
)

type guestRunCommand struct {
	Guest       string         `arg:"" help:"A .wasm file, or a guest's name in the routes file."`
	GuestConfig string         `placeholder:"TABLE" help:"The guest's config, as in the routes file ('{ limit = 5 }') or as JSON."`
	Timeout     *time.Duration `placeholder:"DURATION" help:"The call's time limit (default: the routes file's, or 100ms)."`
	MemoryMiB   *uint16        `name:"memory-mib" placeholder:"N" help:"The memory limit (default: the routes file's, or 64)."`
	JSON        bool           `help:"Print one JSON object."`

	Message trialMessage `embed:"" group:"The message:"`
	Failure trialFailure `embed:"" group:"To try a dead-letter policy:"`
}

type trialMessage struct {
	Subject  string   `short:"s" help:"The subject or routing key."`
	Header   []string `short:"H" sep:"none" placeholder:"NAME=VALUE" help:"A header. Repeat it for more."`
	ID       string   `help:"The message's id."`
	Body     string   `short:"b" xor:"body" help:"The body."`
	BodyFile string   `short:"f" xor:"body" placeholder:"FILE" help:"Read the body from a file, or from standard input if it is -."`
	Origin   string   `help:"The source stream or queue."`
	Route    string   `help:"The last route that carried it."`
	Hops     uint16   `help:"How many routes have carried it."`

	ContentType     string    `help:"An AMQP property, as are the rest."`
	ContentEncoding string    `help:"How the body is encoded."`
	Type            string    `help:"The application's name for this kind of message."`
	CorrelationID   string    `help:"The id of the request that it answers."`
	ReplyTo         string    `help:"Where a reply goes."`
	AppID           string    `help:"The application that sent it."`
	Expiration      string    `help:"Its time to live, in milliseconds."`
	Priority        uint8     `help:"From 0 to 255."`
	Timestamp       time.Time `help:"Such as 2026-01-31T12:00:00Z."`
}

type trialFailure struct {
	Reason      *message.Reason `enum:"unroutable,guest_failed,refused,too_large,bad_address,malformed,condition_failed,unmatched,loop" placeholder:"REASON" help:"Ask the policy, not the classifier, about this failure: ${enum}."`
	Detail      string          `help:"The failure's detail."`
	Output      string          `help:"The output that could not take the message."`
	Attempts    uint16          `placeholder:"N" help:"The message's failures, this one included (default: 1)."`
	MaxAttempts uint16          `placeholder:"N" help:"The route's retry.attempts (default: 5)."`
}

func (c guestRunCommand) Run(ctx context.Context, g *globals) error {
	if c.Failure.Reason == nil && c.Failure != (trialFailure{}) {
		return usagef("--detail, --output, --attempts and --max-attempts go with --reason")
	}
	spec, routes, err := c.spec(g)
	if err != nil {
		return err
	}
	message, err := c.Message.envelope(ctx, spec.Memory)
	if err != nil {
		return err
	}
	t := &trial{Logs: []trialLog{}, BodyBytes: len(message.Body)}
	err = c.try(ctx, t, spec, message, slog.New(trialLogger{g.logger().Handler(), t}))
	t.checkOutputs(routes)
	if err != nil {
		t.Error = err.Error()
	}
	if c.JSON {
		return errors.Join(err, jsonLines(os.Stdout).Encode(t))
	}
	t.print()
	return err
}

// try loads the guest as `router run` does, and makes one call.
func (c guestRunCommand) try(ctx context.Context, t *trial, spec sandbox.Spec, m *message.Message, log *slog.Logger) error {
	started := time.Now()
	guest, err := sandbox.Load(ctx, spec, log)
	if err != nil {
		if spec.Classify && loadsAsPolicy(ctx, spec) {
			return onlyPolicy(c.Guest)
		}
		return errors.New(strings.TrimPrefix(err.Error(), "guests."+spec.Name+": "))
	}
	defer guest.Close(ctx)
	t.Load, t.SHA256 = time.Since(started), guest.Digest()
	defer func(started time.Time) { t.Call = time.Since(started) }(time.Now())
	if f := c.Failure; f.Reason != nil {
		ruling, err := guest.Decide(ctx, pipeline.FailedMessage{
			Message: m, Failure: message.Failure{Reason: *f.Reason, Detail: f.Detail, Output: f.Output},
			Attempts: cmp.Or(int(f.Attempts), 1), MaxAttempts: cmp.Or(int(f.MaxAttempts), config.DefaultAttempts),
		})
		if err == nil {
			t.setRuling(ruling)
		}
		return err
	}
	verdict, err := guest.Classify(ctx, m)
	if err != nil {
		return err
	}
	return t.setVerdict(verdict)
}

func loadsAsPolicy(ctx context.Context, spec sandbox.Spec) bool {
	spec.Classify, spec.DeadLetter = false, true
	guest, err := sandbox.Load(ctx, spec, slog.New(slog.DiscardHandler))
	return err == nil && guest.Close(ctx) == nil
}

func onlyPolicy(name string) error {
	return usagef("guest %q is a dead-letter policy, not a classifier: give it a failure, such as --reason unroutable", name)
}

// spec returns what to load and, for a named guest, the routes that would make this call.
func (c guestRunCommand) spec(g *globals) (spec sandbox.Spec, routes []*config.Route, err error) {
	policy := c.Failure.Reason != nil
	guest := &config.Guest{Name: c.Guest, File: c.Guest, Timeout: config.DefaultGuestTimeout, Memory: config.DefaultGuestMemory}
	// A name has neither of these.
	if !strings.ContainsAny(c.Guest, "./") {
		if guest, routes, err = namedGuest(g.Config, c.Guest, policy); err != nil {
			return spec, nil, err
		}
	}
	spec = specOf(guest)
	spec.Classify, spec.DeadLetter = !policy, policy
	if c.Timeout != nil {
		spec.Timeout = *c.Timeout
	}
	if c.MemoryMiB != nil {
		spec.Memory = int64(*c.MemoryMiB) << 20
	}
	if c.GuestConfig != "" {
		spec.Config, err = guestConfig(c.GuestConfig)
	}
	return spec, routes, err
}

func namedGuest(path, name string, policy bool) (*config.Guest, []*config.Route, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, nil, usagef("%q is not a .wasm file, and there is no routes file to find that name in: %w", name, err)
	}
	plan, err := config.Load(path)
	if err != nil {
		return nil, nil, err
	}
	var names []string
	for _, guest := range plan.Guests {
		if names = append(names, guest.Name); guest.Name != name {
			continue
		}
		classified := slices.DeleteFunc(slices.Clone(plan.Routes), func(r *config.Route) bool { return r.Classify != guest })
		ruled := slices.DeleteFunc(slices.Clone(plan.Routes), func(r *config.Route) bool { return r.DeadLetterPolicy != guest })
		switch {
		case policy:
			return guest, ruled, nil
		case len(classified) == 0 && len(ruled) > 0:
			return nil, nil, onlyPolicy(name)
		default:
			return guest, classified, nil
		}
	}
	return nil, nil, usagef("%s has no guest %q (it has: %s): name one, or a .wasm file", path, name, cmp.Or(strings.Join(names, ", "), "none"))
}

func guestConfig(text string) ([]byte, error) {
	if json.Valid([]byte(text)) && strings.HasPrefix(strings.TrimSpace(text), "{") {
		return []byte(text), nil
	}
	var file map[string]any
	_, err := toml.Decode("config = "+text, &file)
	table, ok := file["config"].(map[string]any)
	if err != nil || !ok || len(file) != 1 {
		return nil, usagef(`--guest-config must be one table, such as '{ limit = 5 }' or '{"limit": 5}'`)
	}
	return json.Marshal(table)
}

// A name may have a bare colon, as in cloudEvents:type.
var headerSeparator = regexp.MustCompile(`=|: `)

func (t trialMessage) envelope(ctx context.Context, memory int64) (m *message.Message, err error) {
	m = &message.Message{
		ID: t.ID, Subject: t.Subject, Origin: t.Origin, Route: t.Route, Hops: int(t.Hops), Body: []byte(t.Body),
		Properties: message.Properties{
			ContentType: t.ContentType, ContentEncoding: t.ContentEncoding, Type: t.Type, CorrelationID: t.CorrelationID,
			ReplyTo: t.ReplyTo, AppID: t.AppID, Expiration: t.Expiration, Priority: t.Priority, Timestamp: t.Timestamp,
		},
	}
	for _, header := range t.Header {
		parts := headerSeparator.Split(header, 2)
		if len(parts) != 2 || parts[0] == "" {
			return nil, usagef("--header %q must be NAME=VALUE", header)
		}
		if _, twice := m.Headers.Get(parts[0]); twice {
			return nil, usagef("--header %q is given twice, but a guest sees each name once", parts[0])
		}
		m.Headers = m.Headers.With(message.Header{Name: parts[0], Value: message.Text(parts[1])})
	}
	if t.BodyFile != "" {
		m.Body, err = readTrialBody(ctx, t.BodyFile, memory)
	}
	return m, err
}

func readTrialBody(ctx context.Context, path string, memory int64) (body []byte, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return nil, usagef("--body-file: %w", err)
		}
		defer file.Close()
	}
	// Nothing interrupts a read from a terminal, so after Ctrl-C this ends with the process.
	done := make(chan error, 1)
	var read []byte
	go func() {
		var err error
		read, err = io.ReadAll(io.LimitReader(file, memory+1))
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-done:
		if err == nil && int64(len(read)) > memory {
			err = fmt.Errorf("the body is larger than the guest's %d KiB of memory: raise --memory-mib", memory>>10)
		}
		return read, err
	}
}
