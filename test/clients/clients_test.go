//go:build sdk

// Package clients has programs that know nothing of the router call each other through it: Python's pika and the nats command.
package clients

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }

// programs runs the clients, with none of the user's settings for the nats command.
type programs struct {
	t   *testing.T
	env []string
}

func (p programs) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(cmd.Environ(), p.env...)
	return cmd
}

// output runs a program that must succeed.
func (p programs) output(name string, args ...string) string {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), rig.Patience)
	defer cancel()
	out, err := p.command(ctx, name, args...).CombinedOutput()
	if err != nil {
		p.t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return string(out)
}

// serve starts a program, and waits until it has printed ready.
func (p programs) serve(ready, name string, args ...string) {
	p.t.Helper()
	process, err := brokers.Spawn(p.command(context.Background(), name, args...), filepath.Join(p.t.TempDir(), "log"))
	rig.Must(p.t, err)
	p.t.Cleanup(func() { rig.Must(p.t, process.Kill()) })
	rig.Must(p.t, process.Await(time.Minute, func() error {
		if !strings.Contains(process.Log(), ready) {
			return errors.New("it is not serving")
		}
		return nil
	}))
}

func TestPikaAndTheNATSCommandCallEachOther(t *testing.T) {
	nats := natsCommand(t)
	run := programs{t, append(pikaEnv(t), "XDG_CONFIG_HOME="+t.TempDir())}
	r := rig.New(t)
	server := "--server=" + r.NATS.URL()
	run.serve("serving", "python3", "testdata/server.py", r.Vhost.URL(), "rpc.fibonacci")
	run.serve("Listening on", nats, server, "reply", "greet", "hello, {{Request}}")
	r.Routes(rig.Unmanaged + `
		[requests.fibonacci]
		from = { broker = "nats", subject = "fibonacci" }
		to.server = { broker = "rabbit", queue = "rpc.fibonacci" }
		timeout = "1m"

		[requests.greet]
		from = { broker = "rabbit", queue = "rpc.greet", create = true }
		to.server = { broker = "nats", subject = "greet" }
		timeout = "1m"`)
	router := r.Start("fibonacci", "greet")

	answer := run.output(nats, server, "--timeout=1m", "request", "--header=Caller:cli", "fibonacci", "30")
	rig.Contains(t, answer, "\n832040\n", "Served-For: cli")
	for caller, replyTo := range map[string]string{"exclusive queue": "", "direct reply-to": "amq.rabbitmq.reply-to"} {
		rig.Equal(t, "the answer", run.output("python3", "testdata/caller.py", r.Vhost.URL(), "rpc.greet", caller, replyTo), "hello, "+caller+"\n")
	}
	router.Stop()
	rig.Equal(t, "requests left in the queue", r.Queue("rpc.greet").Messages, 0)
}
