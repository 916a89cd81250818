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

	"wasmrouter/test/brokers"
)

// buildDir holds the programs built for this test binary.
var buildDir string

// Run runs a package's tests, then removes what they built and started. It
// returns the exit status for TestMain.
func Run(m *testing.M) int {
	var err error
	if buildDir, err = os.MkdirTemp("", "router-build-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(buildDir)
	return brokers.Run(m)
}

// RunOverlapping is Run for tests that mostly wait: more run at once than there
// are cores. The command line still overrides that.
func RunOverlapping(m *testing.M) int {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	return Run(m)
}

var (
	plainRouter = buildOnce("router", []string{"CGO_ENABLED=0"}, "-trimpath", "./cmd/router") // as `make build` does
	raceRouter  = buildOnce("router-race", nil, "-race", "./cmd/router")
)

// guestBuilds maps a guest's folder to its build.
var guestBuilds sync.Map

func buildGuest(name, dir string) (string, error) {
	build, _ := guestBuilds.LoadOrStore(dir, buildOnce(name, []string{"GOOS=wasip1", "GOARCH=wasm"}, "-buildmode=c-shared", "./"+dir))
	return build.(func() (string, error))()
}

func buildOnce(name string, env []string, args ...string) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		root, err := brokers.Root()
		if err != nil {
			return "", err
		}
		if err := visitSources(root); err != nil {
			return "", err
		}
		path := filepath.Join(buildDir, name)
		cmd := exec.Command("go", append([]string{"build", "-buildvcs=false", "-o", path}, args...)...)
		cmd.Dir, cmd.Env = root, append(os.Environ(), env...)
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
