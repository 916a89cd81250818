package management

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

type exchangeJSON struct {
	Type      string `json:"type"`
	Policy    string `json:"policy"`
	Arguments struct {
		Alternate string `json:"alternate-exchange"`
	} `json:"arguments"`
}

type bindingJSON struct {
	Destination string `json:"destination"`
	Kind        string `json:"destination_type"`
	Key         string `json:"routing_key"`
}

// Destinations are where an exchange can send a message.
type Destinations struct {
	// ExchangeType is the type of the first exchange.
	ExchangeType string
	Queues       []*Queue
	// Alternates are the exchanges that take what would otherwise be returned.
	Alternates []string
	// viaAlternates is how many of Queues, at the end, are reached only through Alternates.
	viaAlternates int
	visited       map[string]bool
}

// HasLasting reports whether a queue that is not transient takes messages. One behind an
// alternate exchange does not count while a transient queue takes them first.
func (d *Destinations) HasLasting() bool {
	first := d.Queues[:len(d.Queues)-d.viaAlternates]
	if len(first) == 0 {
		first = d.Queues
	}
	return slices.ContainsFunc(first, func(q *Queue) bool { return !q.IsTransient() })
}

// AddBinding adds the queue of a binding that does not exist yet, if that may take the key. key is nil if any key may be used.
func (d *Destinations) AddBinding(q *Queue, binding string, key *string) {
	known := slices.ContainsFunc(d.Queues, func(other *Queue) bool { return other.Name == q.Name })
	if !known && (key == nil || matches(d.ExchangeType, binding, *key)) {
		d.Queues = slices.Insert(d.Queues, 0, q)
	}
}

// Destinations follows an exchange's bindings and alternate exchanges. key is nil if any key may be used.
func (api *API) Destinations(ctx context.Context, exchange string, key *string) (*Destinations, error) {
	d := &Destinations{visited: map[string]bool{}}
	if err := api.follow(ctx, d, exchange, key); err != nil {
		return d, err
	}
	direct := len(d.Queues)
	for i := 0; i < len(d.Alternates); i++ { // following one may add more
		if d.visited["exchange/"+d.Alternates[i]] {
			continue
		}
		if err := api.follow(ctx, d, d.Alternates[i], key); err != nil && !errors.Is(err, ErrNotListed) {
			return d, err
		}
	}
	d.viaAlternates = len(d.Queues) - direct
	return d, nil
}

// Binding is one of a queue's bindings.
type Binding struct {
	Exchange  string   `json:"source"`
	Key       string   `json:"routing_key"`
	Arguments settings `json:"arguments"`
}

// QueueBindings lists a queue's bindings, that to the default exchange included.
func (api *API) QueueBindings(ctx context.Context, queue string) ([]Binding, error) {
	return get[[]Binding](ctx, api, "queues", queue, "/bindings")
}

func (api *API) follow(ctx context.Context, d *Destinations, exchange string, key *string) error {
	d.visited["exchange/"+exchange] = true
	info, err := get[exchangeJSON](ctx, api, "exchanges", exchange, "")
	if err != nil {
		return err
	}
	bindings, err := get[[]bindingJSON](ctx, api, "exchanges", exchange, "/bindings/source")
	if err != nil {
		return err
	}
	if alternate := api.alternate(ctx, info); alternate != "" {
		d.Alternates = append(d.Alternates, alternate)
	}
	d.ExchangeType = cmp.Or(d.ExchangeType, info.Type)
	for _, binding := range bindings {
		if d.visited[binding.Kind+"/"+binding.Destination] || key != nil && !matches(info.Type, binding.Key, *key) {
			continue
		}
		if binding.Kind == "exchange" {
			err = api.follow(ctx, d, binding.Destination, key)
		} else {
			d.visited["queue/"+binding.Destination] = true
			var queue *Queue
			queue, err = api.Queue(ctx, binding.Destination)
			if err == nil {
				d.Queues = append(d.Queues, queue)
			}
		}
		if err != nil && !errors.Is(err, ErrNotListed) { // what is not listed was deleted meanwhile
			return err
		}
	}
	return nil
}

// alternate returns an exchange's alternate. One set by policy shows only to a user who may read policies.
func (api *API) alternate(ctx context.Context, info exchangeJSON) string {
	if info.Arguments.Alternate != "" || info.Policy == "" {
		return info.Arguments.Alternate
	}
	policy, _ := get[struct {
		Definition struct {
			Alternate string `json:"alternate-exchange"`
		} `json:"definition"`
	}](ctx, api, "policies", info.Policy, "")
	return policy.Definition.Alternate
}

// matches reports whether a binding may take a routing key.
func matches(exchangeType, binding, key string) bool {
	switch exchangeType {
	case amqp.ExchangeDirect:
		return binding == key
	case amqp.ExchangeTopic:
		return topicMatches(strings.Split(binding, "."), key)
	default:
		return true
	}
}

func topicMatches(pattern []string, key string) bool {
	var words []string
	if key != "" {
		words = strings.Split(key, ".")
	} else if len(pattern) == 1 && pattern[0] == "" {
		return true
	}
	// matched[n] says whether the pattern so far matches the first n words.
	matched := make([]bool, len(words)+1)
	matched[0] = true
	for _, part := range pattern {
		next := make([]bool, len(matched))
		for n := range next {
			if part == "#" {
				next[n] = matched[n] || n > 0 && next[n-1]
			} else {
				next[n] = n > 0 && matched[n-1] && (part == "*" || part == words[n-1])
			}
		}
		matched = next
	}
	return matched[len(words)]
}

// HasQueueFor reports whether some queue takes what an exchange gets. key is nil if any key may be used.
func (api *API) HasQueueFor(ctx context.Context, exchange string, key *string) (found bool, err error) {
	switch {
	case exchange != "":
		var d *Destinations
		d, err = api.Destinations(ctx, exchange, key)
		found = len(d.Queues) > 0
	case key != nil:
		_, err = api.Queue(ctx, *key)
		found = err == nil
	}
	if errors.Is(err, ErrNotListed) {
		return false, nil
	}
	return found, err
}
