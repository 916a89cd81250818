package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/prometheus/procfs"

	"wasmrouter/test/brokers"
)

func (env *trialEnv) start() error {
	switch env.trial.who {
	case floor:
		return env.startFloor()
	case mover:
		return env.startMove()
	case bento:
		return env.startBento()
	case shovel:
		return env.startShovel()
	}
	for range env.trial.replicas {
		if err := env.startRouter(); err != nil {
			return err
		}
	}
	return nil
}

// file names a file of the next child.
func (env *trialEnv) file(extension string) string {
	return filepath.Join(env.dir, fmt.Sprintf("%s-%d.%s", env.vhost.Name, len(env.children), extension))
}

func (env *trialEnv) spawn(cmd *exec.Cmd, variables ...string) error {
	cmd.Env = append(os.Environ(), variables...)
	child, err := brokers.Spawn(cmd, env.file("log"))
	if err == nil {
		env.children = append(env.children, child)
	}
	return err
}

func (env *trialEnv) startFloor() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	t := env.trial
	job, err := json.Marshal(floorJob{From: t.way.from, To: t.way.to, NATS: env.nats.URL(), Rabbit: env.vhost.URL(), Window: windowFor(t.size), Requests: t.callers > 0})
	if err != nil {
		return err
	}
	return env.spawn(exec.Command(self), floorVariable+"="+string(job))
}

func (env *trialEnv) startRouter() error {
	port, err := brokers.FreePort()
	if err != nil {
		return err
	}
	natsURL, rabbitURL, err := env.urls()
	if err != nil {
		return err
	}
	env.listen = brokers.Addr(port)
	var text strings.Builder
	fmt.Fprintf(&text, "[http]\nlisten = %q\n[brokers.nats]\nurl = %q\n[brokers.rabbit]\nurl = %q\n", env.listen, natsURL, rabbitURL)
	if env.trial.work == triage {
		fmt.Fprintf(&text, "[guests.triage]\nfile = %q\nconfig = { threshold = %d }\n", env.guest, reviewAbove)
	}
	if env.trial.work == masking {
		fmt.Fprintf(&text, "[guests.mask]\nfile = %q\nconfig = %s\n", env.mask, maskConfig)
	}
	for i := range env.trial.routes {
		text.WriteString(env.trial.route(i))
	}
	path := env.file("toml")
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		return err
	}
	binary := env.router
	if env.trial.who != router {
		binary = string(env.trial.who)
	}
	err = env.spawn(exec.Command(binary, "run", "-c", path), env.traceVariables()...)
	if err == nil && env.trial.work == tailed {
		return env.startTail(path)
	}
	return err
}

func (t trial) from(i int) string {
	if t.way.from == natsBroker {
		return fmt.Sprintf(`broker = "nats", stream = %q`, source(i))
	}
	return fmt.Sprintf(`broker = "rabbit", queue = %q`, source(i))
}

func (t trial) route(i int) string {
	switch {
	case t.callers > 0:
		return t.requestsTable()
	case t.limited:
		return t.limitedRoute()
	case t.tenants:
		return t.tenantRoute()
	}
	to := fmt.Sprintf(`broker = "rabbit", exchange = %q`, exchange)
	switch t.way {
	case n2n:
		return fmt.Sprintf("[routes.r%d]\nfrom = { broker = \"nats\", stream = %q }\n%s", i, source(i), t.work.routeKeys(i))
	case r2n:
		to = fmt.Sprintf(`broker = "nats", stream = %q, subject = %q`, sink(i), subject(sink(i)))
	case r2r:
		to += fmt.Sprintf(", key = %q", subject(sink(i)))
	}
	if t.work == retrying {
		return fmt.Sprintf("[routes.r%d]\nfrom = { %s }\nto.out = { broker = \"rabbit\", exchange = %q, key = \"unbound.{subject}\", hold = \"output\" }\n"+
			"retry = { attempts = 2, delays = [\"100ms\"] }\n", i, t.from(i), exchange)
	}
	text := fmt.Sprintf("[routes.r%d]\nfrom = { %s }\nto.normal = { %s }\n", i, t.from(i), to)
	if t.order.keys > 0 {
		text += "order_by = \"body.key\"\n"
	}
	return text
}

func (env *trialEnv) startBento() error {
	port, err := brokers.FreePort()
	if err != nil {
		return err
	}
	natsURL, rabbitURL, err := env.urls()
	if err != nil {
		return err
	}
	input := fmt.Sprintf("amqp_0_9: { urls: [%q], queue: %s, prefetch_count: 2000 }", rabbitURL, source(0))
	if env.trial.way.from == natsBroker {
		// Without bind, Bento makes a push consumer. Its client drops what exceeds 64 MiB, which then waits out ack_wait.
		pending := min(4096, 56*kib*kib/env.trial.size)
		input = fmt.Sprintf("nats_jetstream: { urls: [%q], subject: %s, durable: bench, deliver: all, max_ack_pending: %d }", natsURL, subject(source(0)), pending)
	}
	inFlight := window
	if env.trial.order.keys > 0 {
		inFlight = 1 // Bento has no other way to keep order.
	}
	output := fmt.Sprintf("amqp_0_9: { urls: [%q], exchange: %s, key: %s, max_in_flight: %d, mandatory: true, persistent: true }", rabbitURL, exchange, subject(sink(0)), inFlight)
	if env.trial.way.to == natsBroker {
		output = env.trial.work.bentoOutput(natsURL)
	}
	path := env.file("yaml")
	text := fmt.Sprintf("http: { address: %q }\ninput:\n  %s\noutput:\n  %s\n", brokers.Addr(port), input, output)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	return env.spawn(exec.Command(env.bento, "-c", path), "GOGC=400")
}

// startShovel uses a URI with no host, so the shovel works inside the node. It ends with its vhost.
func (env *trialEnv) startShovel() error {
	_, err := env.rabbit.API(http.MethodPut, "parameters/shovel/"+env.vhost.Name+"/bench", fmt.Sprintf(
		`{"value": {"src-uri": %[1]q, "src-queue": %[2]q, "src-prefetch-count": %[3]d, "ack-mode": "on-confirm",
		"dest-uri": %[1]q, "dest-exchange": %[4]q, "dest-exchange-key": %[5]q}}`,
		"amqp:///"+env.vhost.Name, source(0), window, exchange, subject(sink(0))))
	return err
}

// usage is what processes have used so far: the CPU seconds of all, and the highest peak of one, in MiB.
type usage struct{ cpu, peak float64 }

func usageOf(processes ...*brokers.Process) (u usage, _ error) {
	for _, p := range processes {
		process, err := procfs.NewProc(p.PID())
		if err != nil {
			return u, err
		}
		stat, err := process.Stat()
		if err != nil {
			return u, err
		}
		status, err := process.NewStatus()
		if err != nil {
			return u, err
		}
		u.cpu += stat.CPUTime()
		u.peak = max(u.peak, float64(status.VmHWM)/kib/kib)
	}
	return u, nil
}
