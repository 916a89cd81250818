package natsconn

import (
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/config"
)

// apiPrefix returns what the subjects of a broker's JetStream API begin with, up to and including the last dot.
func apiPrefix(conf *config.Broker) string {
	switch {
	case conf.Domain != "":
		return "$JS." + conf.Domain + ".API."
	case conf.APIPrefix != "":
		return conf.APIPrefix + "."
	}
	return jetstream.DefaultAPIPrefix
}

// APISubject returns the subject of a request to the JetStream API, such as ("STREAM.INFO", stream).
func (c *Conn) APISubject(tokens ...string) string { return c.apiPrefix + strings.Join(tokens, ".") }

// PullSubject returns the subject of a request for a consumer's messages.
func (c *Conn) PullSubject(stream, consumer string) string {
	return c.APISubject("CONSUMER.MSG.NEXT", stream, consumer)
}

// IsRemote reports whether the broker names a domain or an API prefix. JetStream may
// then be on another server or in another account, which this server says nothing about.
func (c *Conn) IsRemote() bool { return c.apiPrefix != jetstream.DefaultAPIPrefix }

// bucketSubjects begins the subjects of every key-value bucket.
const bucketSubjects = "$KV."

// PublishSubject returns where to publish a message that a stream is to store under subject. The subjects of
// buckets do not cross between domains, so every NATS client sends them under the prefix of the API.
func (c *Conn) PublishSubject(subject string) string {
	if c.IsRemote() && strings.HasPrefix(subject, bucketSubjects) {
		return c.apiPrefix + subject
	}
	return subject
}

// DenialMatches reports whether a denial that names a subject is about the one that was sent.
// A server takes the prefix of its own domain off a subject before it checks the permissions.
func (c *Conn) DenialMatches(sent, named string) bool {
	rest, prefixed := strings.CutPrefix(sent, c.apiPrefix)
	return named == sent || prefixed && (named == jetstream.DefaultAPIPrefix+rest || named == rest)
}
