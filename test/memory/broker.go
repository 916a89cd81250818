package memory

import (
	"cmp"
	"errors"
	"fmt"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

var errClosed = errors.New("the connection is closed")

// Broker is a connection to a Server. It implements broker.Broker.
type Broker struct {
	server *Server
	// The server's lock guards closed.
	closed bool
}

// Connect returns a new connection.
func (s *Server) Connect() *Broker { return &Broker{server: s} }

// Source implements broker.Broker. It reads the Queue that has the name of the route's queue or stream.
func (b *Broker) Source(route *config.Route) broker.Source {
	return &source{broker: b, key: route.From.Key, name: cmp.Or(route.From.Queue, route.From.Stream), hasRetryQueues: route.From.Queue != ""}
}

// Output implements broker.Broker. It publishes to the Queue that is bound to each job's address.
func (b *Broker) Output(_ *config.Route, to config.Output) broker.Output {
	return &output{broker: b, timeout: to.Timeout}
}

// Close implements broker.Broker.
func (b *Broker) Close() { b.server.update(func() { b.closed = true }) }

// The methods below need the server's lock.

// check returns why the connection cannot be used, or nil.
func (b *Broker) check() error {
	switch {
	case b.closed:
		return errClosed
	case b.server.fault == Down:
		return errDown
	default:
		return nil
	}
}

// findQueue returns a *broker.ConfigError for the key path if there is no such queue.
func (b *Broker) findQueue(key, name string) (*Queue, error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	q := b.server.queues[name]
	if q == nil {
		return nil, &broker.ConfigError{Key: key, Text: fmt.Sprintf("%q does not exist", name)}
	}
	return q, nil
}
