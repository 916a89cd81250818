// Package links puts a network link that a test can break between a client and
// its broker. It is Toxiproxy, run inside the test's process.
package links

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
)

// Direction is one half of a link.
type Direction = contract.Direction

// The directions.
const (
	ToBroker   = contract.ToBroker
	FromBroker = contract.FromBroker
)

// Link forwards a loopback port to one broker. A fault applies to present and
// future connections until Restore. Call its methods from the test's goroutine.
type Link struct {
	tb    testing.TB
	addr  string
	proxy *toxiproxy.Proxy
}

// New returns a healthy link to the broker at host:port, removed when the test ends.
func New(tb testing.TB, broker string) *Link {
	tb.Helper()
	// A reserved port, so that nothing takes it while the link is cut.
	port, err := brokers.FreePort()
	if err != nil {
		tb.Fatal(err)
	}
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	l := &Link{tb: tb, addr: brokers.Addr(port)}
	l.proxy = toxiproxy.NewProxy(server, tb.Name(), l.addr, broker)
	l.Restore()
	tb.Cleanup(l.Cut)
	return l
}

// Addr returns the host:port to dial in place of the broker's.
func (l *Link) Addr() string { return l.addr }

// Cut closes every connection and refuses new ones.
func (l *Link) Cut() { l.proxy.Stop() }

// BlackHole discards what is sent in one direction, and leaves connections open.
func (l *Link) BlackHole(d Direction) {
	l.tb.Helper()
	l.add("timeout", d, `{"timeout": 0}`)
}

// Delay makes what is sent in one direction arrive late.
func (l *Link) Delay(d Direction, latency time.Duration) {
	l.tb.Helper()
	l.add("latency", d, fmt.Sprintf(`{"latency": %d}`, latency.Milliseconds()))
}

func (l *Link) add(kind string, d Direction, attributes string) {
	l.tb.Helper()
	toxic := fmt.Sprintf(`{"type": %q, "stream": %q, "attributes": %s}`, kind, d, attributes)
	if _, err := l.proxy.Toxics.AddToxicJson(strings.NewReader(toxic)); err != nil {
		l.tb.Fatalf("adding %s to the link: %v", toxic, err)
	}
}

// Restore ends every fault. It closes the connections that were in a black
// hole, since they have lost bytes.
func (l *Link) Restore() {
	l.tb.Helper()
	l.proxy.Toxics.ResetToxics(context.Background())
	if l.proxy.Enabled {
		return
	}
	if err := l.proxy.Start(); err != nil {
		l.tb.Fatalf("starting the link: %v", err)
	}
}
