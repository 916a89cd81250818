// Package management reads RabbitMQ's HTTP API, since AMQP shows neither a queue's type, nor policies, nor bindings.
//
// It may import connection, redial, config and broker.
package management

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
	// requestTimeout is short because a route that can do without the answer waits this long for it.
	requestTimeout   = 3 * time.Second
	maxResponseBytes = 32 << 20
)

// These errors mean that asking again will not help.
var (
	ErrNoAPI     = errors.New("the broker has no management_url")
	ErrForbidden = errors.New("the management API refuses this user: give it the management tag")
	ErrNotListed = errors.New("the management API does not list it")
)

// API is one broker's management API. Its methods work on nil, and then return ErrNoAPI.
type API struct{ conf *config.Broker }

// New returns nil for a broker with no management_url.
func New(conf *config.Broker) *API {
	if conf.ManagementURL == "" {
		return nil
	}
	return &API{conf: conf}
}

func (api *API) vhost() string {
	uri, _ := amqp.ParseURI(api.conf.URLs[0]) // it was checked with the file
	return uri.Vhost
}

func get[T any](ctx context.Context, api *API, kind, name, suffix string) (T, error) {
	if api == nil {
		var none T
		return none, ErrNoAPI
	}
	return getPath[T](ctx, api, kind+"/"+url.PathEscape(api.vhost())+"/"+url.PathEscape(name)+suffix, url.Values{})
}

func getPath[T any](ctx context.Context, api *API, path string, query url.Values) (T, error) {
	var into T
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// With statistics the answer is a sample, seconds old and empty for a new queue.
	query.Set("disable_stats", "true")
	response, err := api.fetch(ctx, strings.TrimRight(api.conf.ManagementURL, "/")+"/api/"+path+"?"+query.Encode())
	if err != nil {
		return into, fmt.Errorf("the management API: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(io.LimitReader(response.Body, maxResponseBytes)).Decode(&into)
		return into, err
	case http.StatusUnauthorized, http.StatusForbidden:
		return into, ErrForbidden
	case http.StatusNotFound:
		return into, ErrNotListed
	default:
		return into, fmt.Errorf("the management API answers %s", response.Status)
	}
}

// fetch reads credentials and certificates anew each time, as a dial does.
func (api *API) fetch(ctx context.Context, address string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, http.NoBody)
	if err != nil {
		return nil, err
	}
	var secret string
	switch conf := api.conf; {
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
	if err == nil && api.conf.TLS != nil {
		transport.TLSClientConfig, err = redial.TLS(api.conf.TLS)
	}
	if err != nil {
		return nil, err
	}
	return transport.RoundTrip(request) // follows no redirect, so the credentials go nowhere else
}

// Queue returns a queue with its effective policy.
func (api *API) Queue(ctx context.Context, name string) (*Queue, error) {
	q, err := get[Queue](ctx, api, "queues", name, "")
	switch {
	case err != nil:
	case q.Policy == nil:
		err = api.readPolicy(ctx, &q)
	case len(q.Policy) > 0 && q.hasDiscardingPolicy():
		// Only the wording of a fix depends on this answer.
		operators, _ := api.policies(ctx, "operator-policies")
		q.operator = q.firstMatch(operators).Definition
	}
	return &q, err
}

// AllQueues lists the queues of the virtual host, without their policies.
func (api *API) AllQueues(ctx context.Context) ([]Queue, error) {
	return get[[]Queue](ctx, api, "queues", "", "")
}

// ExchangeNames lists the exchanges of the virtual host.
func (api *API) ExchangeNames(ctx context.Context) ([]string, error) {
	exchanges, err := get[[]struct {
		Name string `json:"name"`
	}](ctx, api, "exchanges", "", "")
	names := make([]string, len(exchanges))
	for i, exchange := range exchanges {
		names[i] = exchange.Name
	}
	return names, err
}

// QueueNames lists up to 500 queues whose names match.
func (api *API) QueueNames(ctx context.Context, pattern *regexp.Regexp) ([]string, error) {
	if api == nil {
		return nil, ErrNoAPI
	}
	page, err := getPath[struct {
		Items []struct {
			Name string `json:"name"`
		} `json:"items"`
	}](ctx, api, "queues/"+url.PathEscape(api.vhost()), url.Values{
		"name": {pattern.String()}, "use_regex": {"true"}, "page": {"1"}, "page_size": {"500"}, "columns": {"name"},
	})
	var names []string
	for _, item := range page.Items {
		names = append(names, item.Name)
	}
	return names, err
}
