package config

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
)

// Fingerprint is the same for two parts of two plans that behave alike. A reload leaves those alone.
type Fingerprint [sha256.Size]byte

// fingerprint takes values that are whole as JSON.
func fingerprint(parts ...any) Fingerprint {
	data, err := json.Marshal(parts)
	if err != nil {
		panic(fmt.Sprintf("a plan cannot be compared: %v", err))
	}
	return sha256.Sum256(data)
}

// Fingerprint covers how the broker is reached, and not what is to be created there.
func (b *Broker) Fingerprint() Fingerprint {
	reach := *b
	reach.Streams, reach.Queues, reach.Exchanges = nil, nil, nil
	return fingerprint(reach, []byte(b.Password.Reveal()), []byte(b.Token.Reveal()), []byte(b.ManagementPassword.Reveal()))
}

// Fingerprint covers the store and the broker that has it.
func (s Store) Fingerprint() Fingerprint {
	return fingerprint(s.Name, s.Replicas, s.Broker.Fingerprint())
}

// Fingerprint covers the guest's settings, and not its module.
func (g *Guest) Fingerprint() Fingerprint { return fingerprint(g) }

// Fingerprint covers the route and its brokers, and not its guests.
func (r *Route) Fingerprint() Fingerprint {
	from := r.From
	from.Broker = nil
	parts := []any{r.Rules, from, r.From.Broker.Fingerprint(), r.From.Broker.creates(from.Stream, from.Queue, "")}
	for _, queue := range r.From.Broker.Queues {
		if queue.Name == from.Queue {
			parts = append(parts, queue.Bindings)
		}
	}
	for i, to := range r.To {
		when := ""
		if condition := r.Rules.Outputs[i].When; condition != nil {
			when = condition.String()
		}
		broker, creates := to.Broker.Fingerprint(), to.Broker.creates(to.Stream, to.Address.String(), to.Exchange)
		to.Broker = nil
		parts = append(parts, to, broker, creates, when, to.Address.String(), to.Address.Fixed())
	}
	return fingerprint(parts...)
}

// creates reports which of these `create = true` asks for.
func (b *Broker) creates(stream, queue, exchange string) [3]bool {
	return [3]bool{
		slices.ContainsFunc(b.Streams, func(s Stream) bool { return s.Name == stream }),
		slices.ContainsFunc(b.Queues, func(q Queue) bool { return q.Name == queue && exchange == "" }),
		slices.ContainsFunc(b.Exchanges, func(e Exchange) bool { return e.Name == exchange }),
	}
}
