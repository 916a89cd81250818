package sandbox

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sync/semaphore"

	"wasmrouter/engine/sandbox/internal/meter"
)

const (
	pageSize  = 64 << 10
	maxMemory = 4 << 30
	maxModule = 32 << 20
)

// Load compiles a module and starts one instance, so that a guest which cannot
// serve its routes is rejected before any message is read. ctx bounds only the loading.
func Load(ctx context.Context, spec Spec, log *slog.Logger) (*Guest, error) {
	g, err := load(ctx, spec, log.With("guest", spec.Name))
	switch {
	case err == nil:
		return g, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	default:
		return nil, fmt.Errorf("guests.%s: %w", spec.Name, err)
	}
}

func load(ctx context.Context, spec Spec, log *slog.Logger) (*Guest, error) {
	if spec.Timeout <= 0 {
		return nil, errors.New(`timeout must be above zero, such as "100ms"`)
	}
	if spec.Memory < pageSize || spec.Memory > maxMemory {
		return nil, errors.New(`memory must be between 64KiB and 4GiB, such as "64MiB"`)
	}
	if len(spec.Config) == 0 {
		spec.Config = []byte("{}")
	}
	binary, digest, err := readModule(spec)
	if err != nil {
		return nil, err
	}
	metered, err := checkAndMeter(ctx, binary, spec.Memory)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", spec.File, err)
	}
	g := &Guest{spec: spec, digest: digest, outputLog: newOutputLog(log), policyCalls: semaphore.NewWeighted(maxPolicyCalls)}
	g.pool = newPool(maxInstances(), g.start)
	if err := g.compile(ctx, metered, log); err != nil {
		return nil, fmt.Errorf("%s: cannot compile it: %w", spec.File, err)
	}
	if err := g.startFirstInstance(ctx, log); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", spec.File, err), g.unload(ctx))
	}
	return g, nil
}

// Serves reports whether the guest has the handlers that spec needs, and is the module that its file holds now.
func (g *Guest) Serves(spec Spec) bool {
	_, digest, err := readModule(spec)
	lacks := func(h handler) bool { return !slices.Contains(g.spec.needs(), h) }
	return err == nil && digest == g.digest && !slices.ContainsFunc(spec.needs(), lacks)
}

func readModule(spec Spec) (binary []byte, digest string, err error) {
	file, err := os.Open(spec.File)
	if err == nil {
		defer file.Close()
		binary, err = io.ReadAll(io.LimitReader(file, maxModule+1))
	}
	if err != nil {
		return nil, "", fmt.Errorf("%w: build the guest, or correct `file`", err)
	}
	if len(binary) > maxModule {
		return nil, "", fmt.Errorf("%s is over the limit of %d MiB: build it for release, without debugging data", spec.File, maxModule>>20)
	}
	sum := sha256.Sum256(binary)
	digest = hex.EncodeToString(sum[:])
	if spec.SHA256 != "" && !strings.EqualFold(spec.SHA256, digest) {
		return nil, "", fmt.Errorf("%s has SHA-256 %s, not the pinned %s: restore the module, or update `sha256`", spec.File, digest, spec.SHA256)
	}
	return binary, digest, nil
}

// notAModule is the format of an error in a module's binary form.
const notAModule = "cannot load it (%w): `file` must be a WebAssembly module"

// checkAndMeter checks a module as its author built it, and returns its metered form.
func checkAndMeter(ctx context.Context, binary []byte, memory int64) ([]byte, error) {
	// The rewriter goes first, since it rejects sizes that wazero would allocate.
	metered, err := meter.Rewrite(binary)
	if err != nil {
		return nil, fmt.Errorf(notAModule, err)
	}
	for portion := range meter.Portions(binary) {
		if err := checkPortion(ctx, portion, memory); err != nil {
			return nil, err
		}
	}
	return metered, nil
}

func checkPortion(ctx context.Context, portion []byte, memory int64) error {
	// The interpreter validates without making machine code.
	validator := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter())
	defer validator.Close(ctx)
	module, err := validator.CompileModule(ctx, portion)
	if err != nil {
		return fmt.Errorf(notAModule, err)
	}
	if err := checkABI(module); err != nil {
		return err
	}
	if least := int64(module.ExportedMemories()[exportMemory].Min()) * pageSize; least > memory {
		return fmt.Errorf("the module starts with %d KiB of memory: raise `memory`", least>>10)
	}
	return nil
}

// compile validates and compiles the metered module, through the cache if that works.
func (g *Guest) compile(ctx context.Context, metered []byte, log *slog.Logger) error {
	ctx = experimental.WithCompilationWorkers(ctx, min(runtime.GOMAXPROCS(0), 4))
	try := func(config wazero.RuntimeConfig) (err error) {
		g.runtime = wazero.NewRuntimeWithConfig(ctx, config)
		g.module, err = g.runtime.CompileModule(ctx, metered)
		if err != nil {
			return errors.Join(err, g.unload(ctx))
		}
		return nil
	}
	folder, err := cacheFolder(metered)
	if err == nil {
		g.cache, err = wazero.NewCompilationCacheWithDir(folder)
	}
	if err == nil {
		err = try(wazero.NewRuntimeConfig().WithCompilationCache(g.cache))
		if err == nil || ctx.Err() != nil {
			return err
		}
		// The entry may be damaged. The next load writes it again.
		err = errors.Join(err, os.RemoveAll(folder))
	}
	log.Debug("compiling the guest without a cache", "error", err)
	g.cache = nil
	return try(wazero.NewRuntimeConfig())
}

// startFirstInstance leaves one instance in the pool.
func (g *Guest) startFirstInstance(ctx context.Context, log *slog.Logger) error {
	if err := instantiateImports(ctx, g.runtime); err != nil {
		return fmt.Errorf("providing WASI: %w", err)
	}
	in, err := g.pool.get(ctx)
	if err != nil {
		if exports := g.module.ExportedFunctions(); exports["_start"] != nil && exports[exportInitialize] == nil {
			return fmt.Errorf("%w; the module is a command, whose _start never runs: build it as a library (in Go, with -buildmode=c-shared)", err)
		}
		return err
	}
	if in.handlers[initHandler] == nil && string(g.spec.Config) != "{}" {
		log.Warn("the guest has no router_init, so its config is ignored")
	}
	for h, f := range in.handlers {
		g.provided[h] = f != nil
	}
	g.pool.put(in)
	return nil
}
