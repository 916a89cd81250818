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
