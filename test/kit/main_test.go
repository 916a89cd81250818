// Package kit tests the guest commands, SDKs and examples as an author uses
// them: the built command and real compilers, outside the checkout.
package kit

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/rig"
	"wasmrouter/test/toolchains"
)

// workspace is an empty folder with an environment that has the router on its PATH and no Go module proxy.
type workspace struct {
	*testing.T
	dir string
	env []string
}

// newWorkspace puts the folders in tools on the PATH too.
func newWorkspace(t *testing.T, tools ...string) workspace {
	t.Parallel()
	path := strings.Join(slices.Concat([]string{filepath.Dir(rig.Binary(t))}, tools, []string{os.Getenv("PATH")}), string(os.PathListSeparator))
	return workspace{t, t.TempDir(), []string{"PATH=" + path, "GOPROXY=off", "MAKEFLAGS=", "CHECKOUT=" + toolchains.Root(t)}}
}

// sh runs a script that must end with status and print all of want, and returns all that it printed.
func (w workspace) sh(status int, script string, want ...string) string {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.Dir, cmd.WaitDelay = w.dir, time.Second
	cmd.Env = append(cmd.Environ(), w.env...)
	out, err := cmd.CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran || cmd.ProcessState.ExitCode() != status {
		w.Fatalf("%s: %v, want status %d\n%s", script, err, status, out)
	}
	for _, text := range want {
		if !strings.Contains(string(out), text) {
			w.Errorf("%s did not print %q:\n%s", script, text, out)
		}
	}
	return string(out)
}

// runGuest is `router guest run`, with time to spare on a loaded machine.
func (w workspace) runGuest(status int, args string, want ...string) string {
	w.Helper()
	return w.sh(status, "router guest run --timeout 1m "+args, want...)
}

func (w workspace) read(path string) string {
	w.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		w.Fatal(err)
	}
	return string(content)
}

func (w workspace) write(name, content string) {
	w.Helper()
	if err := os.WriteFile(filepath.Join(w.dir, name), []byte(content), 0o644); err != nil {
		w.Fatal(err)
	}
}

// insert puts text on the lines after the first one that has marker.
func (w workspace) insert(name, marker, text string) {
	w.Helper()
	content := w.read(filepath.Join(w.dir, name))
	at := strings.Index(content, marker)
	if at < 0 {
		w.Fatalf("%s has no %q", name, marker)
	}
	at += strings.Index(content[at:], "\n") + 1
	w.write(name, content[:at]+text+content[at:])
}
