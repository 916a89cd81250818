// Package brokers runs private RabbitMQ and NATS servers for the tests and the
// demo. Each listens on loopback, on ports of its own, keeps its data in a
// temporary directory, and ends with the process that started it.
//
// A package that tests against RabbitMQ needs one line:
//
//	func TestMain(m *testing.M) { os.Exit(brokers.Run(m)) }
//
// Its tests then call [NewVhost] for an empty broker of their own, or
// [PrivateRabbit] for a node that they may stop. [PrivateNATS] needs no set-up.
package brokers

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

const loopback = "127.0.0.1"

// Ports come from below the range that the kernel gives to outgoing
// connections, so that none is taken while its server restarts.
const firstPort, lastPort = 26000, 32000

var reservations struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreePort returns a loopback TCP port that nothing listens on. No other call,
// in any process, returns it while this process lives: the UDP port of the same
// number stays bound as a reservation.
func FreePort() (int, error) {
	for range 1000 {
		port := firstPort + rand.IntN(lastPort-firstPort)
		reservation, err := net.ListenPacket("udp", Addr(port))
		if err != nil {
			continue
		}
		listener, err := net.Listen("tcp", Addr(port))
		if err != nil {
			_ = reservation.Close()
			continue
		}
		reservations.Lock()
		reservations.sockets = append(reservations.sockets, reservation)
		reservations.Unlock()
		return port, listener.Close()
	}
	return 0, fmt.Errorf("no free port between %d and %d", firstPort, lastPort)
}

// Addr returns host:port for a loopback port.
func Addr(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

func assignPorts(ports ...*int) (err error) {
	for _, port := range ports {
		*port, err = FreePort()
		if err != nil {
			return err
		}
	}
	return nil
}

// Root returns the directory of the module that holds the working directory.
func Root() (string, error) { return root() }

var root = sync.OnceValues(func() (string, error) {
	mod, err := output(exec.Command("go", "env", "GOMOD"))
	if err != nil {
		return "", err
	}
	if filepath.Base(mod) != "go.mod" {
		return "", errors.New("run this from inside the router's source tree")
	}
	return filepath.Dir(mod), nil
})

// output returns what cmd prints. An error carries all that it said.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
