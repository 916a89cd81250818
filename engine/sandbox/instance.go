package sandbox

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"wasmrouter/engine/sandbox/internal/meter"
)

// startTimeout is the least time that an instance gets to start. A language
// runtime's set-up takes far longer than a call.
const startTimeout = 5 * time.Second

// maxInitError bounds how much of router_init's answer is quoted.
const maxInitError = 2048

// errTooLarge is the cause when an input does not fit in the guest's memory.
var errTooLarge = errors.New("cannot fit")

// instance is one running copy of a guest. It serves one call at a time.
type instance struct {
	module   api.Module
	memory   api.Memory
	reserved reservedMemory
	depth    api.MutableGlobal
	buffer   api.Function
	// handlers holds nil for those that the guest lacks.
	handlers [len(handlerExports)]api.Function
	// used means that the instance has handled a message, and may hold memory that a new one would not.
	used bool

	timer callTimer
	// hostCtx is the context of all guest code. Host functions find timer in it.
	hostCtx context.Context
	stdout  lineWriter
	stderr  stderrWriter
	stack   [1]uint64
}

// start makes an instance that is ready for messages.
func (g *Guest) start(ctx context.Context) (*instance, error) {
	bytes, err := reserve(int(g.spec.Memory / pageSize * pageSize))
	if err != nil {
		return nil, fmt.Errorf("reserving %d bytes of `memory`: %w", g.spec.Memory, err)
	}
	in := &instance{reserved: reservedMemory{bytes: bytes}}
	in.hostCtx = context.WithValue(context.Background(), timerKey{}, &in.timer)
	in.stdout, in.stderr.lines = g.outputLog.stream("stdout"), g.outputLog.stream("stderr")

	in.begin(ctx, max(startTimeout, g.spec.Timeout))
	defer in.end(nil) // It has seen no message, so all that it prints is logged.
	err = in.setUp(g)
	if err != nil {
		in.close()
		return nil, err
	}
	return in, nil
}

func (in *instance) setUp(g *Guest) error {
	if err := in.instantiate(g); err != nil {
		return fmt.Errorf("starting: %w", err)
	}
	if err := in.findHandlers(g.spec.needs()); err != nil {
		return err
	}
	return in.configure(g.spec.Config)
}

// instantiate runs the module's start function and _initialize.
func (in *instance) instantiate(g *Guest) error {
	// What is not granted here is absent: files, sockets, arguments,
	// environment and input. A sleep returns at once.
	grants := wazero.NewModuleConfig().WithName("").WithStartFunctions().
		WithStdout(&outputWriter{&in.stdout, &in.timer}).WithStderr(&outputWriter{&in.stderr, &in.timer}).
		WithSysWalltime().WithSysNanotime().WithRandSource(randomReader{&in.timer})
	module, err := g.runtime.InstantiateModule(experimental.WithMemoryAllocator(in.hostCtx, &in.reserved), g.module, grants)
	if err != nil {
		return in.describe(err)
	}
	in.module, in.memory, in.buffer = module, module.ExportedMemory(exportMemory), module.ExportedFunction(exportBuffer)
	in.depth = module.ExportedGlobal(meter.StackGlobal).(api.MutableGlobal)
	if f := module.ExportedFunction(exportInitialize); f != nil {
		return in.run(f)
	}
	return nil
}

// findHandlers keeps the handlers that are exported and, where the guest has
// router_handlers, also registered.
func (in *instance) findHandlers(needed []handler) error {
	registered := uint64(math.MaxUint32)
	if f := in.module.ExportedFunction(exportHandlers); f != nil {
		if err := in.run(f); err != nil {
			return fmt.Errorf("%s: %w", exportHandlers, err)
		}
		registered = in.stack[0]
	}
	for h, name := range handlerExports {
		if registered&(1<<h) != 0 {
			in.handlers[h] = in.module.ExportedFunction(name)
		}
	}
	for _, h := range needed {
		if in.handlers[h] == nil {
			return h.missing()
		}
	}
	return nil
}

func (in *instance) configure(config []byte) error {
	if in.handlers[initHandler] == nil {
		return nil
	}
	answer, err := in.exchange(initHandler, func(f frame) frame { return f.raw(config) })
	if err != nil {
		return fmt.Errorf("router_init: %s", err.Error()) // It is not wrapped, so that errTooLarge here fails no message.
	}
	if len(answer) > 0 {
		return fmt.Errorf("router_init answered %#.*q: correct the guest's `config`", maxInitError, answer)
	}
	return nil
}

// begin starts the clock. Guest code runs only between begin and end.
func (in *instance) begin(ctx context.Context, timeout time.Duration) {
	in.timer.begin(ctx, timeout)
	in.reserved.exhausted = false
}

// end stops the clock, and logs what the guest printed. err is the call's error.
func (in *instance) end(err error) {
	in.timer.end()
	in.stdout.flush()
	in.stderr.flush(err)
}

// run calls f with in.stack as its argument and result.
func (in *instance) run(f api.Function) error {
	in.depth.Set(meter.Stack)
	if err := f.CallWithStack(in.hostCtx, in.stack[:]); err != nil {
		return in.describe(err)
	}
	return nil
}

// call runs one handler and returns a view of its answer. After an error the
// instance must not be used again.
func (in *instance) call(ctx context.Context, timeout time.Duration, h handler, input encoder) (answer []byte, err error) {
	in.begin(ctx, timeout)
	defer func() { in.end(err) }()
	return in.exchange(h, input)
}

// exchange writes an input, runs a handler and returns a view of its answer.
func (in *instance) exchange(h handler, input encoder) ([]byte, error) {
	size := input(frame{}).size
	view, err := in.inputBuffer(size)
	if err != nil {
		if _, stopped := errors.AsType[stopError](err); !stopped && in.inputTooLarge(size) {
			return nil, fmt.Errorf("an input of %d bytes %w beside the guest's own data in %d KiB: raise `memory`",
				size, errTooLarge, len(in.reserved.bytes)>>10)
		}
		return nil, err
	}
	input(frame{to: view})
	in.stack[0] = uint64(size)
	if err := in.run(in.handlers[h]); err != nil {
		return nil, err
	}
	return in.answer(uint32(in.stack[0]>>32), uint32(in.stack[0]), h.answerLimit())
}

// inputBuffer asks the guest where to write an input. The view is valid until the guest runs again.
func (in *instance) inputBuffer(size int) ([]byte, error) {
	if size >= len(in.reserved.bytes) {
		return nil, errTooLarge
	}
	in.stack[0] = uint64(size)
	if err := in.run(in.buffer); err != nil {
		return nil, fmt.Errorf("asking %s for %d bytes: %w", exportBuffer, size, err)
	}
	address := api.DecodeU32(in.stack[0])
	// An allocator can fail without asking for more pages, as at the module's own maximum.
	if address == 0 {
		return nil, fmt.Errorf("%s answered address 0, so it has no room for %d bytes", exportBuffer, size)
	}
	view, ok := in.memory.Read(address, uint32(size))
	if !ok {
		return nil, fmt.Errorf("%s offered %d bytes at %#x, outside the guest's memory", exportBuffer, size, address)
	}
	return view, nil
}

// inputTooLarge reports whether an input's size explains why it got no buffer. A
// guest that cannot take even one page is broken, whatever the message.
func (in *instance) inputTooLarge(size int) bool {
	return size >= pageSize && (in.reserved.exhausted || size >= len(in.reserved.bytes) || uint64(size) >= uint64(in.memory.Size()))
}

func (in *instance) answer(address, size, limit uint32) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	if size > limit {
		return nil, fmt.Errorf("the answer is %d bytes, over the limit of %d MiB", size, limit>>20)
	}
	view, ok := in.memory.Read(address, size)
	if !ok {
		return nil, fmt.Errorf("the answer of %d bytes at %#x is outside the guest's memory", size, address)
	}
	return view, nil
}

func (in *instance) close() {
	if in.module != nil {
		// Closing can only fail on open files, and a guest has none.
		_ = in.module.Close(in.hostCtx)
	}
	release(in.reserved.bytes)
}
