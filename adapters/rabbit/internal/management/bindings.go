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
	// bindings are those to Queues that may take a message.
	bindings []queueBinding
	// visited has the exchanges that have been followed.
	visited map[string]bool
}

// queueBinding is a binding from one of the exchanges to one of the queues.
type queueBinding struct {
	// exchange is empty for the first exchange.
	exchange, exchangeType, key string
	queue                       *Queue
	// takesAll means that the queue gets every message that any queue gets.
	takesAll bool
}

// covers reports whether b is sure to take every message that other takes.
func (b queueBinding) covers(other queueBinding) bool {
	routesByKey := b.exchangeType == amqp.ExchangeDirect || b.exchangeType == amqp.ExchangeTopic
	return b.takesAll || routesByKey && b.exchange == other.exchange && b.key == other.key
}

// IsExtraCopy reports whether q is transient, and each message that it takes is sure to reach a queue that is not.
func (d *Destinations) IsExtraCopy(q *Queue) bool {
	covered := false
	for _, own := range d.bindings {
		if own.queue != q {
			continue
		}
		covered = slices.ContainsFunc(d.bindings, func(b queueBinding) bool { return !b.queue.IsTransient() && b.covers(own) })
		if !covered {
			break
		}
	}
	return covered && q.IsTransient()
}

func (d *Destinations) queue(name string) *Queue {
	i := slices.IndexFunc(d.Queues, func(q *Queue) bool { return q.Name == name })
	if i < 0 {
		return nil
	}
	return d.Queues[i]
}

// AddBinding adds a binding of the first exchange that does not exist yet, if that may take the key. key is nil if any key may be used.
func (d *Destinations) AddBinding(q *Queue, binding string, key *string) {
	if key != nil && !matches(d.ExchangeType, binding, *key) {
		return
	}
	if d.queue(q.Name) == nil {
		d.Queues = slices.Insert(d.Queues, 0, q)
	}
	d.bindings = append(d.bindings, queueBinding{
		exchangeType: d.ExchangeType, key: binding, queue: d.queue(q.Name), takesAll: takesAll(d.ExchangeType, binding, key),
	})
}

// Destinations follows an exchange's bindings and alternate exchanges. key is nil if any key may be used.
func (api *API) Destinations(ctx context.Context, exchange string, key *string) (*Destinations, error) {
	d := &Destinations{visited: map[string]bool{}}
	if err := api.follow(ctx, d, exchange, key, true); err != nil {
		return d, err
	}
	for i := 0; i < len(d.Alternates); i++ { // following one may add more
		if d.visited[d.Alternates[i]] {
			continue
		}
		onlyWay := len(d.Queues) == 0 && i == len(d.Alternates)-1
		if err := api.follow(ctx, d, d.Alternates[i], key, onlyWay); err != nil && !errors.Is(err, ErrNotListed) {
			return d, err
		}
	}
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

// follow adds the queues behind an exchange. getsAll means that the exchange gets every message that any queue gets.
func (api *API) follow(ctx context.Context, d *Destinations, exchange string, key *string, getsAll bool) error {
	name := exchange
	if len(d.visited) == 0 {
		name = ""
	}
	d.visited[exchange] = true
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
		if key != nil && !matches(info.Type, binding.Key, *key) {
			continue
		}
		all := getsAll && takesAll(info.Type, binding.Key, key)
		var err error
		switch {
		case binding.Kind != "exchange":
			err = api.addQueue(ctx, d, binding.Destination, queueBinding{exchange: name, exchangeType: info.Type, key: binding.Key, takesAll: all})
		case !d.visited[binding.Destination]:
			err = api.follow(ctx, d, binding.Destination, key, all)
		}
		if err != nil && !errors.Is(err, ErrNotListed) { // what is not listed was deleted meanwhile
			return err
		}
	}
	return nil
}

func (api *API) addQueue(ctx context.Context, d *Destinations, name string, b queueBinding) error {
	b.queue = d.queue(name)
	if b.queue == nil {
		queue, err := api.Queue(ctx, name)
		if err != nil {
			return err
		}
		b.queue, d.Queues = queue, append(d.Queues, queue)
	}
	d.bindings = append(d.bindings, b)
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

// takesAll reports whether a binding is sure to take every message with a key. key is nil if any key may be used.
func takesAll(exchangeType, binding string, key *string) bool {
	switch {
	case exchangeType == amqp.ExchangeFanout, exchangeType == amqp.ExchangeTopic && binding == "#":
		return true
	case exchangeType == amqp.ExchangeDirect, exchangeType == amqp.ExchangeTopic:
		return key != nil && matches(exchangeType, binding, *key)
	default:
		return false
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
