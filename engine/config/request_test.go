package config

import (
	"errors"
	"strings"
	"testing"
	"time"
)

const (
	requestFrom = "[requests.p]; from = { broker = 'n', subject = 'price.>' }; "
	requestTo   = "to.o = { broker = 'r', queue = 'rpc' }; "
)

func withRequest(s string) string { return withTop(requestFrom + requestTo + s) }
func withRequestFrom(s string) string {
	return withTop("[requests.p]; from = { " + s + " }; " + requestTo)
}
func withRequestTo(s string) string { return withTop(requestFrom + "to.o = { " + s + " }") }

const priceStream = "; [routes.a]; from = { broker = 'r', queue = 'in' }; to.o = { broker = 'n', stream = 'S', subject = 'price.eu', create = true }"

var requestErrors = []errorCase{
	{withRequest("split = 'body.a'"), "requests.p.split", "one answer"},
	{withRequest("retry.attempts = 2"), "requests.p.retry", "sent once"},
	{withRequest("timeout = '25h'"), "requests.p.timeout", `"24h"`},
	{withRequest("on_error = 'park'"), "requests.p.on_error", `"no_reply" or "reply"`},
	{withRequest("reply.transform = 'g'"), "requests.p.reply.transform", "no guest"},
	{withRequest("reply.set.body.a = 'body.'"), "requests.p.reply.set.body.a", ""},
	{withRequest("response = {}"), "requests.p", `did you mean "reply"`},
	{withTop(requestFrom), "requests.p", "has no output"},
	{withRequest("to.b = { broker = 'r', queue = 'b', otherwise = true }"), "requests.p.to.o", "exactly one output"},
	{withRequestTo("broker = 'r', queue = 'a', otherwise = true }; to.b = { broker = 'r', queue = 'b', otherwise = true"), "requests.p.to.b.otherwise", "exactly one output"},
	{withRequestTo("broker = 'r', queue = 'a', when = 'false'"), "requests.p.to.o.when", "no request can reach"},
	{withRequestTo("broker = 'r', queue = 'a', timeout = '1s'"), "requests.p.to.o", "move it to requests.p"},
	{withRequestTo("broker = 'r', queue = 'a.{death.queue}'"), "requests.p.to.o.queue", "only a dead letter"},
	{withRequestTo("broker = 'n', subject = 'a', stream = 'S'"), "requests.p.to.o.stream", "not stored"},
	{withRequestTo("broker = 'n', subject = 'a', create = true"), "requests.p.to.o.create", "is for RabbitMQ"},
	{withRequestTo("broker = 'n'"), "requests.p", "never reach a server (p -> p)"},
	{withRequest("[requests.q]; from = { broker = 'r', queue = 'rpc' }; to.o = { broker = 'n', subject = 'price.eu' }"), "requests.q", "(q -> p -> q)"},
	{withRequestFrom("broker = 'n'"), "requests.p.from", `"subject" is missing`},
	{withRequestFrom("broker = 'n', subjects = ['a']"), "requests.p.from.subjects", "one subject"},
	{withRequestFrom("broker = 'n', subject = 'a.#'"), "requests.p.from.subject", `"a.>"`},
	{withRequestFrom("broker = 'n', subject = '>'"), "requests.p.from.subject", "only wildcards"},
	{withRequestFrom("broker = 'n', subject = '_INBOX.>'"), "requests.p.from.subject", "for replies"},
	{withRequestFrom("broker = 'r', queue = 'in'") + plainRoute, "requests.p.from.queue", "also read by routes.a"},
	{withRequest("[requests.q]; from = { broker = 'n', subject = 'price.eu' }; " + requestTo), "requests.q.from.subject", "sent twice"},
	{withRequest(priceStream), "requests.p.from.subject", `captured by stream "S"`},
	{withTop("[requests.p]; from = { broker = 'r', queue = 'q' }; to.o = { broker = 'n', subject = 'price.{subject}' }" + priceStream), "requests.p.to.o.subject", `captured by stream "S"`},
	{withRoute("[requests.a]; from = { broker = 'n', subject = 'a' }; " + requestTo), "requests.a", "rename one"},
}

func TestOnlyRequestsNeedNoStoreUnlessTheFileHasOne(t *testing.T) {
	const onRabbit = "brokers.r.url = 'amqp://127.0.0.1'\n[requests.p]\nfrom = { broker = 'r', queue = 'q' }\nto.o = { broker = 'r', queue = 'rpc' }"
	for content, want := range map[string]bool{onRabbit: false, withRequest(""): false, withRequest("[store]"): true, withRequest(plainRoute): true} {
		plan := mustLoad(t, content)
		equal(t, "HasStore of\n"+content, plan.HasStore(), want)
		equal(t, "the defaults", *plan.Requests[0].Request, Request{Timeout: 5 * time.Second})
	}
}

func TestCasesOfRequestsAndRoutesKeepToTheirKeys(t *testing.T) {
	plan := mustLoad(t, withRequest(plainRoute))
	for keys, want := range map[string]string{
		"route = 'p'; expect.parked = 'unmatched'":                   "is for a route",
		"route = 'p'; expect.reply.body = 'a'":                       "needs what the server answers",
		"route = 'p'; expect = { fails = 'timeout', reply = {} }":    "on_error",
		"route = 'p'; expect = {}":                                   "expects nothing",
		"route = 'p'; expect = { fails = 'failed', body = 'a' }":     "goes with to",
		"route = 'a'; answer.body = 'a'; expect = { to = ['o'] }":    "is for a request",
		"route = 'a'; expect = { to = ['o'], fails = 'unroutable' }": "is for a request",
	} {
		_, err := LoadCases(write(t, "[cases.c]\nsubject = 'price.eu'\n"+strings.ReplaceAll(keys, "; ", "\n")), plan)
		if errs, _ := errors.AsType[FileErrors](err); len(errs) != 1 || !strings.Contains(errs[0].Text, want) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}
