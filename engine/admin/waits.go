package admin

import (
	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/delivery"
)

// HeldAddresses describes a route's addresses that are on hold, across replicas.
type HeldAddresses struct {
	// Its Addresses is the most that one replica holds, since the replicas mostly hold the same ones.
	delivery.AddressWait
	// Fix is for the oldest hold.
	Fix string `json:"fix,omitempty"`
}

// addWaits merges what waits on one replica.
func (r *RouteStatus) addWaits(report *cluster.RouteReport) {
	if wait := report.LongestWait; wait != nil && (r.LongestWait == nil || wait.Since.Before(r.LongestWait.Since)) {
		r.LongestWait = wait
	}
	wait := report.HeldAddresses
	if wait == nil {
		return
	}
	if r.HeldAddresses == nil {
		r.HeldAddresses = new(HeldAddresses)
	}
	all := r.HeldAddresses
	all.Messages += wait.Messages
	all.Addresses = max(all.Addresses, wait.Addresses)
	if wait.Oldest != nil && (all.Oldest == nil || wait.Oldest.Since.Before(all.Oldest.Since)) {
		all.Oldest, all.Address, all.Exchange, all.Fix = wait.Oldest, wait.Address, wait.Exchange, addressFix(wait.Oldest)
	}
}

func addressFix(hold *delivery.Hold) string {
	if hold.Cause == broker.Nacked {
		return "consume from the queue or stream at this address, or raise its limit"
	}
	return `create the queue, binding or stream for this address, or set hold = "output" in to.` + hold.On + " to have such messages parked"
}
