// Package guestrun is `router guest run`: it calls a guest with one message that the flags describe, and prints its answer.
//
// It may import any package of engine/.
package guestrun

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/BurntSushi/toml"

	"wasmrouter/cmd/router/internal/messageflags"
	"wasmrouter/engine/admin"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	"wasmrouter/engine/sandbox"
	"wasmrouter/internal/display"
)

// Flags are the command's arguments and flags.
type Flags struct {
	Guest       string         `arg:"" help:"A .wasm file, or a guest's name in the routes file."`
	GuestConfig string         `placeholder:"TABLE" help:"The guest's config, as in the routes file ('{ limit = 5 }') or as JSON."`
	Timeout     *time.Duration `placeholder:"DURATION" help:"The call's time limit (default: the routes file's, or 100ms)."`
	MemoryMiB   *uint16        `name:"memory-mib" placeholder:"N" help:"The memory limit (default: the routes file's, or 64)."`
	Transform   bool           `xor:"handler" help:"Call the transform of a guest that also classifies."`
	JSON        bool           `help:"Print one JSON object."`

	Message messageflags.Flags `embed:"" group:"The message:"`
	Failure failureFlags       `embed:"" group:"To try a dead-letter policy:"`
}

type failureFlags struct {
	Reason      *message.Reason `xor:"handler" enum:"unroutable,guest_failed,refused,too_large,bad_address,malformed,condition_failed,transform_failed,unmatched,loop" placeholder:"REASON" help:"Ask the policy, not the classifier, about this failure: ${enum}."`
	Detail      string          `help:"The failure's detail."`
	Output      string          `help:"The output that could not take the message."`
	Attempts    uint16          `placeholder:"N" help:"The message's failures, this one included (default: 1)."`
	MaxAttempts uint16          `placeholder:"N" help:"The route's retry.attempts (default: 5)."`
}

// Execute makes the call and prints the result. routesFile is read only for a guest that is given by name.
func (c Flags) Execute(ctx context.Context, routesFile string, log *slog.Logger) error {
	if c.Failure.Reason == nil && c.Failure != (failureFlags{}) {
		return admin.Usagef("--detail, --output, --attempts and --max-attempts go with --reason")
	}
	spec, routes, err := c.spec(routesFile)
	if err != nil {
		return err
	}
	m, err := c.Message.Build(ctx, spec.Memory)
	if errors.Is(err, messageflags.ErrBodyTooLarge) {
		return fmt.Errorf("the body is larger than the guest's %d KiB of memory: raise --memory-mib", spec.Memory>>10)
	}
	if err != nil {
		return err
	}
	r := &result{Logs: []logLine{}, BodyBytes: len(m.Body)}
	err = c.call(ctx, r, spec, m, slog.New(captureHandler{log.Handler(), r}))
	r.checkOutputs(routes)
	if err != nil {
		r.Error = err.Error()
	}
	if c.JSON {
		return errors.Join(err, display.JSONLines(os.Stdout).Encode(r))
	}
	r.print()
	return err
}

// call loads the guest as `router run` does, and makes one call.
func (c Flags) call(ctx context.Context, r *result, spec sandbox.Spec, m *message.Message, log *slog.Logger) error {
	started := time.Now()
	guest, err := sandbox.Load(ctx, spec, log)
	if err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "guests."+spec.Name+": "))
	}
	defer guest.Close(ctx)
	role, err := c.role(guest, spec.Transform)
	if err != nil {
		return err
	}
	r.Load, r.SHA256 = time.Since(started), guest.Digest()
	defer func(started time.Time) { r.Call = time.Since(started) }(time.Now())
	if role == pipeline.TransformRole {
		return r.transform(ctx, guest, m)
	}
	if f := c.Failure; role == pipeline.PolicyRole {
		decision, err := guest.Decide(ctx, pipeline.FailedMessage{
			Message: m, Failure: message.Failure{Reason: *f.Reason, Detail: f.Detail, Output: f.Output},
			Attempts: cmp.Or(int(f.Attempts), 1), MaxAttempts: cmp.Or(int(f.MaxAttempts), config.DefaultAttempts),
		})
		if err == nil {
			r.setDecision(decision)
		}
		return err
	}
	verdict, err := guest.Classify(ctx, m)
	if err != nil {
		return err
	}
	return r.setVerdict(verdict)
}

// role chooses the handler to call: the one that a flag names, or else the classifier, or else the transform.
// usedAsTransform says that the routes file has the guest as a transform and not as a classifier.
func (c Flags) role(guest *sandbox.Guest, usedAsTransform bool) (pipeline.Role, error) {
	has := func(role pipeline.Role) bool { return guest.CheckRole(role) == nil }
	role := pipeline.ClassifyRole
	switch {
	case c.Failure.Reason != nil:
		role = pipeline.PolicyRole
	case c.Transform, usedAsTransform, !has(pipeline.ClassifyRole) && has(pipeline.TransformRole):
		role = pipeline.TransformRole
	case !has(pipeline.ClassifyRole) && has(pipeline.PolicyRole):
		return "", onlyPolicy(c.Guest)
	}
	return role, guest.CheckRole(role)
}

func onlyPolicy(name string) error {
	return admin.Usagef("guest %q is a dead-letter policy, not a classifier: give it a failure, such as --reason unroutable", name)
}

// spec returns what to load and, for a named guest, the routes that would make this call.
func (c Flags) spec(routesFile string) (spec sandbox.Spec, routes []*config.Route, err error) {
	guest := &config.Guest{Name: c.Guest, File: c.Guest, Timeout: config.DefaultGuestTimeout, Memory: config.DefaultGuestMemory}
	// A guest's name has no dot or slash, and a file's has.
	if !strings.ContainsAny(c.Guest, "./") {
		guest, routes, err = c.namedGuest(routesFile)
		if err != nil {
			return spec, nil, err
		}
	}
	spec = deployment.GuestSpec(guest)
	spec.Transform = c.Failure.Reason == nil && len(routes) > 0 && !slices.ContainsFunc(routes, func(r *config.Route) bool { return r.Classify == guest })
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

func (c Flags) namedGuest(path string) (*config.Guest, []*config.Route, error) {
	name := c.Guest
	if _, err := os.Stat(path); err != nil {
		return nil, nil, admin.Usagef("%q is not a .wasm file, and there is no routes file to find that name in: %w", name, err)
	}
	plan, err := config.Load(path)
	if err != nil {
		return nil, nil, err
	}
	var names []string
	for _, guest := range plan.Guests {
		names = append(names, guest.Name)
		if guest.Name != name {
			continue
		}
		withClassifier := slices.DeleteFunc(plan.All(), func(r *config.Route) bool { return r.Classify != guest })
		withPolicy := slices.DeleteFunc(plan.All(), func(r *config.Route) bool { return r.DeadLetterPolicy != guest })
		withTransform := slices.DeleteFunc(plan.All(), func(r *config.Route) bool { return !slices.Contains(r.Transforms(), guest) })
		switch {
		case c.Failure.Reason != nil:
			return guest, withPolicy, nil
		case c.Transform, len(withClassifier) == 0 && len(withTransform) > 0:
			return guest, withTransform, nil
		case len(withClassifier) == 0 && len(withPolicy) > 0:
			return nil, nil, onlyPolicy(name)
		default:
			return guest, withClassifier, nil
		}
	}
	return nil, nil, admin.Usagef("%s has no guest %q (it has: %s): name one, or a .wasm file", path, name, cmp.Or(strings.Join(names, ", "), "none"))
}

func guestConfig(text string) ([]byte, error) {
	if json.Valid([]byte(text)) && strings.HasPrefix(strings.TrimSpace(text), "{") {
		return []byte(text), nil
	}
	var file map[string]any
	_, err := toml.Decode("config = "+text, &file)
	table, ok := file["config"].(map[string]any)
	if err != nil || !ok || len(file) != 1 {
		return nil, admin.Usagef(`--guest-config must be one table, such as '{ limit = 5 }' or '{"limit": 5}'`)
	}
	return json.Marshal(table)
}
