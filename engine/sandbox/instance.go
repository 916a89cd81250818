package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/sys"
)

// startTimeout is the least time that an instance gets to start. A language
// runtime's set-up takes far longer than a call.
const startTimeout = 5 * time.Second

// maxInitError bounds how much of router_init's answer is quoted.
const maxInitError = 2048

// instance is one running copy of a guest. It serves one call at a time.
type instance struct {
	module api.Module
	memory api.Memory
	limit  int64 // of memory, in bytes
	buffer api.Function
	// handlers holds nil for those that the guest lacks.
	handlers       [len(handlerExports)]api.Function
	stdout, stderr lineWriter
	stack          [1]uint64
}

// start makes an instance that is ready for messages.
func (g *Guest) start(ctx context.Context) (*instance, error) {
	timeout := max(startTimeout, g.spec.Timeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	in := &instance{limit: g.spec.Memory, stdout: g.console.stream("stdout"), stderr: g.console.stream("stderr")}
	defer in.flush()
	// What is not granted here is absent: files, sockets, arguments,
	// environment and input. A sleep returns at once.
	grants := wazero.NewModuleConfig().WithName("").WithStartFunctions(exportInitialize).
		WithStdout(&in.stdout).WithStderr(&in.stderr).
		WithSysWalltime().WithSysNanotime().WithRandSource(rand.Reader)
	module, err := g.runtime.InstantiateModule(ctx, g.module, grants)
	if err != nil {
		return nil, fmt.Errorf("starting: %w", in.explain(err, timeout))
	}
	if module.IsClosed() {
		return nil, errors.New("starting: the guest exited, but it must return and wait for calls")
	}
	in.module, in.memory, in.buffer = module, module.ExportedMemory(exportMemory), module.ExportedFunction(exportBuffer)
	if err = in.findHandlers(ctx, timeout, g.spec.needs()); err == nil {
		err = in.configure(ctx, timeout, g.spec.Config)
	}
	if err != nil {
		in.close(ctx)
		return nil, err
	}
	return in, nil
}

// findHandlers keeps the handlers that are exported and, where the guest has
// router_handlers, also registered.
func (in *instance) findHandlers(ctx context.Context, timeout time.Duration, needed []handler) error {
	registered := uint64(math.MaxUint32)
	if f := in.module.ExportedFunction(exportHandlers); f != nil {
		if err := f.CallWithStack(ctx, in.stack[:]); err != nil {
			return fmt.Errorf("%s: %w", exportHandlers, in.explain(err, timeout))
		}
		registered = in.stack[0]
	}
	for h, name := range handlerExports {
		if registered&(1<<h) != 0 {
			in.handlers[h] = in.module.ExportedFunction(name)
		}
	}
	for _, h := range needed {
		if in.handlers[h] != nil {
			continue
		}
		key, register := "classify", "OnClassify"
		if h == deadLetterHandler {
			key, register = "dead_letter_policy", "OnDeadLetter"
		}
		return fmt.Errorf("a route's `%s` needs %s, which the guest does not provide: add it (in Go, call guest.%s from init, not main), or remove `%[1]s`",
			key, handlerExports[h], register)
	}
	return nil
}

func (in *instance) configure(ctx context.Context, timeout time.Duration, config []byte) error {
	if in.handlers[initHandler] == nil {
		return nil
	}
	answer, err := in.call(ctx, timeout, initHandler, func(f frame) frame { return f.raw(config) })
	if err != nil {
		return fmt.Errorf("router_init: %w", err)
	}
	if answer != "" {
		return fmt.Errorf("router_init answered %#.*q: correct the guest's `config`", maxInitError, answer)
	}
	return nil
}

// call runs one handler and returns a copy of its answer. After an error the
// instance must not be used again.
func (in *instance) call(ctx context.Context, timeout time.Duration, h handler, input encoder) (string, error) {
	size := input(frame{}).size
	if int64(size) >= in.limit {
		return "", fmt.Errorf("an input of %d bytes cannot fit in %d bytes of memory: raise `memory`", size, in.limit)
	}
	defer in.flush()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	in.stack[0] = uint64(size)
	if err := in.buffer.CallWithStack(ctx, in.stack[:]); err != nil {
		return "", fmt.Errorf("asking %s for %d bytes: %w", exportBuffer, size, in.explain(err, timeout))
	}
	// This is a view of guest memory. It is valid until the guest runs again.
	address := api.DecodeU32(in.stack[0])
	view, ok := in.memory.Read(address, uint32(size))
	if !ok {
		return "", fmt.Errorf("%s offered %d bytes at %#x, outside the guest's memory", exportBuffer, size, address)
	}
	input(frame{to: view})

	in.stack[0] = uint64(size)
	if err := in.handlers[h].CallWithStack(ctx, in.stack[:]); err != nil {
		return "", in.explain(err, timeout)
	}
	// wazero closes the module from another goroutine when the deadline passes,
	// which can be just as the call returns.
	if err := ctx.Err(); err != nil {
		return "", in.explain(err, timeout)
	}
	return in.answer(uint32(in.stack[0]>>32), uint32(in.stack[0]))
}

func (in *instance) answer(address, size uint32) (string, error) {
	if size == 0 {
		return "", nil
	}
	if size > maxAnswer {
		return "", fmt.Errorf("the answer is %d bytes, over the limit of %d", size, maxAnswer)
	}
	view, ok := in.memory.Read(address, size)
	if !ok {
		return "", fmt.Errorf("the answer of %d bytes at %#x is outside the guest's memory", size, address)
	}
	return string(view), nil
}

// explain turns an error from running guest code into one for an operator.
func (in *instance) explain(err error, timeout time.Duration) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("ran past its timeout of %v: make it faster, or raise `timeout`", timeout)
	}
	if exit, ok := errors.AsType[*sys.ExitError](err); ok {
		return fmt.Errorf("exited with status %d: see its output in the log", exit.ExitCode())
	}
	// The lines after the first are a stack of the language runtime's own frames.
	cause, _, _ := strings.Cut(err.Error(), "\n")
	return fmt.Errorf("trapped (%s): see its output in the log; if it ran out of its %d KiB, raise `memory`", cause, in.limit>>10)
}

func (in *instance) flush() {
	in.stdout.flush()
	in.stderr.flush()
}

func (in *instance) close(ctx context.Context) {
	// Closing can only fail on open files, and a guest has none.
	_ = in.module.Close(ctx)
}
