package sandbox

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
)

const (
	pageSize  = 64 << 10
	maxMemory = 4 << 30
)

// Load compiles a module and starts one instance, so that a guest which cannot
// serve its routes is refused before any message is read. ctx bounds only the loading.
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
	limits := wazero.NewRuntimeConfig().
		WithMemoryLimitPages(uint32(spec.Memory / pageSize)).
		WithCloseOnContextDone(true)
	g := &Guest{spec: spec, digest: digest, runtime: wazero.NewRuntimeWithConfig(ctx, limits), console: newConsole(log)}
	g.pool = newPool(poolSize(), g.start)
	if err := g.prepare(ctx, binary, log); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", spec.File, err), g.runtime.Close(ctx))
	}
	return g, nil
}

func readModule(spec Spec) (binary []byte, digest string, err error) {
	binary, err = os.ReadFile(spec.File)
	if err != nil {
		return nil, "", fmt.Errorf("%w: build the guest, or correct `file`", err)
	}
	sum := sha256.Sum256(binary)
	digest = hex.EncodeToString(sum[:])
	if spec.SHA256 != "" && !strings.EqualFold(spec.SHA256, digest) {
		return nil, "", fmt.Errorf("%s has SHA-256 %s, not the pinned %s: restore the module, or update `sha256`", spec.File, digest, spec.SHA256)
	}
	return binary, digest, nil
}

// prepare compiles the module and leaves one instance in the pool.
func (g *Guest) prepare(ctx context.Context, binary []byte, log *slog.Logger) (err error) {
	g.module, err = g.runtime.CompileModule(experimental.WithCompilationWorkers(ctx, poolSize()), binary)
	if err != nil {
		return fmt.Errorf("cannot compile it (%w): `file` must be a WebAssembly module, and `memory` at least what it starts with", err)
	}
	if err := checkABI(g.module); err != nil {
		return err
	}
	if _, err := wasi_snapshot_preview1.Instantiate(ctx, g.runtime); err != nil {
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
	g.pool.put(in)
	return nil
}
