package main

import (
	"errors"
	"os/exec"
	"time"

	"wasmrouter/test/brokers"
)

func moves(o options) (groups [][]trial) {
	for _, w := range []way{n2r, r2n, r2r} {
		groups = append(groups, []trial{plain(router, w, kib, o.n), plain(mover, w, kib, o.n)})
	}
	return groups
}

// startMove has the source and the destination of the trial's route.
func (env *trialEnv) startMove() error {
	from := []string{"--from", env.vhost.URL(), "--from-queue", source(0)}
	to := []string{"--to", env.vhost.URL(), "--to-exchange", exchange, "--to-key", subject(sink(0))}
	switch env.trial.way {
	case n2r:
		from, to = []string{"--from", env.nats.URL(), "--from-stream", source(0)}, to[:4]
	case r2n:
		to = []string{"--to", env.nats.URL(), "--to-stream", sink(0), "--to-subject", subject(sink(0))}
	}
	return env.spawn(exec.Command(env.router, append(append([]string{"move"}, from...), to...)...))
}

// finalUsage is usageOf for a move, which ends by itself. It has no peak, since the one that wait(2) gives includes the parent's memory.
func finalUsage(p *brokers.Process) (usage, error) {
	for range 100 {
		if state := p.State(); state != nil {
			return usage{cpu: (state.UserTime() + state.SystemTime()).Seconds()}, nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	return usage{}, errors.New("the move can be neither measured nor waited for")
}
