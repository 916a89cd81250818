package brokers

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

// NATS is a nats-server with JetStream, run as a child process so that it can
// be killed. Its lifecycle methods are for one goroutine at a time.
type NATS struct {
	Port        int
	MonitorPort int
	Dir         string
	process     *Process
}

// natsServer builds the server at the version in go.mod. Go's cache keeps it.
// NATS_SERVER names another binary, such as an older release.
var natsServer = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("NATS_SERVER"); path != "" {
		return path, nil
	}
	return output(exec.Command("go", "tool", "-n", "nats-server"))
})

// StartNATS starts an empty server. config is added to its configuration file.
func StartNATS(config string) (*NATS, error) {
	dir, err := os.MkdirTemp("", "router-nats-")
	if err != nil {
		return nil, err
	}
	n := &NATS{Dir: dir}
	err = assignPorts(&n.Port, &n.MonitorPort)
	if err == nil {
		err = n.Configure(config)
	}
	if err == nil {
		err = n.Start()
	}
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Addr returns the host:port for clients.
func (n *NATS) Addr() string { return Addr(n.Port) }

// URL returns the address for clients.
func (n *NATS) URL() string { return "nats://" + n.Addr() }

// Configure replaces the added configuration, from the next start on.
func (n *NATS) Configure(config string) error {
	base := fmt.Sprintf("server_name: %s\nlisten: %q\nhttp: %q\njetstream { store_dir: %q }\n",
		n.Name(), n.Addr(), Addr(n.MonitorPort), n.Dir)
	return os.WriteFile(filepath.Join(n.Dir, "nats.conf"), []byte(base+config+"\n"), 0o600)
}

// Start starts a stopped server on the same ports and data, and waits until it
// takes clients. It does not wait for a cluster to elect a leader.
func (n *NATS) Start() error {
	if n.process != nil && n.process.State() == nil {
		return errors.New("nats-server is already running")
	}
	server, err := natsServer()
	if err != nil {
		return err
	}
	n.process, err = Spawn(exec.Command(server, "-c", filepath.Join(n.Dir, "nats.conf")), filepath.Join(n.Dir, "log"))
	if err != nil {
		return err
	}
	return n.process.Await(bootTimeout, func() error {
		_, err := request(http.MethodGet, "http://"+Addr(n.MonitorPort)+"/healthz?js-server-only=true", nil)
		return err
	})
}

// Stop shuts the server down in good order and keeps its data.
func (n *NATS) Stop() error { return n.process.Stop() }

// Kill ends the server with SIGKILL and keeps its data.
func (n *NATS) Kill() error { return n.process.Kill() }

// Restart is Stop, then Start.
func (n *NATS) Restart() error {
	if err := n.Stop(); err != nil {
		return err
	}
	return n.Start()
}

// Process returns the current run of the server, for signals and its log.
func (n *NATS) Process() *Process { return n.process }

// Close kills the server and removes its data.
func (n *NATS) Close() error { return errors.Join(n.Kill(), os.RemoveAll(n.Dir)) }
