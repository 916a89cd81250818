package brokers

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"
)

// PrivateNATSLeaf starts a hub and a leaf node for this test alone, and waits until they are
// connected. Each has JetStream in the given domain. A leaf node with no domain has no JetStream.
// leafConfig is added to its configuration file.
func PrivateNATSLeaf(tb testing.TB, hubDomain, leafDomain, leafConfig string) (hub, leaf *NATS) {
	tb.Helper()
	port, err := FreePort()
	if err != nil {
		tb.Fatal(err)
	}
	// A second jetstream block replaces the first, so it names a directory again.
	jetStream := func(domain string) string {
		if domain == "" {
			return "jetstream: false\n"
		}
		return fmt.Sprintf("jetstream { store_dir: %q, domain: %q }\n", tb.TempDir(), domain)
	}
	hub = PrivateNATS(tb, jetStream(hubDomain)+fmt.Sprintf("leafnodes { listen: %q }", Addr(port)))
	leaf = PrivateNATS(tb, jetStream(leafDomain)+leafConfig+"\n"+fmt.Sprintf("leafnodes { remotes: [{ url: %q }] }", "nats://"+Addr(port)))
	if err := errors.Join(hub.awaitLeaf(), leaf.awaitLeaf()); err != nil {
		tb.Fatal(err)
	}
	return hub, leaf
}

// awaitLeaf waits until the server has a leaf connection, over which it has learnt of subscriptions.
func (n *NATS) awaitLeaf() error {
	return n.process.Await(bootTimeout, func() error {
		body, err := request(http.MethodGet, "http://"+Addr(n.MonitorPort)+"/leafz", nil)
		if err != nil {
			return err
		}
		var status struct{ Leafs []struct{ Subscriptions int } }
		if err := json.Unmarshal(body, &status); err != nil {
			return err
		}
		if len(status.Leafs) == 0 || status.Leafs[0].Subscriptions == 0 {
			return errors.New("no leaf node is connected")
		}
		return nil
	})
}
