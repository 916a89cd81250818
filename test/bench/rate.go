package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// sharedRate is what the replicas of the scenario "rate" may send together in a second.
const sharedRate = 100

// rates has two replicas share a rate, from each kind of source. They write to a stream, for its timestamps.
func rates(o options) (groups [][]trial) {
	for _, w := range []way{n2n, r2n} {
		t := plain(router, w, kib, o.n/20)
		t.replicas, t.limited = 2, true
		groups = append(groups, []trial{t})
	}
	return groups
}

func (t trial) limitedRoute() string {
	return fmt.Sprintf("[routes.r0]\nfrom = { %s }\nto.normal = { broker = \"nats\", stream = %q, subject = %q }\nrate = \"%d/s\"\n",
		t.from(0), sink(0), subject(sink(0)), sharedRate)
}

// busiestSecond returns the most messages that the destination stored within one second.
func (env *trialEnv) busiestSecond(ctx context.Context) (most int, _ error) {
	for _, child := range env.children {
		if !strings.Contains(child.Log(), "route limited") {
			return 0, errors.New("a replica never waited for the rate: raise -n")
		}
	}
	stream, err := env.js.Stream(ctx, sink(0))
	if err != nil {
		return 0, err
	}
	var lastSecond []time.Time
	for sequence := range stream.CachedInfo().State.LastSeq {
		m, err := stream.GetMsg(ctx, sequence+1)
		if err != nil {
			return 0, err
		}
		lastSecond = append(lastSecond, m.Time)
		for m.Time.Sub(lastSecond[0]) >= time.Second {
			lastSecond = lastSecond[1:]
		}
		most = max(most, len(lastSecond))
	}
	return most, nil
}
