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

	"wasmrouter/engine/sandbox/meter"
)

const (
	// maxCount bounds the buffers, subscriptions or bytes of a path in one WASI call.
	maxCount = 4096
	// stride is how many bytes the host handles for a guest between checks of its time.
	stride = 64 << 10
)

// counts lists the parameters by which a WASI function's work grows, and which
// no reader or writer of ours can interrupt.
var counts = map[string][]int{
	"fd_read": {2}, "fd_pread": {2}, "fd_write": {2}, "fd_pwrite": {2}, "sock_recv": {2}, "sock_send": {2},
	"poll_oneoff": {2}, "path_create_directory": {2}, "path_filestat_get": {3}, "path_filestat_set_times": {3},
	"path_link": {3, 6}, "path_open": {3}, "path_readlink": {2}, "path_remove_directory": {2},
	"path_rename": {2, 5}, "path_symlink": {1, 4}, "path_unlink_file": {2},
}

// watchKey finds the calling instance's watch in a context.
type watchKey struct{}

func watchIn(ctx context.Context) *watch { return ctx.Value(watchKey{}).(*watch) }

// provide instantiates all that a metered guest may import.
func provide(ctx context.Context, r wazero.Runtime) error {
	i32 := []api.ValueType{api.ValueTypeI32}
	_, err := r.NewHostModuleBuilder(meter.Module).
		NewFunctionBuilder().WithGoFunction(api.GoFunc(tick), i32, i32).Export(meter.Tick).Instantiate(ctx)
	if err == nil {
		guarded := experimental.WithFunctionListenerFactory(ctx, experimental.FunctionListenerFactoryFunc(guard))
		_, err = wasi_snapshot_preview1.Instantiate(guarded, r)
	}
	return err
}

func tick(ctx context.Context, stack []uint64) {
	if api.DecodeI32(stack[0]) < 0 {
		panic(stop{errDeep})
	}
	watchIn(ctx).check()
	stack[0] = meter.Slice
}

// guard runs before a WASI function, whose work the meter cannot see.
func guard(f api.FunctionDefinition) experimental.FunctionListener {
	bounded := counts[f.Name()]
	return experimental.FunctionListenerFunc(func(ctx context.Context, _ api.Module, _ api.FunctionDefinition, params []uint64, _ experimental.StackIterator) {
		watchIn(ctx).check()
		for _, i := range bounded {
			if n := api.DecodeU32(params[i]); n > maxCount {
				panic(stop{fmt.Errorf("passed %s a count of %d, over the limit of %d", f.Name(), n, maxCount)})
			}
		}
	})
}

// entropy gives a guest random bytes for as long as it has time.
type entropy struct{ watch *watch }

func (e entropy) Read(p []byte) (int, error) {
	e.watch.check()
	return rand.Read(p[:min(len(p), stride)])
}

// outlet takes what a guest prints for as long as it has time.
type outlet struct {
	to    io.Writer
	watch *watch
}

func (o *outlet) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, stride) {
		o.watch.check()
		_, _ = o.to.Write(part) // It never fails.
	}
	return len(p), nil
}
