package sandbox

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"wasmrouter/engine/sandbox/internal/meter"
)

const (
	// maxCount bounds the buffers, subscriptions or bytes of a path in one WASI call.
	maxCount = 4096
	// chunkSize is how many bytes the host handles for a guest between checks of its time.
	chunkSize = 64 << 10
)

// countParams lists the parameters by which a WASI function's work grows, and which
// no reader or writer of ours can interrupt.
var countParams = map[string][]int{
	"fd_read": {2}, "fd_pread": {2}, "fd_write": {2}, "fd_pwrite": {2}, "sock_recv": {2}, "sock_send": {2},
	"poll_oneoff": {2}, "path_create_directory": {2}, "path_filestat_get": {3}, "path_filestat_set_times": {3},
	"path_link": {3, 6}, "path_open": {3}, "path_readlink": {2}, "path_remove_directory": {2},
	"path_rename": {2, 5}, "path_symlink": {1, 4}, "path_unlink_file": {2},
}

// timerKey finds the calling instance's timer in a context.
type timerKey struct{}

func timerIn(ctx context.Context) *callTimer { return ctx.Value(timerKey{}).(*callTimer) }

// instantiateImports instantiates all that a metered guest may import.
func instantiateImports(ctx context.Context, r wazero.Runtime) error {
	i32 := []api.ValueType{api.ValueTypeI32}
	_, err := r.NewHostModuleBuilder(meter.Module).
		NewFunctionBuilder().WithGoFunction(api.GoFunc(tick), i32, i32).Export(meter.Tick).Instantiate(ctx)
	if err == nil {
		checked := experimental.WithFunctionListenerFactory(ctx, experimental.FunctionListenerFactoryFunc(checkWASICall))
		_, err = wasi_snapshot_preview1.Instantiate(checked, r)
	}
	return err
}

func tick(ctx context.Context, stack []uint64) {
	if api.DecodeI32(stack[0]) < 0 {
		panic(stopError{errTooDeep})
	}
	timerIn(ctx).check()
	stack[0] = meter.FuelPerTick
}

// checkWASICall runs before a WASI function, whose work the meter cannot see.
func checkWASICall(f api.FunctionDefinition) experimental.FunctionListener {
	bounded := countParams[f.Name()]
	return experimental.FunctionListenerFunc(func(ctx context.Context, _ api.Module, _ api.FunctionDefinition, params []uint64, _ experimental.StackIterator) {
		timerIn(ctx).check()
		for _, i := range bounded {
			if n := api.DecodeU32(params[i]); n > maxCount {
				panic(stopError{fmt.Errorf("passed %s a count of %d, over the limit of %d", f.Name(), n, maxCount)})
			}
		}
	})
}

// randomReader gives a guest random bytes until its call times out.
type randomReader struct{ timer *callTimer }

func (r randomReader) Read(p []byte) (int, error) {
	r.timer.check()
	return rand.Read(p[:min(len(p), chunkSize)])
}

// outputWriter passes on what a guest prints until its call times out.
type outputWriter struct {
	to    io.Writer
	timer *callTimer
}

func (o *outputWriter) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, chunkSize) {
		o.timer.check()
		_, _ = o.to.Write(part) // It never fails.
	}
	return len(p), nil
}
