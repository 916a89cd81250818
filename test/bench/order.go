package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/tidwall/gjson"
)

// keyMix is how a trial's messages get their keys. The zero value is a trial with no order.
type keyMix struct {
	keys int
	// skewed follows Zipf's law, and gives the first of 1,000 keys about 18% of the messages.
	skewed bool
}

// of draws the key of message i.
func (k keyMix) of(i int) int {
	random := rand.New(rand.NewPCG(uint64(i), 0))
	if k.skewed {
		return int(rand.NewZipf(random, 1.1, 1, uint64(k.keys-1)).Uint64())
	}
	return random.IntN(k.keys)
}

func (k keyMix) String() string {
	switch {
	case k.skewed:
		return fmt.Sprintf("%d keys, skewed", k.keys)
	case k.keys == 1:
		return "1 key"
	}
	return fmt.Sprintf("%d keys", k.keys)
}

// keyedBody is body with the field "key" in place of some padding.
func keyedBody(size, serial, key int) []byte {
	head := fmt.Appendf(nil, `{"key":%d,`, key)
	return append(head, body(size-len(head)+1, serial)[1:]...)
}

// orders compares order_by with no order. The slow mixes get fewer messages.
func orders(o options) [][]trial {
	keyed := func(mix keyMix, share int) func(*trial) {
		return func(t *trial) { t.order, t.n = mix, t.n/share }
	}
	return against(keyed(keyMix{keys: 1}, 8), keyed(keyMix{keys: 10}, 2), keyed(keyMix{keys: 1000}, 1),
		keyed(keyMix{keys: 1e6}, 1), keyed(keyMix{keys: 1000, skewed: true}, 2))(o)
}

// verifyOrder reads the destination, and wants each key's serial numbers to rise.
func (env *trialEnv) verifyOrder(ctx context.Context) error {
	allRead := errors.New("all messages have been read")
	latest, left := map[int64]int64{}, env.trial.n
	err := consume(ctx, env.trial.way.to, env.js, env.vhost.URL(), sink(0), window, func(body []byte, ack func() error) error {
		key, serial := gjson.GetBytes(body, "key").Int(), gjson.GetBytes(body, "serial").Int()
		if before, seen := latest[key]; seen && serial <= before {
			return fmt.Errorf("message %d of key %d arrived after message %d", serial, key, before)
		}
		latest[key] = serial
		left--
		if left == 0 {
			return allRead
		}
		return ack()
	})
	if errors.Is(err, allRead) {
		return nil
	}
	return err
}
