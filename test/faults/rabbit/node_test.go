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
	s := newStage(t, setup{from: fromStream, to: toQueue, node: node})
	messages := s.batch(300, 256)
	messages[150] = s.batch(1, 2*maxMessage)[0]
	s.doomed[messages[150].ID] = "too_large"
	s.publish(messages)
	s.start()
	s.finish(inFlight)
}

func watermark(t *testing.T, node *brokers.Rabbit, fraction string) {
	t.Helper()
	_, err := node.Ctl("set_vm_memory_high_watermark", fraction)
	rig.Must(t, err)
}

// One router sits the alarm out, and another is stopped with its socket full.
func memoryAlarm(t *testing.T, node *brokers.Rabbit) {
	patient := newStage(t, setup{from: fromStream, to: toQueue.with(`timeout = "3s"`), node: node})
	stopped := newStage(t, setup{from: fromStream, to: toQueue, route: `drain_timeout = "1s"`, node: node})
	patient.warm()
	stopped.warm()
	watermark(t, node, "0")
	t.Cleanup(func() {
		if t.Failed() {
			watermark(t, node, "0.6")
		}
	})

	patient.send(backlog)
	stopped.publish(stopped.batch(inFlight, maxMessage/2))
	patient.holding("on=out", "cause=blocked")
	stopped.holding("on=out", "cause=blocked")
	stopped.router.Stop()
	if n := stopped.unsettled(); n < inFlight-1 { // the publish that gets a connection blocked may pass
		t.Errorf("the source has %d of %d messages left", n, inFlight)
	}
	before := patient.endure()

	watermark(t, node, "0.6")
	patient.resumes(before)
	stopped.start()
	patient.finish(0)
	patient.quiet()
	stopped.finish(inFlight)
}

// The route from a queue also loses its source, whose delivery tags must settle nothing afterwards.
func killedNode(t *testing.T, node *brokers.Rabbit) {
	const outstanding = 100
	var stages []*stage
	for _, from := range []end{fromStream, fromQueue} {
		s := newStage(t, setup{from: from, to: toQueue.linked(), node: node})
		s.warm()
		stages = append(stages, s)
	}
	for _, s := range stages {
		// The publishes die with the node, so only a resend can bring them.
		s.link.BlackHole(links.ToBroker)
		s.send(outstanding)
	}
	for _, s := range stages {
		s.awaitTaken()
		s.awaitRegistered()
	}
	rig.Must(t, node.Kill())
	for _, s := range stages {
		s.link.Restore()
		s.holding()
	}
	rig.Must(t, node.Start())
	for _, s := range stages {
		s.resumes(len(s.taken))
	}
	for _, s := range stages {
		s.finish(inFlight)
		s.quiet()
	}
}

// awaitRegistered waits until the node has the names of the stage's queues on disk.
// RabbitMQ writes them late, and a quorum queue that is killed before then never works again.
func (s *stage) awaitRegistered() {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		names, err := os.ReadFile(filepath.Join(s.node.Dir, "data", s.node.Node, "quorum", s.node.Node, "names.dets"))
		if last := s.Vhost.Name + "_out"; err == nil && !bytes.Contains(names, []byte(last)) {
			return fmt.Errorf("%s is not registered", last)
		}
		return err
	})
}

// awaitTaken waits until the router has been handed all that the source has.
func (s *stage) awaitTaken() {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		var waiting int
		if s.from.name == fromStream.name {
			consumer, err := s.JetStream().Consumer(s.t.Context(), "IN", "router-main")
			rig.Must(s.t, err)
			waiting = int(consumer.CachedInfo().NumPending)
		} else {
			waiting = s.peek("in").Messages
		}
		if waiting > 0 {
			return fmt.Errorf("%d messages have not been handed over", waiting)
		}
		return nil
	})
}
