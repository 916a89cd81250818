package rabbit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/engine/config"
)

const (
	// managementTimeout is short because a route that can do without the answer waits this long for it.
	managementTimeout = 3 * time.Second
	maxManagementBody = 32 << 20
)

var (
	errNoManagement = errors.New("the broker has no management_url")
	errForbidden    = errors.New("the management API refuses this user: give it the management tag")
	errNotListed    = errors.New("the management API does not list it")
)

// management reads RabbitMQ's HTTP API. AMQP shows neither a queue's type, nor
// policies, nor bindings. Its methods work on nil, and then say that there is no API.
type management struct{ conf *config.Broker }

func (m *management) vhost() string {
	uri, _ := amqp.ParseURI(m.conf.URLs[0]) // it was checked with the file
	return uri.Vhost
}

func get[T any](ctx context.Context, m *management, kind, name, suffix string) (T, error) {
	if m == nil {
		var none T
		return none, errNoManagement
	}
	return getPath[T](ctx, m, kind+"/"+url.PathEscape(m.vhost())+"/"+url.PathEscape(name)+suffix, url.Values{})
}

func getPath[T any](ctx context.Context, m *management, path string, query url.Values) (T, error) {
	var into T
	ctx, cancel := context.WithTimeout(ctx, managementTimeout)
	defer cancel()
	// With statistics the answer is a sample, seconds old and empty for a new queue.
	query.Set("disable_stats", "true")
	response, err := m.fetch(ctx, strings.TrimRight(m.conf.ManagementURL, "/")+"/api/"+path+"?"+query.Encode())
	if err != nil {
		return into, fmt.Errorf("the management API: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(io.LimitReader(response.Body, maxManagementBody)).Decode(&into)
		return into, err
	case http.StatusUnauthorized, http.StatusForbidden:
		return into, errForbidden
	case http.StatusNotFound:
		return into, errNotListed
	default:
		return into, fmt.Errorf("the management API answers %s", response.Status)
	}
}

// fetch reads credentials and certificates anew each time, as a dial does.
func (m *management) fetch(ctx context.Context, address string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, http.NoBody)
	if err != nil {
		return nil, err
	}
	var secret string
	switch conf := m.conf; {
	case conf.ManagementUser != "":
		request.SetBasicAuth(conf.ManagementUser, conf.ManagementPassword.Reveal())
	case conf.TokenFile != "":
		secret, err = redial.Secret(conf.Token, conf.TokenFile)
		request.Header.Set("Authorization", "Bearer "+secret)
	default:
		secret, err = redial.Secret(conf.Password, conf.PasswordFile)
		request.SetBasicAuth(conf.User, secret)
	}
	transport := &http.Transport{DisableKeepAlives: true}
	if err == nil && m.conf.TLS != nil {
		transport.TLSClientConfig, err = redial.TLS(m.conf.TLS)
	}
	if err != nil {
		return nil, err
	}
	return transport.RoundTrip(request) // follows no redirect, so the credentials go nowhere else
}

func (m *management) queue(ctx context.Context, name string) (*queueInfo, error) {
	q, err := get[queueInfo](ctx, m, "queues", name, "")
	if err == nil && q.Policy == nil {
		err = m.readPolicy(ctx, &q)
	}
	return &q, err
}

// queueNames lists up to 500 queues whose names match.
func (m *management) queueNames(ctx context.Context, pattern *regexp.Regexp) ([]string, error) {
	if m == nil {
		return nil, errNoManagement
	}
	page, err := getPath[struct {
		Items []struct {
			Name string `json:"name"`
		} `json:"items"`
	}](ctx, m, "queues/"+url.PathEscape(m.vhost()), url.Values{
		"name": {pattern.String()}, "use_regex": {"true"}, "page": {"1"}, "page_size": {"500"}, "columns": {"name"},
	})
	var names []string
	for _, item := range page.Items {
		names = append(names, item.Name)
	}
	return names, err
}

type exchangeInfo struct {
	Type      string `json:"type"`
	Policy    string `json:"policy"`
	Arguments struct {
		Alternate string `json:"alternate-exchange"`
	} `json:"arguments"`
}

type bindingInfo struct {
	Destination string `json:"destination"`
	Kind        string `json:"destination_type"`
	Key         string `json:"routing_key"`
}

// reach is where an exchange can send a message.
type reach struct {
	queues []*queueInfo
	// alternates are the exchanges that take what would else be returned.
	alternates []string
	visited    map[string]bool
}

// reach follows an exchange's bindings and alternate exchanges. key is nil if any key may be used.
func (m *management) reach(ctx context.Context, exchange string, key *string) (*reach, error) {
	r := &reach{visited: map[string]bool{}}
	return r, m.follow(ctx, r, exchange, key)
}

func (m *management) follow(ctx context.Context, r *reach, exchange string, key *string) error {
	r.visited["exchange/"+exchange] = true
	info, err := get[exchangeInfo](ctx, m, "exchanges", exchange, "")
	if err != nil {
		return err
	}
	bindings, err := get[[]bindingInfo](ctx, m, "exchanges", exchange, "/bindings/source")
	if err != nil {
		return err
	}
	if alternate := m.alternate(ctx, info); alternate != "" {
		r.alternates = append(r.alternates, alternate)
		if !r.visited["exchange/"+alternate] {
			if err := m.follow(ctx, r, alternate, key); err != nil && !errors.Is(err, errNotListed) {
				return err
			}
		}
	}
	for _, binding := range bindings {
		if r.visited[binding.Kind+"/"+binding.Destination] || key != nil && !matches(info.Type, binding.Key, *key) {
			continue
		}
		if binding.Kind == "exchange" {
			err = m.follow(ctx, r, binding.Destination, key)
		} else {
			r.visited["queue/"+binding.Destination] = true
			var queue *queueInfo
			if queue, err = m.queue(ctx, binding.Destination); err == nil {
				r.queues = append(r.queues, queue)
			}
		}
		if err != nil && !errors.Is(err, errNotListed) { // else it was deleted meanwhile
			return err
		}
	}
	return nil
}

// alternate returns an exchange's alternate. One set by policy shows only to a user who may read policies.
func (m *management) alternate(ctx context.Context, info exchangeInfo) string {
	if info.Arguments.Alternate != "" || info.Policy == "" {
		return info.Arguments.Alternate
	}
	policy, _ := get[struct {
		Definition struct {
			Alternate string `json:"alternate-exchange"`
		} `json:"definition"`
	}](ctx, m, "policies", info.Policy, "")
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
