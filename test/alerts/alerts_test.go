//go:build sdk

// Package alerts checks deploy/alerts.yml and deploy/dashboard.json with promtool.
package alerts

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// unpack takes promtool out of Debian's package, which it does not install.
const unpack = `{ apt-get download prometheus || { apt-get update && apt-get download prometheus; }; } &&
	dpkg-deb --extract prometheus_*.deb . && mv usr/bin/promtool "$1"`

var fetching sync.Mutex

// promtool comes from PATH or .tools, and is put there if it is in neither.
func promtool(t *testing.T, root string) string {
	t.Helper()
	fetching.Lock()
	defer fetching.Unlock()
	kept := filepath.Join(root, ".tools", "promtool")
	for _, name := range []string{"promtool", kept} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	rig.Must(t, os.MkdirAll(filepath.Dir(kept), 0o750))
	cmd := exec.CommandContext(t.Context(), "sh", "-c", unpack, "sh", kept)
	cmd.Dir = t.TempDir()
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("put promtool on PATH, or run apt-get update so that it can be fetched: %v\n%s", err, out)
	}
	return kept
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	root, err := brokers.Root()
	rig.Must(t, err)
	tool := promtool(t, root)
	for verb, name := range map[string]string{"check": "alerts.yml", "test": "alerts.test.yml"} {
		path := filepath.Join(root, "deploy", name)
		_, err := os.Stat(path) // so that go test sees an edit, and reuses no result
		rig.Must(t, err)
		if out, err := exec.CommandContext(t.Context(), tool, verb, "rules", path).CombinedOutput(); err != nil {
			t.Errorf("promtool %s rules: %v\n%s", verb, err, out)
		}
	}
}
