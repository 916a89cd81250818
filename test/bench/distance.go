package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

const farRoundTrip = 40 * time.Millisecond

// distances has both brokers a round trip away from the contender.
func distances(o options) (groups [][]trial) {
	for _, load := range []trial{plain(router, n2r, kib, 4*o.n), plain(router, r2n, kib, 4*o.n), plain(router, n2n, 17*kib, o.n/2)} {
		load.far = true
		contenders := []contender{router}
		if o.bento != "" {
			contenders = []contender{bento, router}
		}
		for _, path := range o.baselines {
			contenders = append(contenders, contender(path))
		}
		var group []trial
		for _, load.who = range contenders {
			group = append(group, load)
		}
		groups = append(groups, group)
	}
	return groups
}

// urls are those by which the contender reaches the brokers.
func (env *trialEnv) urls() (nats, rabbit string, err error) {
	if !env.trial.far {
		return env.nats.URL(), env.vhost.URL(), nil
	}
	natsAddr, natsErr := env.slowLink(env.nats.Addr())
	rabbitAddr, rabbitErr := env.slowLink(env.rabbit.Addr())
	return "nats://" + natsAddr, strings.Replace(env.vhost.URL(), env.rabbit.Addr(), rabbitAddr, 1), errors.Join(natsErr, rabbitErr)
}

// slowLink returns an address that leads to a broker, with half of farRoundTrip added in each direction.
func (env *trialEnv) slowLink(broker string) (string, error) {
	proxy := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "far", "127.0.0.1:0", broker)
	for _, direction := range []string{"upstream", "downstream"} {
		toxic := fmt.Sprintf(`{"type": "latency", "stream": %q, "attributes": {"latency": %d}}`, direction, farRoundTrip.Milliseconds()/2)
		if _, err := proxy.Toxics.AddToxicJson(strings.NewReader(toxic)); err != nil {
			return "", err
		}
	}
	if err := proxy.Start(); err != nil {
		return "", err
	}
	env.links = append(env.links, proxy)
	return proxy.Listen, nil
}
