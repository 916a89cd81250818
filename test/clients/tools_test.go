//go:build sdk

package clients

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

const (
	natsVersion = "v0.4.0"
	buildNATS   = `GOBIN="$PWD/tool" go install github.com/nats-io/natscli/nats@` + natsVersion
	// unpackPika takes pika out of Debian's package, which it does not install.
	unpackPika = `{ apt-get download python3-pika || { apt-get update && apt-get download python3-pika; }; } &&
		dpkg-deb --extract python3-pika_*.deb . && mv usr/lib/python3/dist-packages tool`
)

// tool returns a folder in .tools. If that is missing, script makes it as "tool" in the working directory.
func tool(t *testing.T, name, script string) string {
	t.Helper()
	root, err := brokers.Root()
	rig.Must(t, err)
	kept := filepath.Join(root, ".tools", name)
	if _, err := os.Stat(kept); err == nil {
		return kept
	}
	rig.Must(t, os.MkdirAll(filepath.Dir(kept), 0o750))
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script+` && mv tool "$1"`, "sh", kept)
	cmd.Dir = t.TempDir()
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("fetching %s: %v\n%s", kept, err, out)
	}
	return kept
}

// natsCommand returns the path of the nats command.
func natsCommand(t *testing.T) string {
	t.Helper()
	return filepath.Join(tool(t, "natscli-"+natsVersion, buildNATS), "nats")
}

// pikaEnv returns the environment in which python3 has pika.
func pikaEnv(t *testing.T) []string {
	t.Helper()
	if _, err := exec.LookPath("python3"); err != nil {
		t.Fatalf("install Python 3: %v", err)
	}
	if exec.CommandContext(t.Context(), "python3", "-c", "import pika").Run() == nil {
		return nil
	}
	return []string{"PYTHONPATH=" + tool(t, "pika", unpackPika)}
}
