//go:build chaos

package rabbit

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func (f *fixture) leader(queue string) string {
	f.T.Helper()
	answer, err := f.node.API(http.MethodGet, fmt.Sprintf("queues/%s/%s?disable_stats=true", f.Vhost.Name, queue), "")
	rig.Must(f.T, err)
	var q struct {
		Node string `json:"node"`
	}
	rig.Must(f.T, json.Unmarshal(answer, &q))
	return q.Node
}

// The node that is lost leads the queues, and is the first of urls and the one behind management_url.
func TestClusterOutlastsItsLeader(t *testing.T) {
	nodes := brokers.PrivateCluster(t, 3, "")
	failing, survivor := nodes[0], nodes[1]
	var fixtures []*fixture
	for _, from := range []end{fromStream, fromQueue} {
		f := newFixture(t, setup{from: from, to: toQueue.with(`require = "replicated"`), node: failing})
		var urls []string
		for _, node := range nodes {
			urls = append(urls, fmt.Sprintf("%q", f.Vhost.URLFor(brokers.Admin, node.Addr())))
		}
		f.Routes(fmt.Sprintf("[brokers.nats]\nurl = %q\n[brokers.rabbit]\nurls = [%s]\nmanagement_url = %q\n%s",
			f.NATS.URL(), strings.Join(urls, ", "), failing.ManagementURL(), f.routeText()))
		if report := f.Output("check", "--live"); !strings.Contains(report, "replicated") {
			t.Errorf("the output is not rated as replicated:\n%s", report)
		}
		if leader := f.leader("out"); leader != failing.Node {
			t.Fatalf("the leader is %s, want %s", leader, failing.Node)
		}
		f.send(backlog)
		fixtures = append(fixtures, f)
	}
	for _, f := range fixtures {
		f.start()
	}
	for _, f := range fixtures {
		f.awaitCount(inFlight)
	}
	// A queue with no leader reports no messages, so the count is taken first.
	before := map[*fixture]int{}
	for _, f := range fixtures {
		before[f] = f.count()
	}
	rig.Must(t, failing.Kill())
	lost := time.Now()
	for _, f := range fixtures {
		f.Vhost.Rabbit, f.node = survivor, survivor
		f.send(2 * inFlight)
	}
	for _, f := range fixtures {
		f.awaitCount(min(max(before[f], f.count())+4*inFlight, len(f.Sent)))
		t.Logf("flow resumed %s after the leader was lost", time.Since(lost).Round(time.Millisecond))
	}
	for _, f := range fixtures {
		// One window was unconfirmed, and the acks of another may have died with the source's leader.
		f.finish(2 * inFlight)
	}
}
