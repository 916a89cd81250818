package management

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// policyJSON is a policy or an operator policy as the management API lists it.
type policyJSON struct {
	Name       string   `json:"name"`
	Pattern    string   `json:"pattern"`
	ApplyTo    string   `json:"apply-to"`
	Priority   int      `json:"priority"`
	Definition settings `json:"definition"`
}

// readPolicy works out a queue's effective policy, which versions before 4.2.5 may show only with their statistics.
func (api *API) readPolicy(ctx context.Context, q *Queue) error {
	vhost := url.PathEscape(api.vhost())
	// With its totals, the answer has the present name of the queue's policy.
	named, err := getPath[struct {
		Policy string `json:"policy"`
	}](ctx, api, "queues/"+vhost+"/"+url.PathEscape(q.Name), url.Values{"enable_queue_totals": {"true"}})
	if err != nil {
		return err
	}
	q.Policy = settings{}
	if named.Policy != "" {
		policies, err := api.policies(ctx, "policies")
		if err != nil {
			return err
		}
		i := slices.IndexFunc(policies, func(p policyJSON) bool { return p.Name == named.Policy })
		if i < 0 {
			return fmt.Errorf("policy %q was removed while it was read", named.Policy)
		}
		maps.Copy(q.Policy, policies[i].Definition)
	}
	operators, err := api.policies(ctx, "operator-policies")
	q.applyOperatorPolicies(operators)
	return err
}

func (api *API) policies(ctx context.Context, kind string) ([]policyJSON, error) {
	return getPath[[]policyJSON](ctx, api, kind+"/"+url.PathEscape(api.vhost()), url.Values{})
}

// NewQueue returns the quorum queue that `create` would make, with the policies that it would get.
// Its members are not known before it exists, so it counts as replicated.
func (api *API) NewQueue(ctx context.Context, name string) (*Queue, error) {
	if api == nil {
		return nil, ErrNoAPI
	}
	q := &Queue{Name: name, Vhost: api.vhost(), Type: amqp.QueueTypeQuorum, Durable: true, Members: []string{"", ""}, Policy: settings{}}
	policies, err := api.policies(ctx, "policies")
	if err != nil {
		return nil, err
	}
	maps.Copy(q.Policy, q.firstMatch(policies).Definition)
	operators, err := api.policies(ctx, "operator-policies")
	q.applyOperatorPolicies(operators)
	return q, err
}

// firstMatch sorts policies by falling priority, and returns the first that is known to match the queue, or else an empty one.
func (q *Queue) firstMatch(policies []policyJSON) policyJSON {
	slices.SortStableFunc(policies, func(a, b policyJSON) int { return cmp.Compare(b.Priority, a.Priority) })
	for _, p := range policies {
		matched, _ := regexp.MatchString(p.Pattern, q.Name)
		if p.appliesTo(q.Type) && (matched || p.Name != "" && p.Name == q.OperatorPolicy) {
			return p
		}
	}
	return policyJSON{}
}

// applyOperatorPolicies adds the operator policy of the highest priority that matches the queue.
// A pattern that Go cannot read, such as one with a lookahead, is taken to match wherever that is less safe.
func (q *Queue) applyOperatorPolicies(policies []policyJSON) {
	q.operator = q.firstMatch(policies).Definition
	for _, p := range policies {
		pattern, err := regexp.Compile(p.Pattern)
		certain := err == nil
		if !p.appliesTo(q.Type) || certain && !pattern.MatchString(q.Name) {
			continue
		}
		for name, value := range p.Definition {
			if q.isOverriddenBy(name, p.Definition, certain) {
				q.Policy[name] = value
			}
		}
		if certain {
			return
		}
	}
}

func (p policyJSON) appliesTo(queueType string) bool {
	return p.ApplyTo == "all" || p.ApplyTo == "queues" || p.ApplyTo == queueType+"_queues" ||
		p.ApplyTo == "streams" && queueType == amqp.QueueTypeStream
}

// isOverriddenBy reports whether an operator's setting replaces the policy's: the lower number does, and any other value.
func (q *Queue) isOverriddenBy(name string, operator settings, certain bool) bool {
	if limit, ok := setting[int64](operator, name); ok {
		own, hasOwn := setting[int64](q.Policy, name)
		return !hasOwn || own < 0 || limit >= 0 && limit < own
	}
	text, _ := setting[string](operator, name)
	return certain || text != amqp.QueueOverflowRejectPublish
}
