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

func (s *stage) leader(queue string) string {
	s.t.Helper()
	answer, err := s.node.API(http.MethodGet, fmt.Sprintf("queues/%s/%s?disable_stats=true", s.Vhost.Name, queue), "")
	rig.Must(s.t, err)
	var q struct {
		Node string `json:"node"`
	}
	rig.Must(s.t, json.Unmarshal(answer, &q))
	return q.Node
}

// The node that is lost leads the queues, and is the first of urls and the one behind management_url.
func TestClusterOutlastsItsLeader(t *testing.T) {
	nodes := brokers.PrivateCluster(t, 3, "")
	doomed, survivor := nodes[0], nodes[1]
	var stages []*stage
	for _, from := range []end{fromStream, fromQueue} {
		s := newStage(t, setup{from: from, to: toQueue.with(`require = "replicated"`), node: doomed})
		var urls []string
		for _, node := range nodes {
			urls = append(urls, fmt.Sprintf("%q", s.Vhost.URLFor(brokers.Admin, node.Addr())))
		}
		s.Routes(fmt.Sprintf("[brokers.nats]\nurl = %q\n[brokers.rabbit]\nurls = [%s]\nmanagement_url = %q\n%s",
			s.NATS.URL(), strings.Join(urls, ", "), doomed.ManagementURL(), s.routeText()))
		if report := s.Output("check", "--live"); !strings.Contains(report, "replicated") {
			t.Errorf("the output is not rated as replicated:\n%s", report)
		}
		if leader := s.leader("out"); leader != doomed.Node {
			t.Fatalf("the leader is %s, want %s", leader, doomed.Node)
		}
		s.send(backlog)
		stages = append(stages, s)
	}
	for _, s := range stages {
		s.start()
	}
	for _, s := range stages {
		s.awaitCount(inFlight)
	}
	// A queue with no leader reports no messages, so the count is taken first.
	before := map[*stage]int{}
	for _, s := range stages {
		before[s] = s.count()
	}
	rig.Must(t, doomed.Kill())
	lost := time.Now()
	for _, s := range stages {
		s.Vhost.Rabbit, s.node = survivor, survivor
		s.send(2 * inFlight)
	}
	for _, s := range stages {
		s.awaitCount(min(max(before[s], s.count())+4*inFlight, len(s.sent)))
		t.Logf("flow resumed %s after the leader was lost", time.Since(lost).Round(time.Millisecond))
	}
	for _, s := range stages {
		// One window was unconfirmed, and the acks of another may have died with the source's leader.
		s.finish(2 * inFlight)
	}
}
