// Package natstest has what the tests of the packages under adapters/nats share.
package natstest

import (
	"log/slog"
	"testing"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/test/contract"
)

// JetStream returns the test's own connection to a server.
func JetStream(t *testing.T, url string, options ...natsgo.Option) jetstream.JetStream {
	t.Helper()
	conn, err := natsgo.Connect(url, options...)
	contract.Must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	contract.Must(t, err)
	return js
}

// Broker returns an adapter that ignores incidents, and is closed when the test ends.
func Broker(t *testing.T, conf *config.Broker) *nats.Broker {
	adapter := nats.NewBroker(conf, func(broker.Incident) {}, slog.New(slog.DiscardHandler))
	t.Cleanup(adapter.Close)
	return adapter
}

// Store returns the store named "test" on a server.
func Store(t *testing.T, url string) *nats.Store {
	return Broker(t, &config.Broker{Name: "nats", URLs: []string{url}}).Store(config.Store{Name: "test"})
}
