package config

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

var schemeKinds = map[string]Kind{"nats": NATS, "tls": NATS, "ws": NATS, "wss": NATS, "amqp": Rabbit, "amqps": Rabbit}

// broker reads one broker. Its Kind is empty if the file does not show it.
func (l *loader) broker(t *table) *Broker {
	b := &Broker{Name: t.name()}
	given := slices.DeleteFunc([]string{"url", "urls", "embedded"}, func(name string) bool { return !t.has(name) })
	switch {
	case len(given) == 0:
		t.fail("", `has no address: add url = "nats://…" or "amqp://…", or embedded = { dir = "…" }`)
	case len(given) > 1:
		t.fail("", "has %s: keep one", strings.Join(given, " and "))
	case t.failed(given[0]):
	case given[0] == "embedded":
		l.embedded(t, b)
	default:
		loadRemote(t, given[0], b)
	}
	return b
}

// secureSchemes has the scheme with TLS for each one without.
var secureSchemes = map[string]string{"nats": "tls", "ws": "wss", "amqp": "amqps"}

func loadRemote(t *table, name string, b *Broker) {
	written := t.texts("urls")
	if name == "url" {
		written = []string{t.text("url")}
	}
	var first *url.URL
	var user *url.Userinfo
	var remoteHost string
	for _, raw := range written {
		u, err := parseURL(raw, "nats", "tls", "ws", "wss", "amqp", "amqps")
		if err != nil {
			t.fail(name, "%v", err)
			return
		}
		first, user = cmp.Or(first, u), cmp.Or(user, u.User)
		if u.Scheme != first.Scheme || u.User != nil && u.User.String() != user.String() {
			t.fail(name, "the URLs differ in scheme or credentials: the members of a cluster share both")
			return
		}
		if !IsLoopback(u.Hostname()) {
			remoteHost = u.Hostname()
		}
		u.User = nil
		b.URLs = append(b.URLs, u.String())
	}
	b.Kind = schemeKinds[first.Scheme]
	t.checkKind(b)
	t.load(brokerKeys(b))
	b.APIPrefix, b.InboxPrefix = strings.TrimSuffix(b.APIPrefix, "."), strings.TrimSuffix(b.InboxPrefix, ".")
	if b.Domain != "" && b.APIPrefix != "" {
		t.fail("", "has both domain and api_prefix: keep domain for a JetStream domain, or api_prefix for an API that the account imports")
	}
	loadTLS(t, b, first.Scheme)
	authenticated := resolveCredentials(t, b, user) || t.section("tls").has("cert")
	if b.Kind == Rabbit && !authenticated {
		b.User, b.Password = "guest", newSecret("guest")
	}
	if remoteHost != "" && !t.flag("allow_insecure") {
		if b.TLS == nil {
			t.fail(name, "is plaintext to %q, which is not loopback: use %s://, or set allow_insecure = true", remoteHost, secureSchemes[first.Scheme])
		}
		if !authenticated {
			t.fail(name, "has no authentication to %q, which is not loopback: add credentials, or set allow_insecure = true", remoteHost)
		}
	}
	loadManagement(t, b)
}

// parseURL never quotes the URL in an error, since it may hold a password.
func parseURL(raw string, schemes ...string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	switch {
	case strings.Count(raw, "://") > 1 && strings.Contains(raw, ",") && len(schemes) > 2:
		return nil, errors.New("has several URLs in one string: list a cluster under `urls`, as in urls = [\"nats://a\", \"nats://b\"]")
	case !strings.Contains(raw, "://"):
		return nil, errors.New("has no scheme: begin it with " + schemeAdvice(schemes))
	// A password with a bare / ? or # ends the host early, and would be printed as part of the rest.
	case err != nil, u.Host != "" && strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@"):
		return nil, errors.New("is not a valid URL: write SCHEME://HOST:PORT, and percent-encode any password in it or move that to `password`")
	case !slices.Contains(schemes, u.Scheme) || u.Hostname() == "":
		return nil, errors.New("must be " + schemeAdvice(schemes) + ", and then a host")
	case strings.Contains(u.Host, ","), (u.Scheme == "nats" || u.Scheme == "tls") && strings.Trim(u.Path, "/") != "":
		return nil, errors.New("has more than a host and a port: give one server a URL, and list a cluster under `urls`")
	case u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("has a ? or # part: remove it; certificates go under `tls`")
	case u.Port() != "" && portNumber(u.Port()) == 0:
		return nil, errors.New("has a port that is not from 1 to 65535")
	}
	return u, nil
}

func schemeAdvice(schemes []string) string {
	if schemes[0] == "http" {
		return "http:// or https://"
	}
	return "nats://, tls://, ws:// or wss:// for NATS, or amqp:// or amqps:// for RabbitMQ"
}

// portNumber returns 0 for what is not a port.
func portNumber(text string) int {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return int(port)
}

// IsLoopback reports whether a host, without a port, is this machine.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

func loadTLS(t *table, b *Broker, scheme string) {
	if !t.has("tls") && secureSchemes[scheme] != "" {
		return
	}
	files := t.section("tls")
	files.checkKind(b)
	files.load(files.keys)
	b.TLS = &TLS{CA: files.text("ca"), Cert: files.text("cert"), Key: files.text("key"), HandshakeFirst: files.flag("handshake_first")}
	if files.has("cert") != files.has("key") {
		files.fail("", "a client certificate needs both cert and key: add the other")
	}
	switch {
	case scheme == "amqp", scheme == "ws":
		t.fail("tls", "has no effect while the URL begins with %s://: use %s://", scheme, secureSchemes[scheme])
	case scheme == "wss" && b.TLS.HandshakeFirst:
		files.fail("handshake_first", "has no effect on a wss:// URL, which always begins with the handshake: remove it")
	}
}

// resolveCredentials adds the credentials from a broker's URL, checks that the broker
// has at most one kind of credential, and reports whether it has one.
func resolveCredentials(t *table, b *Broker, inURL *url.Userinfo) bool {
	kinds := slices.DeleteFunc([]string{"password", "password_file", "token_file", "creds_file", "nkey_file"},
		func(name string) bool { return !t.has(name) })
	hasUser, hasPassword := t.has("user"), t.has("password") || t.has("password_file")

	switch password, set := inURL.Password(); {
	case inURL.Username() == "" && !set:
	case b.Kind == NATS && !set && !hasPassword:
		b.Token, kinds = newSecret(inURL.Username()), append(kinds, "a token in the URL")
	default:
		if hasUser && inURL.Username() != "" {
			t.fail("user", "the URL has a user too: keep one")
		}
		b.User = cmp.Or(b.User, inURL.Username())
		hasUser = hasUser || b.User != ""
		if set {
			b.Password, hasPassword, kinds = newSecret(password), true, append(kinds, "a password in the URL")
		}
	}

	switch {
	case slices.ContainsFunc(kinds, t.failed):
	case len(kinds) > 1:
		t.fail("", "has conflicting credentials (%s): keep one", strings.Join(kinds, ", "))
	case hasPassword && !hasUser:
		t.fail("", "has a password but no user: add user")
	case hasUser && len(kinds) == 0:
		t.fail("", "has a user but no password: add password or password_file, or remove the user")
	case hasUser && !hasPassword && b.Kind == NATS:
		t.fail("user", "does not go with %s: remove it", kinds[0])
	}
	return len(kinds) > 0
}

func loadManagement(t *table, b *Broker) {
	const name = "management_url"
	if t.text(name) == "" {
		return
	}
	u, err := parseURL(t.text(name), "http", "https")
	if err != nil {
		t.reject(name, "%v", err)
		return
	}
	password, _ := u.User.Password()
	b.ManagementUser, b.ManagementPassword = u.User.Username(), newSecret(password)
	u.User = nil
	b.ManagementURL = strings.TrimRight(u.String(), "/")
	if u.Scheme == "http" && !IsLoopback(u.Hostname()) && !t.flag("allow_insecure") {
		t.fail(name, "is plaintext to %q, which is not loopback: use https://, or set allow_insecure = true", u.Hostname())
	}
	if t.section("tls").has("cert") && b.ManagementUser == "" && b.User == "" && !t.has("token_file") {
		t.fail(name, "the management API does not log in by certificate: put a user and password in this URL")
	}
}

func (l *loader) embedded(t *table, b *Broker) {
	server := t.section("embedded")
	b.Kind = NATS
	t.checkKind(b)
	for _, name := range []string{"tls", "token_file", "creds_file", "nkey_file"} {
		if t.values[name] != nil {
			t.reject(name, "an embedded server takes only user with password or password_file: remove it, or run NATS on its own")
		}
	}
	for _, name := range []string{"domain", "api_prefix"} {
		if t.values[name] != nil {
			t.reject(name, "an embedded server has only its own JetStream: remove it, or give a url in place of embedded")
		}
	}
	t.load(brokerKeys(b))
	b.InboxPrefix = strings.TrimSuffix(b.InboxPrefix, ".")
	authenticated := resolveCredentials(t, b, nil)

	host, port, _ := net.SplitHostPort(server.text("listen")) // checkListen has passed.
	b.Embedded = &Embedded{Dir: server.text("dir"), Host: cmp.Or(host, "0.0.0.0"), Port: portNumber(port)}
	if !authenticated && !t.flag("allow_insecure") {
		b.TokenFile = filepath.Join(b.Embedded.Dir, "router.token") // The server writes it when it first starts.
	}
	if server.failed("listen") {
		return
	}
	if !IsLoopback(host) && !t.flag("allow_insecure") {
		server.fail("listen", "serves plaintext on %q, which is not loopback: listen on 127.0.0.1, or give the broker a user, a password and allow_insecure = true", b.Embedded.Host)
	}
	if address, err := netip.ParseAddr(b.Embedded.Host); err == nil && address.IsUnspecified() {
		host = "127.0.0.1"
	}
	b.URLs = []string{"nats://" + net.JoinHostPort(host, port)}
	for _, other := range l.plan.Brokers {
		if other.Embedded != nil && (other.Embedded.Dir == b.Embedded.Dir || slices.Equal(other.URLs, b.URLs)) {
			server.fail("", "has the same dir or listen as broker %q: give each its own", other.Name)
			break
		}
	}
}

// server identifies what a broker connects to. Two brokers may name one server, with different credentials.
// One address can lead to several JetStreams, which count as different servers.
func (b *Broker) server() string {
	if len(b.URLs) == 0 {
		return b.Name
	}
	return strings.TrimSuffix(slices.Min(b.URLs), "/") + " " + b.Domain + " " + b.APIPrefix
}
