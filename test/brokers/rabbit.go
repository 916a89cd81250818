package brokers

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// ShareVariable names the environment variable that holds the directory of a
// running node, for other processes to use.
const ShareVariable = "ROUTER_TEST_RABBITMQ"

// Rabbit is one RabbitMQ node with the management plugin. Its lifecycle methods
// are for one goroutine at a time.
type Rabbit struct {
	Node           string
	Port           int
	ManagementPort int
	DistPort       int
	EpmdPort       int
	Dir            string
	Install        Install

	borrowed     bool
	cookie       string
	epmd, server *Process
}

// Install says where a RabbitMQ installation keeps its programs.
type Install struct {
	Bin     string // where rabbitmq-server was found; Erlang may be there too
	Scripts string // RabbitMQ's own start scripts
}

var errBorrowed = errors.New("other tests share this RabbitMQ node: use PrivateRabbit for one that you can stop")

var findRabbit = sync.OnceValues(func() (Install, error) {
	dir, err := Root()
	if err != nil {
		return Install{}, err
	}
	server, err := output(exec.Command(filepath.Join(dir, "test", "rabbitmq.sh")))
	if err != nil {
		return Install{}, err
	}
	bin := filepath.Dir(server)
	// Debian and conda-forge put wrappers on PATH, which switch to the system's
	// account or directory. The scripts behind them do neither.
	for _, name := range []string{"sbin", "bin"} {
		scripts := filepath.Join(bin, "..", "lib", "rabbitmq", name)
		if _, err := os.Stat(filepath.Join(scripts, "rabbitmq-server")); err == nil {
			return Install{Bin: bin, Scripts: scripts}, nil
		}
	}
	return Install{Bin: bin, Scripts: bin}, nil
})

// StartRabbit starts an empty node. config is added to its rabbitmq.conf, and plugins to those enabled.
func StartRabbit(config string, plugins ...string) (*Rabbit, error) {
	return startRabbit(config, nil, plugins...)
}

// startRabbit starts a node that joins the cluster of seed, if there is one.
func startRabbit(config string, seed *Rabbit, plugins ...string) (*Rabbit, error) {
	install, err := findRabbit()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "router-rabbit-")
	if err != nil {
		return nil, err
	}
	r := &Rabbit{Dir: dir, Install: install}
	if err := r.create(config, seed, plugins); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// borrowRabbit uses a node that another process started in dir.
func borrowRabbit(dir string) (*Rabbit, error) {
	r := &Rabbit{borrowed: true}
	text, err := os.ReadFile(filepath.Join(dir, "node.json"))
	if err == nil {
		err = json.Unmarshal(text, r)
	}
	if err == nil {
		err = r.ready()
	}
	if err != nil {
		return nil, fmt.Errorf("%s names no running node; unset it to start one: %w", ShareVariable, err)
	}
	return r, nil
}

func (r *Rabbit) create(config string, seed *Rabbit, plugins []string) error {
	if err := assignPorts(&r.Port, &r.ManagementPort, &r.DistPort, &r.EpmdPort); err != nil {
		return err
	}
	r.Node = fmt.Sprintf("router%d@localhost", r.Port)
	r.cookie = rand.Text()
	base := r.baseConfig()
	if seed != nil {
		// Members find each other through one name server, which outlives its node.
		r.cookie, r.EpmdPort = seed.cookie, seed.EpmdPort
		base += r.joining(seed)
	}
	description, err := json.Marshal(r)
	if err != nil {
		return err
	}
	err = errors.Join(
		os.Mkdir(r.path("conf.d"), 0o700),
		r.write("node.json", string(description)),
		r.write(".erlang.cookie", r.cookie),
		r.write("enabled_plugins", "["+strings.Join(append([]string{"rabbitmq_management"}, plugins...), ",")+"].\n"),
		r.write("rabbitmq-env.conf", ""),
		r.write("conf.d/10-base.conf", base),
		r.Configure(config),
	)
	if err != nil {
		return err
	}
	if seed == nil {
		if err := r.startEpmd(); err != nil {
			return err
		}
	}
	return r.Start()
}

func (r *Rabbit) baseConfig() string {
	return fmt.Sprintf(`listeners.tcp.default = %s
management.tcp.ip = %s
management.tcp.port = %d
management.rates_mode = none
collect_statistics_interval = 1000
log.console = true
log.console.level = warning
log.file = false
`, r.Addr(), loopback, r.ManagementPort)
}

// Configure replaces the added configuration, from the next start on.
func (r *Rabbit) Configure(config string) error {
	if r.borrowed {
		return errBorrowed
	}
	return r.write("conf.d/20-added.conf", config+"\n")
}

func (r *Rabbit) path(name string) string { return filepath.Join(r.Dir, name) }

func (r *Rabbit) write(name, text string) error {
	return os.WriteFile(r.path(name), []byte(text), 0o600)
}

// environment is built from nothing, so that no setting meant for another
// broker on this machine reaches the node or its tools.
func (r *Rabbit) environment() []string {
	return []string{
		"PATH=" + r.Install.Bin + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + r.Dir, // Erlang reads the cookie from here.
		"LANG=" + cmp.Or(os.Getenv("LANG"), "C.UTF-8"),
		"ERL_EPMD_ADDRESS=" + loopback,
		"ERL_EPMD_PORT=" + strconv.Itoa(r.EpmdPort),
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +fnu +sbwt none +sbwtdcpu none +sbwtdio none",
		"ERL_CRASH_DUMP_SECONDS=0",
		"RABBITMQ_NODENAME=" + r.Node,
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(r.DistPort),
		"RABBITMQ_CTL_DIST_PORT_MIN=0",
		"RABBITMQ_CTL_DIST_PORT_MAX=0",
		"RABBITMQ_CONF_ENV_FILE=" + r.path("rabbitmq-env.conf"),
		"RABBITMQ_CONFIG_FILE=" + r.path("rabbitmq.conf"),
		"RABBITMQ_CONFIG_FILES=" + r.path("conf.d"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + r.path("advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + r.path("enabled_plugins"),
		"RABBITMQ_MNESIA_BASE=" + r.path("data"),
		"RABBITMQ_LOG_BASE=" + r.path("logs"),
		"RABBITMQ_SCHEDULER_BIND_TYPE=u", // Several nodes share the cores.
		// The start script then execs Erlang, so the child's id is the broker's.
		"RABBITMQ_ALLOW_INPUT=true",
	}
}

func (r *Rabbit) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = r.Dir, r.environment()
	return cmd
}

// startEpmd runs the node's own name server. Left to itself, Erlang would start
// a daemon on a fixed port and leave it behind.
func (r *Rabbit) startEpmd() (err error) {
	// env finds it on the node's PATH.
	r.epmd, err = Spawn(r.command(context.Background(), "env", "epmd"), r.path("epmd.log"))
	if err != nil {
		return err
	}
	return r.epmd.Await(bootTimeout, func() error { return listening(Addr(r.EpmdPort)) })
}

// Start starts a stopped node on the same ports and data, and waits until it serves.
func (r *Rabbit) Start() (err error) {
	if r.borrowed {
		return errBorrowed
	}
	if r.server != nil && r.server.State() == nil {
		return errors.New("RabbitMQ is already running")
	}
	cmd := r.command(context.Background(), filepath.Join(r.Install.Scripts, "rabbitmq-server"), "-noinput")
	r.server, err = Spawn(cmd, r.path("log"))
	if err != nil {
		return err
	}
	return r.server.Await(bootTimeout, r.ready)
}

func (r *Rabbit) ready() error {
	if err := listening(r.Addr()); err != nil {
		return err
	}
	_, err := r.API(http.MethodGet, "whoami", "")
	return err
}

func listening(addr string) error {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Stop shuts the node down in good order and keeps its data.
func (r *Rabbit) Stop() error {
	if r.borrowed {
		return errBorrowed
	}
	return r.server.Stop()
}

// Kill ends the node with SIGKILL and keeps its data.
func (r *Rabbit) Kill() error {
	if r.borrowed {
		return errBorrowed
	}
	return r.server.Kill()
}

// Restart is Stop, then Start.
func (r *Rabbit) Restart() error {
	if err := r.Stop(); err != nil {
		return err
	}
	return r.Start()
}

// Process returns the current run of the node, for signals and its log. It is
// nil for a shared node.
func (r *Rabbit) Process() *Process { return r.server }

// Close kills the node and removes its data. A shared node is left alone.
func (r *Rabbit) Close() error {
	if r.borrowed {
		return nil
	}
	return errors.Join(r.server.Kill(), r.epmd.Kill(), os.RemoveAll(r.Dir))
}

// Addr returns the host:port for AMQP clients.
func (r *Rabbit) Addr() string { return Addr(r.Port) }

// Ctl runs rabbitmqctl against the node and returns what it printed.
func (r *Rabbit) Ctl(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), bootTimeout)
	defer cancel()
	return output(r.command(ctx, filepath.Join(r.Install.Scripts, "rabbitmqctl"), append([]string{"--quiet"}, args...)...))
}
