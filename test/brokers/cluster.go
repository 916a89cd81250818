package brokers

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"golang.org/x/sync/errgroup"
)

// PrivateCluster starts a RabbitMQ cluster for this test alone. config is added
// to each node's rabbitmq.conf. Any node may be killed and started again.
func PrivateCluster(tb testing.TB, size int, config string) []*Rabbit {
	tb.Helper()
	nodes := make([]*Rabbit, size)
	seed := PrivateRabbit(tb, config)
	nodes[0] = seed
	var group errgroup.Group
	for i := 1; i < size; i++ {
		group.Go(func() (err error) {
			nodes[i], err = startRabbit(config, seed)
			return err
		})
	}
	err := group.Wait()
	for _, node := range nodes[1:] {
		if node != nil {
			closeAfter(tb, node.Node, node)
		}
	}
	if err == nil {
		err = seed.server.Await(bootTimeout, func() error { return seed.hasMembers(size) })
	}
	if err != nil {
		tb.Fatal(err)
	}
	return nodes
}

// joining is the configuration by which a node joins seed at its first start.
func (r *Rabbit) joining(seed *Rabbit) string {
	return fmt.Sprintf(`cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = %s
cluster_formation.classic_config.nodes.2 = %s
`, seed.Node, r.Node)
}

func (r *Rabbit) hasMembers(want int) error {
	answer, err := r.API(http.MethodGet, "nodes", "")
	if err != nil {
		return err
	}
	var members []struct{}
	if err := json.Unmarshal(answer, &members); err != nil {
		return err
	}
	if len(members) != want {
		return fmt.Errorf("the cluster has %d members, want %d", len(members), want)
	}
	return nil
}
