//go:build chaos

package order

import (
	"syscall"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

const rabbitRounds = 6

var rabbitSetups = []rabbitSetup{rabbitQuorumToQueue, rabbitClassicToStream, rabbitQuorumToStream, rabbitClassicToQueue}

// The broker takes the lock and the deliveries from a frozen owner when its heartbeats stay out.
func TestRabbitFrozenOwnerWakesWithoutReordering(t *testing.T) {
	rabbitEachSetup(t, func(_ *testing.T, r *rabbitRig) {
		r.route()
		r.watch()
		frozen := r.Start("main")
		next := r.Start()
		next.WaitForLog("route holding", "cause=standby")
		r.sendMidway(func() {})
		frozen.Signal(syscall.SIGSTOP)
		r.send(3000, 40)
		next.WaitForLog("route flowing")
		frozen.Signal(syscall.SIGCONT)
		frozen.WaitForLog("route holding", "cause=standby")
		r.requireOrder()
	})
}

func TestRabbitOrderOutlastsTheBroker(t *testing.T) {
	t.Parallel()
	node := brokers.PrivateRabbit(t, "")
	var rigs []*rabbitRig
	for _, setup := range []rabbitSetup{rabbitQuorumToStream, rabbitClassicToStream} {
		r := rabbitNewRig(t, rig.On(t, brokers.PrivateNATS(t, ""), node.NewVhost(t)), setup)
		r.route(`rate = "200/s"`) // so that a window of messages is waiting when the broker ends
		r.watch()
		r.send(3000, 10)
		r.Start("main")
		rigs = append(rigs, r)
	}
	for _, end := range []func() error{node.Stop, node.Kill} {
		for _, r := range rigs {
			r.await(r.count() + 50)
		}
		rig.Must(t, end())
		rig.Must(t, node.Start())
	}
	for _, r := range rigs {
		r.requireOrder()
	}
}
