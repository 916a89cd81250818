package rig

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"wasmrouter/test/brokers"
)

// Run runs a package's tests, then removes the brokers that they started. It
// returns the exit status for TestMain.
func Run(m *testing.M) int { return brokers.Run(m) }

// RunOverlapping is Run for tests that mostly wait: more run at once than there
// are cores. The command line still overrides that.
func RunOverlapping(m *testing.M) int {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	return Run(m)
}

var (
	plainRouter = buildOnce("plain", "CGO_ENABLED=0", "-trimpath") // as `make build` does
	raceRouter  = buildOnce("race", "CGO_ENABLED=1", "-race")
)

// Binary returns the path of the router, built as it is shipped.
func Binary(tb testing.TB) string {
	tb.Helper()
	path, err := plainRouter()
	Must(tb, err)
	return path
}

// buildOnce returns a function that builds bin/test/VARIANT/router. All test
// packages share that file. They take turns to run go build, which leaves a file
// that is up to date alone, so only the first package compiles and links.
func buildOnce(variant, env, buildFlag string) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		root, err := brokers.Root()
		if err != nil {
			return "", err
		}
		if err := visitSources(root); err != nil {
			return "", err
		}
		path := filepath.Join(root, "bin", "test", variant, "router")
		if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
			return "", err
		}
		lock := flock.New(path + ".lock")
		if err := lock.Lock(); err != nil {
			return "", err
		}
		defer lock.Close()
		cmd := exec.Command("go", "build", "-buildvcs=false", buildFlag, "-o", path, "./cmd/router")
		cmd.Dir, cmd.Env = root, append(os.Environ(), env)
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w\n%s", cmd, err, out)
		}
		return path, nil
	})
}

// visitSources opens the product's directories. go test notes what a test
// opens, so it will not reuse a cached result after the router has changed.
func visitSources(root string) error {
	return filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && slices.Contains([]string{".git", ".tools", "bin", "docs", "target"}, entry.Name()) && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
}

func testsDetectRaces() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
