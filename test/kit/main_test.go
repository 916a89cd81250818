// Package kit tests the guest commands, SDKs and examples as an author uses
// them: the built command and real compilers, outside the checkout.
package kit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/toolchains"
)

var router string

func TestMain(m *testing.M) { os.Exit(run(m)) }

func run(m *testing.M) int {
	dir, err := os.MkdirTemp("", "router-kit-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir)
	router = filepath.Join(dir, "router")
	build := exec.Command("go", "build", "-buildvcs=false", "-trimpath", "-o", router, "../../cmd/router")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n%s", build, err, out)
		return 1
	}
	return m.Run()
}

// desk is an empty folder with a shell that has the router and no registries.
type desk struct {
	*testing.T
	dir string
	env []string
}

func newDesk(t *testing.T) desk {
	t.Parallel()
	path := strings.Join([]string{filepath.Dir(router), toolchains.RustBin(t), os.Getenv("PATH")}, string(os.PathListSeparator))
	return desk{t, t.TempDir(), []string{"PATH=" + path, "GOPROXY=off", "CARGO_NET_OFFLINE=true", "MAKEFLAGS=", "CHECKOUT=" + toolchains.Root(t)}}
}

// sh runs a script that must end with status and print all of want, and returns all that it printed.
func (d desk) sh(status int, script string, want ...string) string {
	d.Helper()
	ctx, cancel := context.WithTimeout(d.Context(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.Dir, cmd.WaitDelay = d.dir, time.Second
	cmd.Env = append(cmd.Environ(), d.env...)
	out, err := cmd.CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran || cmd.ProcessState.ExitCode() != status {
		d.Fatalf("%s: %v, want status %d\n%s", script, err, status, out)
	}
	for _, text := range want {
		if !strings.Contains(string(out), text) {
			d.Errorf("%s did not print %q:\n%s", script, text, out)
		}
	}
	return string(out)
}

// try is `router guest run`, with time to spare on a loaded machine.
func (d desk) try(status int, args string, want ...string) string {
	d.Helper()
	return d.sh(status, "router guest run --timeout 1m "+args, want...)
}

func (d desk) read(path string) string {
	d.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		d.Fatal(err)
	}
	return string(content)
}

func (d desk) write(name, content string) {
	d.Helper()
	if err := os.WriteFile(filepath.Join(d.dir, name), []byte(content), 0o644); err != nil {
		d.Fatal(err)
	}
}

// insert puts text on the lines after the first one that has marker.
func (d desk) insert(name, marker, text string) {
	d.Helper()
	content := d.read(filepath.Join(d.dir, name))
	at := strings.Index(content, marker)
	if at < 0 {
		d.Fatalf("%s has no %q", name, marker)
	}
	at += strings.Index(content[at:], "\n") + 1
	d.write(name, content[:at]+text+content[at:])
}
