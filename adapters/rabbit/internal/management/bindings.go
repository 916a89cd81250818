package management

import (
	"context"
	"errors"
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
	Queues []*Queue
	// Alternates are the exchanges that take what would otherwise be returned.
	Alternates []string
	visited    map[string]bool
}

// Destinations follows an exchange's bindings and alternate exchanges. key is nil if any key may be used.
func (api *API) Destinations(ctx context.Context, exchange string, key *string) (*Destinations, error) {
	d := &Destinations{visited: map[string]bool{}}
	return d, api.follow(ctx, d, exchange, key)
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
		if !d.visited["exchange/"+alternate] {
			if err := api.follow(ctx, d, alternate, key); err != nil && !errors.Is(err, ErrNotListed) {
				return err
			}
		}
	}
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
		// Whatever follows a # is taken to match, which can only make the rating more careful.
		words := strings.Split(key, ".")
		pattern := strings.Split(binding, ".")
		for i, word := range pattern {
			if word == "#" {
				return true
			}
			if i >= len(words) || word != "*" && word != words[i] {
				return false
			}
		}
		return len(pattern) == len(words)
	default:
		return true
	}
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
