package config

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

// baseSettings is a routes file, with "; " between its lines. Route a goes from NATS to RabbitMQ, and b the other way.
const baseSettings = `brokers.n.url = 'nats://localhost:1'; brokers.e.embedded.dir = 'd'; store.broker = 'e'; ` +
	`brokers.r.url = 'amqps://localhost'; brokers.r.management_url = 'http://localhost'; guests.g.file = 'g'; guests.h.file = 'h'; ` +
	`routes.a.from.broker = 'n'; routes.a.from.stream = 'S'; routes.a.to.o.broker = 'r'; routes.a.to.o.exchange = 'x'; routes.a.classify = 'g'; ` +
	`routes.b.from.broker = 'r'; routes.b.from.queue = 'q'; routes.b.to.o.broker = 'n'; routes.b.to.o.subject = 'out'; ` +
	`requests.c.from.broker = 'n'; requests.c.from.subject = 'ask'; requests.c.to.o.broker = 'r'; requests.c.to.o.exchange = 'rpc'; ` +
	`requests.d.from.broker = 'r'; requests.d.from.queue = 'ask'; requests.d.to.o.broker = 'n'; requests.d.to.o.subject = 'rpc'`

const (
	withPassword    = "brokers.n.user = 'u'; brokers.n.password = 'p'"
	withCertificate = "brokers.n.tls.cert = 'secret'; brokers.n.tls.key = 'secret'"
	withBinding     = "routes.b.from.create = true; routes.b.from.exchange = 'in'; routes.b.from.keys = ['k']"

	withRequestBinding = "requests.d.from.create = true; requests.d.from.exchange = 'asks'; requests.d.from.keys = ['k']"

	withStreamSettings = "routes.a.from.subjects = ['s']; routes.a.from.create.replicas = 1"
	withOutputSettings = "routes.b.to.o.stream = 'T'; routes.b.to.o.create.replicas = 1"
)

// keyChanges has a change of each declared key. Both files get the settings in
// given, in which an empty value removes a key.
var keyChanges = []struct{ change, given string }{
	{"routes.a.split = 'body.b'", "routes.a.split = 'body.a'"},
	{"routes.a.transform = 'h'", "routes.a.transform = 'g'"},
	{"routes.a.classify = 'h'", ""},
	{"routes.a.dead_letter_policy = 'h'", ""},
	{"routes.a.retry.attempts = 2", ""},
	{"routes.a.retry.delays = ['1s', '10s']", ""},
	{"routes.a.in_flight = 2", ""},
	{"routes.a.ordered = true", "routes.a.in_flight = 1"},
	{"routes.a.order_by = 'body.b'", "routes.a.order_by = 'body.a'"},
	{"routes.a.rate = '2/m'", "routes.a.rate = '2/s'"},
	{"routes.a.to.o.rate = '2/s'", ""},
	{"routes.a.to.o.hold = 'address'", ""},
	{"routes.a.unmatched = 'drop'", ""},
	{"routes.a.ignore_from = ['b']", ""},
	{"routes.a.drain_timeout = '1s'", ""},

	{"routes.a.from.broker = 'e'", ""},
	{"routes.a.from.create = true", "routes.a.from.subjects = ['s']"},
	{"routes.a.from.create.max_age = '1h'", withStreamSettings},
	{"routes.a.from.create.max_bytes = '1GiB'", withStreamSettings},
	{"routes.a.from.create.replicas = 3", withStreamSettings},
	{"routes.b.from.create.type = 'direct'", withBinding + "; routes.b.from.create = ; routes.b.from.create.type = 'topic'"},
	{"routes.a.from.stream = 'T'", ""},
	{"routes.a.from.subjects = ['s']", ""},
	{"routes.a.from.consumer = 'c'", ""},
	{"routes.a.from.start = 'new'", ""},
	{"routes.a.from.ack_wait = '1s'", ""},
	{"routes.a.from.dead_letters_of = 'c'", ""},
	{"routes.b.from.create = true", ""},
	{"routes.b.from.queue = 'other'", ""},
	{"routes.b.from.exchange = 'other'", withBinding},
	{"routes.b.from.keys = ['other']", withBinding},
	{"routes.b.from.delivery_limit = 3", ""},
	{"routes.b.from.native_dead_letter = true", ""},
	{"routes.b.from.dead_letters = true", ""},
	{"routes.b.from.origin = 'headers.b'", "routes.b.from.dead_letters = true; routes.b.from.origin = 'headers.a'"},
	{"routes.b.from.error = 'headers.b'", "routes.b.from.dead_letters = true"},

	{"routes.b.to.o.broker = 'e'", ""},
	{"routes.b.to.o.create = true", "routes.b.to.o.stream = 'T'"},
	{"routes.b.to.o.create.max_age = '1h'", withOutputSettings},
	{"routes.b.to.o.create.max_bytes = '1GiB'", withOutputSettings},
	{"routes.b.to.o.create.replicas = 3", withOutputSettings},
	{"routes.a.to.o.create.type = 'direct'", "routes.a.to.o.create.type = 'topic'"},
	{"routes.b.to.o.when = 'body.b'", "routes.b.to.o.when = 'body.a'"},
	{"routes.b.to.o.otherwise = true", ""},
	{"routes.b.to.o.headers = { A = 'b' }", "routes.b.to.o.headers = { A = 'a' }"},
	{"routes.b.to.o.set = { body.a = 2 }", "routes.b.to.o.set = { body.a = 1 }"},
	{"routes.b.to.o.remove = ['body.b']", "routes.b.to.o.remove = ['body.a']"},
	{"routes.b.to.o.transform = 'h'", "routes.b.to.o.transform = 'g'"},
	{"routes.b.to.o.dedupe_by = 'body.b'", "routes.b.to.o.dedupe_by = 'id'"},
	{"routes.b.to.o.require = 'stored'", ""},
	{"routes.b.to.o.timeout = '1s'", ""},
	{"routes.b.to.o.subject = 'out.{subject}'", ""},
	{"routes.b.to.o.stream = 'T'", ""},
	{"routes.a.to.o.create = true", ""},
	{"routes.a.to.o.queue = 'other'", "routes.a.to.o.exchange = ; routes.a.to.o.queue = 'out'"},
	{"routes.a.to.o.exchange = 'other'", ""},
	{"routes.a.to.o.key = '{{subject}}'", ""},

	{"requests.c.transform = 'h'", ""},
	{"requests.c.classify = 'h'", ""},
	{"requests.c.timeout = '1s'", ""},
	{"requests.c.in_flight = 2", ""},
	{"requests.c.on_error = 'reply'", ""},
	{"requests.c.reply.headers = { A = 'b' }", "requests.c.reply.headers = { A = 'a' }"},
	{"requests.c.reply.set = { body.a = 2 }", "requests.c.reply.set = { body.a = 1 }"},
	{"requests.c.reply.remove = ['body.a']", ""},
	{"requests.c.reply.transform = 'h'", ""},
	{"requests.c.from.broker = 'e'", ""},
	{"requests.c.from.subject = 'other'", ""},
	{"requests.d.from.queue = 'other'", ""},
	{"requests.d.from.create = true", ""},
	{"requests.d.from.create.type = 'direct'", withRequestBinding + "; requests.d.from.create = ; requests.d.from.create.type = 'topic'"},
	{"requests.d.from.exchange = 'other'", withRequestBinding},
	{"requests.d.from.keys = ['other']", withRequestBinding},
	{"requests.d.to.o.broker = 'e'", ""},
	{"requests.d.to.o.subject = 'other'", ""},
	{"requests.d.to.o.when = 'body.b'", ""},
	{"requests.d.to.o.otherwise = true", ""},
	{"requests.d.to.o.headers = { A = 'b' }", ""},
	{"requests.d.to.o.set = { body.a = 2 }", ""},
	{"requests.d.to.o.remove = ['body.b']", ""},
	{"requests.d.to.o.transform = 'h'", ""},
	{"requests.c.to.o.create = true", ""},
	{"requests.c.to.o.create.type = 'direct'", "requests.c.to.o.create.type = 'topic'"},
	{"requests.c.to.o.queue = 'other'", "requests.c.to.o.exchange = ; requests.c.to.o.queue = 'rpc'"},
	{"requests.c.to.o.exchange = 'other'", ""},
	{"requests.c.to.o.key = 'other'", ""},

	{"brokers.n.url = 'nats://localhost:2'", ""},
	{"brokers.n.url = 'nats://other@localhost'", "brokers.n.url = 'nats://token@localhost'"},
	{"brokers.n.urls = ['nats://localhost:2']", "brokers.n.url = ; brokers.n.urls = ['nats://localhost:1']"},
	{"brokers.e.embedded.dir = 'other'", ""},
	{"brokers.e.embedded.listen = '127.0.0.1:3'", ""},
	{"brokers.e.allow_insecure = true", ""},
	{"brokers.r.management_url = 'http://u:other@localhost'", "brokers.r.management_url = 'http://u:p@localhost'"},
	{"brokers.n.domain = 'hub'", ""},
	{"brokers.n.api_prefix = 'JS.other.API'", ""},
	{"brokers.n.inbox_prefix = '_INBOX_a'", ""},
	{"brokers.n.tls.handshake_first = true", withCertificate},
	{"brokers.n.user = 'other'", withPassword},
	{"brokers.n.password = 'other'", withPassword},
	{"brokers.n.password_file = 'routes.toml'", "brokers.n.user = 'u'; brokers.n.password_file = 'secret'"},
	{"brokers.n.token_file = 'secret'", ""},
	{"brokers.n.creds_file = 'secret'", ""},
	{"brokers.n.nkey_file = 'secret'", ""},
	{"brokers.n.tls.ca = 'secret'", withCertificate},
	{"brokers.n.tls.cert = 'routes.toml'", withCertificate},
	{"brokers.n.tls.key = 'routes.toml'", withCertificate},

	{"guests.g.file = 'other'", ""},
	{"guests.g.config = { a = 1 }", ""},
	{"guests.g.sha256 = '" + strings.Repeat("0", 64) + "'", ""},
	{"guests.g.timeout = '1s'", ""},
	{"guests.g.memory = '1MiB'", ""},

	{"store.broker = 'n'", ""},
	{"store.name = 'other'", ""},
	{"store.replicas = 1", ""},
	{"store.max_bytes = '1GiB'", ""},
	{"http.listen = '127.0.0.1:4'", ""},
}

// affectedParts says whose fingerprints change with a key, by the first two names in the key's path.
var affectedParts = map[string]string{
	"routes.a": "a", "routes.b": "b", "requests.c": "c", "requests.d": "d", "brokers.n": "a b c d n", "brokers.r": "a b c d r", "brokers.e": "e store", "guests.g": "a g",
	"store.broker": "store", "store.name": "a b c d store", "store.replicas": "store", "store.max_bytes": "store", "http.listen": "http",
}

// fingerprints loads baseSettings with further settings, and returns what a reload compares.
func fingerprints(t *testing.T, path string, further ...string) map[string]any {
	t.Helper()
	lines := map[string]string{}
	for line := range strings.SplitSeq(baseSettings+"; "+strings.Join(further, "; "), "; ") {
		name, value, _ := strings.Cut(line, " = ")
		lines[name] = line
		if value == "" {
			delete(lines, name)
		}
	}
	if err := os.WriteFile(path, []byte(strings.Join(slices.Sorted(maps.Values(lines)), "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	plan, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	parts := map[string]any{"store": plan.Store.Fingerprint(), "http": plan.Listen}
	for _, broker := range plan.Brokers {
		parts[broker.Name] = broker.Fingerprint()
	}
	for _, guest := range plan.Guests {
		parts[guest.Name] = guest.Fingerprint()
	}
	for _, route := range plan.All() {
		parts[route.Rules.Name] = route.Fingerprint()
	}
	return parts
}

func TestEachKeyChangesTheRightFingerprints(t *testing.T) {
	path, untested := write(t, ""), map[string]bool{}
	eachKey("", fileKeys, func(path string, k key) { untested[path] = k.keys == nil })
	dropNames := strings.NewReplacer(".a.", ".", ".b.", ".", ".c.", ".", ".d.", ".", ".o.", ".", ".n.", ".", ".r.", ".", ".e.", ".", ".g.", ".")
	for _, c := range keyChanges {
		name, _, _ := strings.Cut(c.change, " = ")
		delete(untested, dropNames.Replace(name))
		before, after := fingerprints(t, path, c.given), fingerprints(t, path, c.given, c.change)
		changed := slices.DeleteFunc(slices.Sorted(maps.Keys(before)), func(part string) bool { return before[part] == after[part] })
		equal(t, "the parts changed by "+c.change, strings.Join(changed, " "), affectedParts[strings.Join(strings.Split(name, ".")[:2], ".")])
	}
	for name, hasValue := range untested {
		if hasValue {
			t.Errorf("keyChanges has no row for %s", name)
		}
	}
}

func TestWritingOutADefaultChangesNoFingerprint(t *testing.T) {
	path := write(t, "")
	equal(t, "fingerprints", fingerprints(t, path, "routes.a.retry.delays = ['1s', '10s', '60s']",
		"routes.a.to.o.key = '{subject}'; guests.g.memory = '64MiB'; guests.g.config = {}; store.name = 'router'"), fingerprints(t, path))
}
