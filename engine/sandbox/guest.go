// Package sandbox runs guests: WebAssembly modules that implement ABI 1, which
// docs/reference/abi.md specifies. It limits a guest's time, memory and output, and
// trusts nothing that the guest does or answers.
//
// It may import message, broker and pipeline. Only this package imports wazero.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/tetratelabs/wazero"
	"golang.org/x/sync/semaphore"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// Spec says which module to load, and within what limits.
type Spec struct {
	Name, File string
	// Config is JSON. Empty means {}.
	Config []byte
	// SHA256 pins the module, in hexadecimal. It may be empty.
	SHA256 string
	// Timeout bounds one call, and Memory one instance's linear memory in bytes.
	Timeout time.Duration
	Memory  int64
	// Classify, DeadLetter and Transform say which handlers the module must have. Only
	// those may be called, and others for which CheckRole returns nil.
	Classify, DeadLetter, Transform bool
}

// maxInstances bounds a guest's pool, and so its memory. A route makes one call for each
// processor at once, so one that is stuck in a guest leaves another route all that it can use.
func maxInstances() int { return max(8, 2*runtime.GOMAXPROCS(0)+maxPolicyCalls) }

// maxPolicyCalls bounds the policy calls in progress. A route may ask about many failures at once.
const maxPolicyCalls = 2

// Guest is a loaded module. It is safe for concurrent use.
type Guest struct {
	spec    Spec
	digest  string
	runtime wazero.Runtime
	// cache is nil if compiled code cannot be kept on disk.
	cache     wazero.CompilationCache
	module    wazero.CompiledModule
	outputLog *outputLog
	pool      *pool
	// provided says which handlers the first instance had.
	provided [len(handlerExports)]bool
	// policyCalls limits the calls of Decide to maxPolicyCalls.
	policyCalls *semaphore.Weighted
}

var (
	_ pipeline.Classifier  = (*Guest)(nil)
	_ pipeline.Transformer = (*Guest)(nil)
	_ pipeline.Policy      = (*Guest)(nil)
)

// Digest is the module's SHA-256, in hexadecimal.
func (g *Guest) Digest() string { return g.digest }

// CheckRole returns an error if the guest lacks the handler for a role.
func (g *Guest) CheckRole(role pipeline.Role) error {
	for h, use := range handlerUses {
		if use.key == role && !g.provided[h] {
			return h.missing()
		}
	}
	return nil
}

// Classify asks the guest where m goes.
func (g *Guest) Classify(ctx context.Context, m *message.Message) (pipeline.Verdict, error) {
	in, answer, err := g.call(ctx, classifyHandler, func(f frame) frame { return f.message(m) })
	if err != nil {
		return pipeline.Verdict{}, g.callError(ctx, classifyHandler, err)
	}
	v, err := decodeVerdict(string(answer))
	g.pool.put(in)
	if err != nil {
		return pipeline.Verdict{}, g.callError(ctx, classifyHandler, err)
	}
	return v, nil
}

// Transform asks the guest what messages m becomes.
func (g *Guest) Transform(ctx context.Context, m *message.Message) ([]pipeline.Transformed, error) {
	in, answer, err := g.call(ctx, transformHandler, func(f frame) frame { return f.message(m) })
	if err != nil {
		return nil, g.callError(ctx, transformHandler, err)
	}
	parts, err := decodeParts(answer)
	g.pool.put(in)
	if refused, ok := errors.AsType[*refusalError](err); ok {
		return nil, message.NewFailure(message.Refused, refused.reason)
	}
	if err != nil {
		return nil, g.callError(ctx, transformHandler, err)
	}
	return parts, nil
}

// Decide asks the guest what to do about a failure.
func (g *Guest) Decide(ctx context.Context, c pipeline.FailedMessage) (pipeline.PolicyDecision, error) {
	if err := g.policyCalls.Acquire(ctx, 1); err != nil {
		return pipeline.PolicyDecision{}, err
	}
	defer g.policyCalls.Release(1)
	in, answer, err := g.call(ctx, deadLetterHandler, func(f frame) frame { return f.failure(c) })
	if err != nil {
		return pipeline.PolicyDecision{}, g.callError(ctx, deadLetterHandler, err)
	}
	decision, err := decodeDecision(string(answer))
	g.pool.put(in)
	if err != nil {
		return pipeline.PolicyDecision{}, g.callError(ctx, deadLetterHandler, err)
	}
	return decision, nil
}

// Close waits for the calls in progress and frees the module. If ctx ends
// first, the module is left in place, because its code is still running.
func (g *Guest) Close(ctx context.Context) error {
	if err := g.pool.close(ctx); err != nil {
		return fmt.Errorf("closing guest %q: %w", g.spec.Name, err)
	}
	return g.unload(ctx)
}

func (g *Guest) unload(ctx context.Context) error {
	err := g.runtime.Close(ctx)
	if g.cache != nil {
		err = errors.Join(err, g.cache.Close(ctx))
	}
	return err
}

// call makes one call. The timeout starts only once an instance is ready, so waiting
// for a busy pool or for a new instance does not count against the message.
// The answer is a view of the memory of the instance, which the caller puts back after reading it.
func (g *Guest) call(ctx context.Context, h handler, input encoder) (in *instance, answer []byte, err error) {
	in, err = g.pool.get(ctx)
	if err != nil {
		return nil, nil, g.unavailable(err)
	}
	answer, err = in.call(ctx, g.spec.Timeout, h, input)
	if err != nil && in.used && errors.Is(err, errTooLarge) {
		// That failure is permanent, so repeat the call on an instance that holds nothing from earlier messages.
		in, err = g.pool.replace(ctx, in)
		if err != nil {
			return nil, nil, g.unavailable(err)
		}
		answer, err = in.call(ctx, g.spec.Timeout, h, input)
	}
	if err != nil {
		g.pool.discard(in)
		return nil, nil, err
	}
	in.used = true
	return in, answer, nil
}

// unavailable is the error for a call that got no instance. The guest has not
// seen the message, so the message is not the cause.
func (g *Guest) unavailable(err error) error {
	if errors.Is(err, errClosed) {
		return err
	}
	return &broker.OutageError{Cause: broker.Unreachable, Err: fmt.Errorf("guest %q cannot start an instance: %w", g.spec.Name, err)}
}

// callError makes err a failure of the message, unless the router is shutting down or the guest is unavailable.
func (g *Guest) callError(ctx context.Context, h handler, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if _, ok := errors.AsType[*broker.OutageError](err); ok || errors.Is(err, errClosed) {
		return err
	}
	reason, prefix := message.GuestFailed, fmt.Sprintf("guest %q: %s: ", g.spec.Name, handlerExports[h])
	if errors.Is(err, errTooLarge) {
		reason, prefix = message.TooLarge, fmt.Sprintf("guest %q: ", g.spec.Name)
	}
	failure := message.NewFailure(reason, prefix+err.Error())
	// Of the errors of a call, only a trap quotes the guest, and so perhaps the message.
	failure.Summary = failure.Detail
	if trap, ok := errors.AsType[*trapError](err); ok {
		failure.Summary = prefix + trap.cause
	}
	return failure
}
