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

func (b *trialEnv) start() error {
	switch b.trial.who {
	case floor:
		return b.startFloor()
	case bento:
		return b.startBento()
	case shovel:
		return b.startShovel()
	}
	for range b.trial.replicas {
		if err := b.startRouter(); err != nil {
			return err
		}
	}
	return nil
}

// file names a file of the next child.
func (b *trialEnv) file(extension string) string {
	return filepath.Join(b.dir, fmt.Sprintf("%s-%d.%s", b.vhost.Name, len(b.children), extension))
}

func (b *trialEnv) spawn(cmd *exec.Cmd, variables ...string) error {
	cmd.Env = append(os.Environ(), variables...)
	child, err := brokers.Spawn(cmd, b.file("log"))
	if err == nil {
		b.children = append(b.children, child)
	}
	return err
}

func (b *trialEnv) startFloor() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	t := b.trial
	job, err := json.Marshal(floorJob{From: t.way.from, To: t.way.to, NATS: b.nats.URL(), Rabbit: b.vhost.URL(), Window: windowFor(t.size)})
	if err != nil {
		return err
	}
	return b.spawn(exec.Command(self), floorVariable+"="+string(job))
}

func (b *trialEnv) startRouter() error {
	port, err := brokers.FreePort()
	if err != nil {
		return err
	}
	var text strings.Builder
	fmt.Fprintf(&text, "[http]\nlisten = %q\n[brokers.nats]\nurl = %q\n[brokers.rabbit]\nurl = %q\n", brokers.Addr(port), b.nats.URL(), b.vhost.URL())
	if b.trial.guest {
		fmt.Fprintf(&text, "[guests.triage]\nfile = %q\nconfig = { threshold = 1000 }\n", b.guest)
	}
	for i := range b.trial.routes {
		text.WriteString(b.trial.route(i))
	}
	path := b.file("toml")
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		return err
	}
	return b.spawn(exec.Command(b.router, "run", "-c", path))
}

func (t trial) route(i int) string {
	from := fmt.Sprintf(`broker = "rabbit", queue = %q`, source(i))
	to := fmt.Sprintf(`broker = "rabbit", exchange = %q`, exchange)
	switch t.way {
	case n2r:
		from = fmt.Sprintf(`broker = "nats", stream = %q`, source(i))
	case r2n:
		to = fmt.Sprintf(`broker = "nats", stream = %q, subject = %q`, sink(i), subject(sink(i)))
	case r2r:
		to += fmt.Sprintf(", key = %q", subject(sink(i)))
	}
	text := fmt.Sprintf("[routes.r%d]\nfrom = { %s }\nto.normal = { %s }\n", i, from, to)
	if t.guest {
		text += fmt.Sprintf("to.review = { %s }\nclassify = \"triage\"\n", to)
	}
	return text
}

func (b *trialEnv) startBento() error {
	port, err := brokers.FreePort()
	if err != nil {
		return err
	}
	input := fmt.Sprintf("amqp_0_9: { urls: [%q], queue: %s, prefetch_count: 2000 }", b.vhost.URL(), source(0))
	if b.trial.way.from == natsBroker {
		// Without bind, Bento makes a push consumer.
		input = fmt.Sprintf("nats_jetstream: { urls: [%q], subject: %s, durable: bench, deliver: all, max_ack_pending: 4096 }", b.nats.URL(), subject(source(0)))
	}
	output := fmt.Sprintf("amqp_0_9: { urls: [%q], exchange: %s, key: %s, max_in_flight: 1024, mandatory: true, persistent: true }", b.vhost.URL(), exchange, subject(sink(0)))
	if b.trial.way.to == natsBroker {
		output = fmt.Sprintf("nats_jetstream: { urls: [%q], subject: %s, max_in_flight: 1024 }", b.nats.URL(), subject(sink(0)))
	}
	path := b.file("yaml")
	text := fmt.Sprintf("http: { address: %q }\ninput:\n  %s\noutput:\n  %s\n", brokers.Addr(port), input, output)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	return b.spawn(exec.Command(b.bento, "-c", path), "GOGC=400")
}

// startShovel uses a URI with no host, so the shovel works inside the node. It ends with its vhost.
func (b *trialEnv) startShovel() error {
	_, err := b.rabbit.API(http.MethodPut, "parameters/shovel/"+b.vhost.Name+"/bench", fmt.Sprintf(
		`{"value": {"src-uri": %[1]q, "src-queue": %[2]q, "src-prefetch-count": %[3]d, "ack-mode": "on-confirm",
		"dest-uri": %[1]q, "dest-exchange": %[4]q, "dest-exchange-key": %[5]q}}`,
		"amqp:///"+b.vhost.Name, source(0), window, exchange, subject(sink(0))))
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
