package config

import (
	"testing"
	"time"
)

func TestCreateSettingsServeEveryPlace(t *testing.T) {
	plan := mustLoad(t, withTop(fromQueue+`to.a = { broker = 'n', stream = 'S', subject = 'a', create = true }
to.b = { broker = 'n', stream = 'S', subject = 'b', create = { max_age = '1h', max_bytes = '1GiB', replicas = 3 } }
to.c = { broker = 'r', exchange = 'x', create = true }
to.d = { broker = 'r', exchange = 'x', create = { type = 'fanout' } }`))
	equal(t, "streams", plan.Brokers[0].Streams, []Stream{{"routes.a.to.a", "S", []string{"a", "b"}, time.Hour, 1 << 30, 3}})
	equal(t, "exchanges", plan.Brokers[1].Exchanges, []Exchange{{"routes.a.to.c", "x", "fanout"}})
}

func TestConnectionKeys(t *testing.T) {
	b := mustLoad(t, withBroker("url = 'wss://t@far.example/nats'; api_prefix = 'JS.a.API.'; inbox_prefix = '_INBOX_a'")).Brokers[2]
	equal(t, "broker", []any{b.Kind, b.URLs[0], b.TLS != nil, b.APIPrefix, b.InboxPrefix}, []any{NATS, "wss://far.example/nats", true, "JS.a.API", "_INBOX_a"})
}

func TestWildcardsCanBeMeantLiterally(t *testing.T) {
	plan := mustLoad(t, withTop(`[routes.a]; from = { broker = 'n', stream = 'S', subjects = ['a.{#}', 'lang.c#'] }
to.a = { broker = 'n', subject = 'b.{#}' }; to.b = { broker = 'r', exchange = 'x', key = 'b.{*}' }; to.c = { broker = 'r', exchange = 'amq.fanout', key = '#' }
[routes.b]; from = { broker = 'r', queue = 'b', exchange = 'y', keys = ['a.{>}'], create = true }; `+toQueue+`
[routes.c]; from = { broker = 'r', queue = 'c', exchange = 'amq.direct', keys = ['>'], create = true }; `+toQueue))
	a, queues := plan.Routes[0], plan.Brokers[1].Queues
	equal(t, "subjects", a.From.Subjects, []string{"a.#", "lang.c#"})
	equal(t, "addresses", []string{a.To[0].Address.String(), a.To[1].Address.String(), a.To[2].Address.String()}, []string{"b.#", "b.*", "#"})
	equal(t, "bindings", append(queues[0].Bindings, queues[1].Bindings...), []Binding{{"y", "a.>"}, {"amq.direct", ">"}})
}
