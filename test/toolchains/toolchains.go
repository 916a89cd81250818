// Package toolchains builds guests for tests, with each language's real
// compiler. A missing compiler fails the test: `make toolchains` installs them.
//
// Every dir is relative to the module's root. Builds are kept in .tools/guests,
// and test packages that run at once may share them.
package toolchains

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

// patience bounds one build, and the wait for another process's.
const patience = 5 * time.Minute

// Go builds the main package in dir.
func Go(tb testing.TB, dir string) []byte {
	tb.Helper()
	return build(tb, dir, func(j job) (string, error) {
		module := filepath.Join(j.out, "guest.wasm")
		return module, j.run([]string{"GOOS=wasip1", "GOARCH=wasm"}, "go", "build", "-buildvcs=false", "-buildmode=c-shared", "-o", module, ".")
	})
}

// Rust builds the cdylib crate in dir, with its release profile.
func Rust(tb testing.TB, dir string) []byte {
	tb.Helper()
	const target = "wasm32-unknown-unknown"
	bin, home := RustBin(tb), CargoHome(tb)
	return build(tb, dir, func(j job) (string, error) {
		// A lock file made from Debian's crates does not work with crates.io, nor the other way round.
		removeLockFile := func() { _ = os.Remove(filepath.Join(j.source, "Cargo.lock")) }
		removeLockFile()
		defer removeLockFile()
		err := j.run([]string{"PATH=" + bin + string(os.PathListSeparator) + os.Getenv("PATH"), "CARGO_HOME=" + home},
			filepath.Join(bin, "cargo"), "build", "--release", "--target", target, "--target-dir", j.out)
		if err != nil {
			return "", err
		}
		modules, err := fs.Glob(os.DirFS(j.out), target+"/release/*.wasm")
		if err != nil || len(modules) != 1 {
			return "", errors.Join(err, fmt.Errorf("want one module in %s, found %q", j.out, modules))
		}
		return filepath.Join(j.out, modules[0]), nil
	})
}

// AssemblyScript builds index.ts in dir, with the asconfig.json beside it.
func AssemblyScript(tb testing.TB, dir string) []byte {
	tb.Helper()
	asc := Asc(tb)
	return build(tb, dir, func(j job) (string, error) {
		// Unlike go and cargo, asc does not know when its output is fresh.
		module := filepath.Join(j.out, j.digest+".wasm")
		if _, err := os.Stat(module); err == nil {
			return module, nil
		}
		partial := filepath.Join(j.out, "partial.wasm")
		if err := j.run(nil, asc, "index.ts", "--outFile", partial); err != nil {
			return "", err
		}
		return module, os.Rename(partial, module)
	})
}

// RustBin returns the folder of a cargo and rustc that can build for Wasm.
func RustBin(tb testing.TB) string {
	tb.Helper()
	return locate(tb, "rust.sh")
}

// CargoHome returns the CARGO_HOME that gives cargo the crates that the SDK needs.
func CargoHome(tb testing.TB) string {
	tb.Helper()
	return locate(tb, "crates.sh")
}

// locate returns the folder that a script of this package prints.
func locate(tb testing.TB, script string) string {
	tb.Helper()
	out, err := exec.Command(filepath.Join(Root(tb), "test/toolchains", script)).CombinedOutput()
	if err != nil {
		tb.Fatalf("%v: %s", err, out)
	}
	return strings.TrimSpace(string(out))
}

// Asc returns the path of the AssemblyScript compiler.
func Asc(tb testing.TB) string {
	tb.Helper()
	asc := filepath.Join(Root(tb), "guests/examples/priority/node_modules/.bin/asc")
	if _, err := os.Stat(asc); err != nil {
		tb.Fatalf(`AssemblyScript is not installed: run "make assemblyscript": %v`, err)
	}
	return asc
}

var goMod = sync.OnceValues(exec.Command("go", "env", "GOMOD").Output)

// Root returns the module's root folder.
func Root(tb testing.TB) string {
	tb.Helper()
	path, err := goMod()
	if err != nil {
		tb.Fatalf("go env GOMOD: %v", err)
	}
	return filepath.Dir(strings.TrimSpace(string(path)))
}

// job is one build. It holds the lock on out.
type job struct {
	ctx         context.Context
	source, out string
	// digest covers the files in source.
	digest string
}

func (j job) run(env []string, name string, args ...string) error {
	cmd := exec.CommandContext(j.ctx, name, args...)
	cmd.Dir = j.source
	cmd.Env = append(cmd.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// compiler returns the path of the module that it built.
type compiler func(job) (string, error)

// builds maps a dir to its one build in this process.
var builds sync.Map

func build(tb testing.TB, dir string, compile compiler) []byte {
	tb.Helper()
	root := Root(tb)
	once, _ := builds.LoadOrStore(dir, sync.OnceValues(func() ([]byte, error) { return buildLocked(root, dir, compile) }))
	module, err := once.(func() ([]byte, error))()
	if err != nil {
		tb.Fatalf("building %s: %v", dir, err)
	}
	return append([]byte(nil), module...) // the caller may change it
}

func buildLocked(root, dir string, compile compiler) (_ []byte, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	j := job{ctx: ctx, source: filepath.Join(root, dir), out: filepath.Join(root, ".tools/guests", dir)}
	j.digest, err = digest(j.source)
	if err != nil {
		return nil, err
	}
	// go test notes what a test opens, so a changed SDK voids a cached result.
	if _, err := digest(filepath.Join(root, "guests/sdk")); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(j.out, 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(j.out, "lock"))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, fmt.Errorf("waiting for another build: %w", err)
	}
	defer lock.Close()
	module, err := compile(j)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(module)
}

func digest(dir string) (string, error) {
	sum := sha256.New()
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "node_modules", entry.Name() == "target":
			return fs.SkipDir
		case entry.IsDir(), entry.Name() == "Cargo.lock":
			return nil
		}
		content, err := os.ReadFile(path)
		fmt.Fprintf(sum, "%q %q\n", path, content)
		return err
	})
	return fmt.Sprintf("%x", sum.Sum(nil)[:8]), err
}
