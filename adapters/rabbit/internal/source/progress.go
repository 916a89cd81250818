package source

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// retryOwner identifies the retries of this queue. It leaves out the route, so that a renamed route still recognises them.
func (s *Source) retryOwner() string { return s.rules.Deployment + "/" + s.origin }

// outputHashes hashes each output's name and destination, which stay the same when its route is renamed.
func outputHashes(route *config.Route) map[string]string {
	hashes := map[string]string{}
	for i, to := range route.To {
		name := route.Rules.Outputs[i].Name
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", name, to.Broker.Name, to.Exchange, to.Address.String()))
		hashes[name] = fmt.Sprintf("#%x", sum[:8])
	}
	return hashes
}

// toRetry and fromRetry name each confirmed output twice: with its route, as another
// route may share the queue, and by its hash, as the route may be renamed.
func (s *Source) toRetry(p broker.Progress) amqpwire.Retry {
	retry := amqpwire.Retry{Attempts: p.Attempts, ConfirmedParts: p.ConfirmedParts.String()}
	for _, output := range p.Confirmed {
		retry.Confirmed = append(retry.Confirmed, s.rules.Name+"."+output, s.outputHashes[output])
	}
	return retry
}

func (s *Source) fromRetry(retry amqpwire.Retry) broker.Progress {
	p := broker.Progress{Attempts: retry.Attempts}
	if retry.ConfirmedParts != "" {
		_ = p.ConfirmedParts.UnmarshalText([]byte(retry.ConfirmedParts)) // if it is damaged, every part is sent again
	}
	for _, name := range retry.Confirmed {
		if output, ok := strings.CutPrefix(name, s.rules.Name+"."); ok {
			p.Confirmed = append(p.Confirmed, output)
		}
	}
	if len(retry.Confirmed) == 0 {
		return p
	}
	for _, output := range s.rules.Outputs {
		if slices.Contains(retry.Confirmed, s.outputHashes[output.Name]) && !slices.Contains(p.Confirmed, output.Name) {
			p.Confirmed = append(p.Confirmed, output.Name)
		}
	}
	return p
}
