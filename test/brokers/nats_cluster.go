package brokers

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// PrivateNATSCluster starts a cluster for this test alone, and waits until
// every member has caught up with its leader.
func PrivateNATSCluster(tb testing.TB, size int) []*NATS {
	tb.Helper()
	ports, routes := make([]int, size), make([]string, size)
	for i := range ports {
		if err := assignPorts(&ports[i]); err != nil {
			tb.Fatal(err)
		}
		routes[i] = fmt.Sprintf("%q", "nats://"+Addr(ports[i]))
	}
	members := make([]*NATS, size)
	for i, port := range ports {
		members[i] = PrivateNATS(tb, fmt.Sprintf("cluster { name: test, listen: %q, routes: [%s] }", Addr(port), strings.Join(routes, ", ")))
	}
	for _, n := range members {
		if err := n.AwaitCurrent(); err != nil {
			tb.Fatal(err)
		}
	}
	return members
}

// Name returns the name by which a cluster knows the server.
func (n *NATS) Name() string { return fmt.Sprintf("nats-%d", n.Port) }

// AwaitCurrent waits until a member has caught up with its cluster.
func (n *NATS) AwaitCurrent() error {
	return n.process.Await(bootTimeout, func() error {
		_, err := request(http.MethodGet, "http://"+Addr(n.MonitorPort)+"/healthz", nil)
		return err
	})
}
