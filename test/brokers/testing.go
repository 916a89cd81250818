package brokers

import (
	"fmt"
	"io"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

var shared struct {
	open  func() (*Rabbit, error)
	owned *Rabbit
	// deletions are those of the vhosts of tests that have ended.
	deletions errgroup.Group
}

// deleteDelay lets RabbitMQ finish a declaration that a killed router had begun. If the vhost goes while an at-least-once
// quorum queue is starting, its dead-letter worker crashes until its supervisor gives up, and the node can declare no other.
const deleteDelay = 1500 * time.Millisecond

// Run runs a package's tests, then removes the RabbitMQ node if they started
// one. It returns the exit status for TestMain.
func Run(m *testing.M) int {
	shared.open = sync.OnceValues(func() (_ *Rabbit, err error) {
		dir := os.Getenv(ShareVariable)
		if dir == "" {
			shared.owned, err = StartRabbit("")
			if err != nil {
				return nil, err
			}
			dir = shared.owned.Dir
		}
		return borrowRabbit(dir)
	})
	status := m.Run()
	if err := shared.deletions.Wait(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	if shared.owned != nil {
		if err := shared.owned.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return status
}

// SharedRabbit returns the node that all tests use, starting it on first use
// unless ShareVariable names one. A test must change nothing that is node-wide.
func SharedRabbit(tb testing.TB) *Rabbit {
	tb.Helper()
	if shared.open == nil {
		tb.Fatal("this package needs: func TestMain(m *testing.M) { os.Exit(brokers.Run(m)) }")
	}
	r, err := shared.open()
	if err != nil {
		tb.Fatal(err)
	}
	return r
}

// NewVhost returns an empty vhost on the shared node, deleted after the test has ended.
func NewVhost(tb testing.TB) *Vhost {
	tb.Helper()
	return SharedRabbit(tb).NewVhost(tb)
}

// NewVhost returns an empty vhost on this node.
func (r *Rabbit) NewVhost(tb testing.TB) *Vhost {
	tb.Helper()
	v, err := r.AddVhost(uniqueName("test"))
	if err != nil {
		tb.Fatal(err)
	}
	// A private node may be down by then, and its data goes with it.
	if r.borrowed {
		tb.Cleanup(func() {
			shared.deletions.Go(func() error {
				time.Sleep(deleteDelay)
				return v.Delete()
			})
		})
	}
	return v
}

// PrivateRabbit starts a node for this test alone, to stop, kill or put under
// an alarm. That takes seconds: prefer NewVhost.
func PrivateRabbit(tb testing.TB, config string, plugins ...string) *Rabbit {
	tb.Helper()
	r, err := StartRabbit(config, plugins...)
	if err != nil {
		tb.Fatal(err)
	}
	closeAfter(tb, "RabbitMQ", r)
	return r
}

// PrivateNATS starts a server for this test alone.
func PrivateNATS(tb testing.TB, config string) *NATS {
	tb.Helper()
	n, err := StartNATS(config)
	if err != nil {
		tb.Fatal(err)
	}
	closeAfter(tb, "nats-server", n)
	return n
}

type server interface {
	io.Closer
	Process() *Process
}

func closeAfter(tb testing.TB, name string, s server) {
	tb.Cleanup(func() {
		if p := s.Process(); tb.Failed() && p != nil {
			tb.Logf("%s log:\n%s", name, p.Tail())
		}
		if err := s.Close(); err != nil {
			tb.Error(err)
		}
	})
}
