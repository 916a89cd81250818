package requests

import (
	"slices"
	"strings"
	"sync"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// maxReplyLength keeps a publish far under the server's limit on a control line. A longer line closes the connection.
const maxReplyLength = 1024

// ReplyRules decide to which reply subjects the router publishes. They only grow, because a plan that is
// being loaded may yet be refused, and the listeners of the one before it still run. The zero value is ready for use.
type ReplyRules struct {
	mu sync.RWMutex
	// listenedOn are the subjects of the requests, and apiSubjects those under an api_prefix. They are from all of
	// the file's brokers, since two of those may be the same server.
	listenedOn, apiSubjects []string
}

// Add forbids the subjects that a plan gives a meaning to.
func (r *ReplyRules) Add(plan *config.Plan) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, route := range plan.Requests {
		for _, subject := range route.From.Subjects {
			if !slices.Contains(r.listenedOn, subject) {
				r.listenedOn = append(r.listenedOn, subject)
			}
		}
	}
	for _, b := range plan.Brokers {
		if subjects := b.APIPrefix + ".>"; b.APIPrefix != "" && !slices.Contains(r.apiSubjects, subjects) {
			r.apiSubjects = append(r.apiSubjects, subjects)
		}
	}
}

// check returns why a request with that reply subject must not be answered, or nil.
func (r *ReplyRules) check(reply string) *broker.RequestFailure {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var problem string
	switch {
	case reply == "":
		return &broker.RequestFailure{Outcome: broker.NoReplyTo, Summary: "it was published with no reply subject"}
	case len(reply) > maxReplyLength:
		problem = "is longer than 1024 bytes"
	case !isLiteral(reply):
		problem = "has a wildcard or an empty token"
	case reply[0] == '$', strings.HasPrefix(reply, "_GR_."), natsconn.AnyCovers(r.apiSubjects, reply):
		problem = "is a system subject" // as are all of the store's
	case natsconn.AnyCovers(r.listenedOn, reply):
		problem = "is one on which the router listens for requests"
	default:
		return nil
	}
	return &broker.RequestFailure{Outcome: broker.BadReplyAddress, Summary: "its reply subject " + problem}
}

func isLiteral(subject string) bool {
	for token := range strings.SplitSeq(subject, ".") {
		if token == "" || token == "*" || token == ">" {
			return false
		}
	}
	return true
}

// isInbox reports whether a reply subject is one that a client makes by default, or that a server makes for a caller in another account.
func isInbox(reply string) bool {
	return strings.HasPrefix(reply, "_INBOX") || strings.HasPrefix(reply, "_R_.")
}
