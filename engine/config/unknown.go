package config

import (
	"fmt"
	"slices"
	"strings"
)

// synonyms has, for a key, what other tools and the brokers' own documents call it.
var synonyms = map[string]string{
	"brokers":        "connections servers",
	"guests":         "plugins modules wasm",
	"requests":       "rpc rpcs",
	"reply":          "response answer",
	"cases":          "test tests",
	"http":           "metrics prometheus",
	"url":            "uri host hostname address addr server",
	"urls":           "hosts servers cluster",
	"user":           "username user_name login",
	"password":       "pass pwd passwd",
	"creds_file":     "creds credentials credentials_file",
	"nkey_file":      "nkey seed_file",
	"management_url": "management api_url",
	"domain":         "js_domain jetstream_domain",
	"allow_insecure": "insecure",
	"tls":            "ssl",
	"ca":             "ca_file cacert ca_cert",
	"cert":           "cert_file certificate",
	"dir":            "path store_dir data_dir directory",
	"file":           "path module wasm",
	"listen":         "port address addr bind",
	"from":           "source input",
	"to":             "destination dest output outputs target sink",
	"classify":       "guest classifier",
	"in_flight":      "prefetch prefetch_count concurrency max_ack_pending max_in_flight",
	"attempts":       "max max_attempts max_retries retries count",
	"delays":         "backoff interval",
	"subjects":       "filter filters filter_subject filter_subjects topic topics",
	"subject":        "topic",
	"consumer":       "durable durable_name",
	"start":          "deliver deliver_policy",
	"keys":           "routing_key routing_keys binding_key binding_keys bindings",
	"key":            "routing_key routingkey key_file",
	"when":           "if where filter condition match",
	"headers":        "header add_headers set_headers metadata meta",
	"set":            "add mapping map assign",
	"remove":         "delete del unset strip omit remove_headers",
	"otherwise":      "default else fallback",
	"create":         "declare auto_create",
	"type":           "kind exchange_type",
	"body":           "payload data",
}

// keyAdvice says what to write for a key that has no counterpart of its own,
// by the first and the last name of its path.
var keyAdvice = map[string]string{
	"nats nats":           "write [brokers.nats]",
	"rabbit rabbit":       "write [brokers.rabbit]",
	"rabbitmq rabbitmq":   "write [brokers.rabbitmq]",
	"routes retries":      "write retry = { attempts = 5 }",
	"routes max_retries":  "write retry = { attempts = 5 }",
	"routes max_attempts": "write retry = { attempts = 5 }",
	"routes durable":      "remove it, as all that create makes is durable",
	"routes name":         "remove it, as the name of a route or an output is the last part of its heading or key",
	"brokers type":        "remove it, as the URL's scheme says which kind of broker this is",
	"brokers kind":        "remove it, as the URL's scheme says which kind of broker this is",
	"brokers port":        `put the port in the URL, as in url = "nats://127.0.0.1:4222"`,
	"brokers vhost":       `put the virtual host in the URL, as in url = "amqp://127.0.0.1:5672/VHOST"`,
	"brokers token":       `write token_file = "PATH", or on NATS url = "nats://${TOKEN}@HOST"`,
}

// unknown reports a key that the table does not have. The key that was probably
// meant counts as given, so that it is not also reported as missing.
func (t *table) unknown(name string) {
	known := t.keyNames()
	for _, refused := range notForRequests {
		if len(t.path) > 1 && t.path[0] == "requests" && slices.Contains(strings.Fields(refused.keys), name) {
			t.fail(name, "is not for requests: %s", refused.why)
			if name == "subjects" && !t.has("subject") {
				t.values["subject"] = nil
			}
			return
		}
	}
	plain := strings.ReplaceAll(strings.ToLower(name), "-", "_")
	meant, hint := nearest(name, known), Suggest(name, known)
	synonym := slices.IndexFunc(known, func(k string) bool { return slices.Contains(strings.Fields(synonyms[k]), plain) })
	switch advice, home := keyAdvice[child(t.path, name)[0]+" "+plain], t.homeOf(name); {
	case synonym >= 0:
		meant, hint = known[synonym], fmt.Sprintf(" (did you mean %q?)", known[synonym])
	case advice != "":
		meant, hint = "", ": "+advice
	case meant == "" && home != "":
		hint = ": move it to " + home
	}
	t.doc.report(t.path, child(t.path, name), fmt.Sprintf("unknown key %.80q%s", name, hint))
	if meant != "" && !t.has(meant) {
		t.values[meant] = nil
	}
}

// homeOf names the tables nearest to t that have a key of this name, or returns "".
func (t *table) homeOf(name string) string {
	var homes []string
	best := -1
	walkKeys(nil, t.doc.keys, func(home []string, k key) {
		if k.name != name {
			return
		}
		shared := 0
		for home = slices.Clone(home); shared < min(len(home), len(t.path)) && (home[shared] == anyName || home[shared] == t.path[shared]); shared++ {
			home[shared] = t.path[shared : shared+1].String()
		}
		if shared > best {
			best, homes = shared, nil
		}
		if shared == best && len(home) > 0 {
			homes = append(homes, strings.Join(home, "."))
		} else if shared == best {
			homes = append(homes, "a heading of its own, such as ["+name+"]")
		}
	})
	return strings.Join(homes, " or ")
}

// anyName stands in a key path for a name that the user picks.
const anyName = "NAME"

// walkKeys visits the keys at every depth, each with the path of its table.
func walkKeys(home []string, keys []key, visit func(home []string, k key)) {
	for _, k := range keys {
		visit(home, k)
		inner := child(home, k.name)
		if k.typ == named {
			inner = child(inner, anyName)
		}
		walkKeys(inner, k.keys, visit)
	}
}

// isKnownKey reports whether any table of a routes file or a cases file has a key of this name.
func isKnownKey(name string) (known bool) {
	walkKeys(nil, slices.Concat(fileKeys, testFileKeys), func(_ []string, k key) { known = known || k.name == name })
	return known
}
