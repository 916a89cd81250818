package rabbit

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

const maxMessage = 256 << 10

// TestNode has the faults that take a whole node. They share one, in turn.
func TestNode(t *testing.T) {
	t.Parallel()
	node := brokers.PrivateRabbit(t, fmt.Sprint("max_message_size = ", maxMessage))
	t.Run("oversized publish", func(t *testing.T) { oversizedPublish(t, node) })
	t.Run("memory alarm", func(t *testing.T) { memoryAlarm(t, node) })
	t.Run("kill", func(t *testing.T) { killedNode(t, node) })
}

func oversizedPublish(t *testing.T, node *brokers.Rabbit) {
	f := newFixture(t, setup{from: fromStream, to: toQueue, node: node})
	messages := f.Batch(300, 256)
	messages[150] = f.Batch(1, 2*maxMessage)[0]
	f.MustPark[messages[150].ID] = "too_large"
	f.publish(messages)
	f.start()
	f.finish(inFlight)
}

func watermark(t *testing.T, node *brokers.Rabbit, fraction string) {
	t.Helper()
	_, err := node.Ctl("set_vm_memory_high_watermark", fraction)
	rig.Must(t, err)
}

// One router waits for the alarm to end, and another is stopped with its socket full.
func memoryAlarm(t *testing.T, node *brokers.Rabbit) {
	waiting := newFixture(t, setup{from: fromStream, to: toQueue.with(`timeout = "3s"`), node: node})
	stopped := newFixture(t, setup{from: fromStream, to: toQueue, route: `drain_timeout = "1s"`, node: node})
	waiting.warmUp()
	stopped.warmUp()
	watermark(t, node, "0")
	t.Cleanup(func() {
		if t.Failed() {
			watermark(t, node, "0.6")
		}
	})

	waiting.send(backlog)
	stopped.publish(stopped.Batch(inFlight, maxMessage/2))
	waiting.waitForHold("on=out", "cause=blocked")
	stopped.waitForHold("on=out", "cause=blocked")
	stopped.Router.Stop()
	if n := stopped.unsettled(); n < inFlight-1 { // the publish that gets a connection blocked may pass
		t.Errorf("the source has %d of %d messages left", n, inFlight)
	}
	before := waiting.letFaultLast()

	watermark(t, node, "0.6")
	waiting.waitForFlow(before)
	stopped.start()
	waiting.finish(0)
	waiting.Router.CheckLogLength(maxLogLines)
	stopped.finish(inFlight)
}

// The route from a queue also loses its source, whose delivery tags must settle nothing afterwards.
func killedNode(t *testing.T, node *brokers.Rabbit) {
	const outstanding = 100
	var fixtures []*fixture
	for _, from := range []end{fromStream, fromQueue} {
		f := newFixture(t, setup{from: from, to: toQueue.linked(), node: node})
		f.warmUp()
		fixtures = append(fixtures, f)
	}
	for _, f := range fixtures {
		// The publishes die with the node, so only a resend can bring them.
		f.link.BlackHole(links.ToBroker)
		f.send(outstanding)
	}
	for _, f := range fixtures {
		f.awaitTaken()
		f.awaitRegistered()
	}
	rig.Must(t, node.Kill())
	for _, f := range fixtures {
		f.link.Restore()
		f.waitForHold()
	}
	rig.Must(t, node.Start())
	for _, f := range fixtures {
		f.waitForFlow(len(f.taken))
	}
	for _, f := range fixtures {
		f.finish(inFlight)
		f.Router.CheckLogLength(maxLogLines)
	}
}

// awaitRegistered waits until the node has the names of the fixture's queues on disk.
// RabbitMQ writes them late, and a quorum queue that is killed before then never works again.
func (f *fixture) awaitRegistered() {
	f.T.Helper()
	rig.Eventually(f.T, func() error {
		names, err := os.ReadFile(filepath.Join(f.node.Dir, "data", f.node.Node, "quorum", f.node.Node, "names.dets"))
		if last := f.Vhost.Name + "_out"; err == nil && !bytes.Contains(names, []byte(last)) {
			return fmt.Errorf("%s is not registered", last)
		}
		return err
	})
}

// awaitTaken waits until the router has been handed all that the source has.
func (f *fixture) awaitTaken() {
	f.T.Helper()
	rig.Eventually(f.T, func() error {
		var waiting int
		if f.from.name == fromStream.name {
			waiting = int(f.Consumer("IN", "router-main").NumPending)
		} else {
			waiting = f.Queue("in").Messages
		}
		if waiting > 0 {
			return fmt.Errorf("%d messages have not been handed over", waiting)
		}
		return nil
	})
}
