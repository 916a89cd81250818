//go:build sdk

// Package install follows docs/deployment.md, and uses the result away from any source.
// It needs git and bash, so it is part of `make test-sdk`.
package install

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// sh runs a script in dir, with args as $1 and so on.
func sh(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", append([]string{"-ec", script, "bash"}, args...)...)
	cmd.Dir = dir
	// A git hook's variables would point git at the real repository.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GIT_") })
	cmd.Env = append(cmd.Env, "GIT_CONFIG_GLOBAL="+os.DevNull, "GOFLAGS=-buildvcs=auto", "MAKEFLAGS=")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func TestInstalled(t *testing.T) {
	dir := t.TempDir()
	// The origin is made from the working tree, so that changes not yet committed are tested.
	commit := sh(t, dir, `git init -q --bare -b main origin.git
		git --git-dir=origin.git --work-tree="$1" add -A
		git --git-dir=origin.git --work-tree="$1" -c user.name=test -c user.email=test@example.com commit -q -m Snapshot
		git --git-dir=origin.git tag v1.2.3
		git clone -q "file://$PWD/origin.git" clone
		git -C clone rev-parse HEAD`, must(brokers.Root())(t))
	platform := runtime.GOOS + "/" + runtime.GOARCH
	name := "router-v1.2.3-" + runtime.GOOS + "-" + runtime.GOARCH
	sh(t, dir, `export GOBIN="$PWD/gobin"
		mkdir -p clone/guests/examples/{priority/node_modules,cloudevents/target}
		(cd clone && CGO_ENABLED=0 go install -trimpath ./cmd/router && make dist PLATFORMS="$1" DIST=../dist)
		tar -xzf "dist/$2.tar.gz"
		rm -rf clone origin.git`, platform, name)

	archive := must(os.ReadFile(filepath.Join(dir, "dist", name+".tar.gz")))(t)
	if got, want := sh(t, dir, "cat dist/SHA256SUMS"), fmt.Sprintf("%x  %s.tar.gz", sha256.Sum256(archive), name); got != want {
		t.Errorf("SHA256SUMS is %q, want %q", got, want)
	}
	sh(t, filepath.Join(dir, name), `ls README.md docs/deployment.md deploy/router.service deploy/alerts.yml
		./router schema | cmp - deploy/routes.schema.json`)
	t.Run("sample", func(t *testing.T) { checkSample(t, filepath.Join(dir, name)) })
	t.Run("links", func(t *testing.T) { checkLinks(t, filepath.Join(dir, name)) })

	for from, folder := range map[string]string{"archive": name, "git": "gobin"} {
		t.Run(from, func(t *testing.T) {
			router := filepath.Join(dir, folder, "router")
			want := fmt.Sprintf("router v1.2.3 (commit %.12s, %s, %s)", commit, runtime.Version(), platform)
			if got := sh(t, dir, `"$1" --version`, router); got != want {
				t.Errorf("the version is %q, want %q", got, want)
			}
			if got := sh(t, dir, `"$1" guest new --help`, router); !strings.Contains(got, "Examples:\n  router guest new") {
				t.Errorf("the help has no example:\n%s", got)
			}
			if got := sh(t, dir, `source <("$1" completion bash); COMP_WORDS=("$1" guest n) COMP_CWORD=2; _router; echo "${COMPREPLY[@]}"`, router); got != "new" {
				t.Errorf("bash completes guest n to %q", got)
			}
			if runtime.GOOS == "linux" {
				checkStatic(t, router)
			}
			routeThroughNewGuest(t, router)
		})
	}
}

func checkStatic(t *testing.T, router string) {
	file := must(elf.Open(router))(t)
	defer file.Close()
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the binary needs a dynamic loader")
	}
}

const routes = `
[brokers.nats]
embedded = { dir = "data", listen = %q }

[guests.size]
file = "size/guest.wasm"
config = { limit = 4 }
timeout = "10s"

[routes.uploads]
from = { broker = "nats", stream = "UPLOADS", subjects = ["uploads.>"], create = true }
classify = "size"
to.big = { broker = "nats", stream = "BIG", subject = "big", create = true }
to.small = { broker = "nats", stream = "SMALL", subject = "small", create = true }
`

func routeThroughNewGuest(t *testing.T, router string) {
	dir, addr := t.TempDir(), brokers.Addr(must(brokers.FreePort())(t))
	sh(t, dir, `"$1" guest new size; GOPROXY=off make -C size; echo "$2" >routes.toml`, router, fmt.Sprintf(routes, addr))
	cmd := exec.Command(router, "run")
	cmd.Dir = dir
	process := must(brokers.Spawn(cmd, filepath.Join(dir, "log")))(t)
	defer func() {
		if err := process.Stop(); err != nil || !process.State().Success() || t.Failed() {
			t.Errorf("the router ended with %v, %v:\n%s", process.State(), err, process.Log())
		}
	}()

	var conn *nats.Conn
	rig.Eventually(t, func() error {
		token, err := os.ReadFile(filepath.Join(dir, "data", "router.token"))
		if err == nil {
			conn, err = nats.Connect("nats://"+addr, nats.Token(strings.TrimSpace(string(token))))
		}
		return err
	})
	defer conn.Close()
	js := must(jetstream.New(conn))(t)
	for stream, body := range map[string]string{"SMALL": "tiny", "BIG": "enormous"} {
		rig.Eventually(t, func() error {
			_, err := js.Publish(t.Context(), "uploads.new", []byte(body), jetstream.WithMsgID(body))
			return err
		})
		rig.Eventually(t, func() error {
			got, err := rig.ReadStream(t.Context(), js, stream)
			if err == nil && (len(got) != 1 || string(got[0].Body) != body) {
				err = fmt.Errorf("%s holds %q, want only %q", stream, got, body)
			}
			return err
		})
	}
}
