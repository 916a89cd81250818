package kit

import (
	"encoding/json"
	"strings"
	"testing"

	"wasmrouter/test/toolchains"
)

func TestRun(t *testing.T) {
	d := newDesk(t)
	d.sh(0, "router guest new . --lang rust")
	d.write("src/lib.rs", d.read("testdata/probe.rs"))
	d.sh(0, "make")
	for name, test := range map[string]func(desk){
		"every field": everyField, "bodies": bodies, "policy": policy, "failures": failures, "JSON": asJSON, "by name": byName,
	} {
		t.Run(name, func(t *testing.T) { test(desk{t, d.dir, d.env}) })
	}
}

func everyField(d desk) {
	d.try(0, `guest.wasm -b hi -s s --id i --origin o -H 'z: 1; a=2' -H a:b=é,2 --route r --hops 3 --content-type ct `+
		`--content-encoding ce --type t --correlation-id c --reply-to rt --app-id a --expiration 9 --priority 200 --timestamp 1970-01-01T00:01:00Z`,
		`body: [104, 105], subject: "s", id: "i", origin: "o", headers: [("a:b", "é,2"), ("z", "1; a=2")], route: "r", hops: 3, `+
			`content_type: "ct", content_encoding: "ce", type: "t", correlation_id: "c", reply_to: "rt", app_id: "a", `+
			`expiration: "9", priority: 200, timestamp: 60`)
}

func bodies(d desk) {
	d.write("body", "red\x1b[31m")
	d.try(0, "guest.wasm -s echo -f body", `stderr   saw red\x1b[31m`, "verdict  send to a, b\n", `header   Body: red\x1b[31m`, "of 8 bytes")
	d.try(0, "guest.wasm -s echo -f - --log-level error <body", "saw red")
	d.try(1, "guest.wasm -f /dev/zero --memory-mib 2", "larger than the guest's 2048 KiB")
	d.try(2, "guest.wasm -f absent", "absent")
}

func policy(d desk) {
	d.try(0, "guest.wasm --reason too_large --detail d --output a --attempts 2 --max-attempts 7", `TooLarge d Some("a") 2/7`, "ruling   park\n")
	d.try(0, "guest.wasm --reason loop -s retry", "Loop  None 1/5", "ruling   retry after 1m30s\n")
	d.try(0, "guest.wasm --reason refused -s divert", "ruling   divert to b\n")
	d.try(0, "guest.wasm --reason refused -s discard", "ruling   discard\n")
}

func failures(d desk) {
	d.try(1, "guest.wasm -s panic", "stderr   panicked at src/lib.rs:", "no such tenant", "guest_failed")
	d.sh(1, "router guest run guest.wasm -s spin", "timeout", "100ms")
	d.try(1, "guest.wasm -s reserved", `"Router-Hops", which is reserved`)
	d.try(1, "absent.wasm", "absent.wasm")
	d.try(2, "guest.wasm -H bare", "NAME=VALUE")
	d.try(2, "guest.wasm --reason unrutable", "unroutable")
	d.try(2, "guest.wasm --attempts 2", "go with --reason")
	d.try(2, "guest.wasm --guest-config 5", "must be one table")
}

func asJSON(d desk) {
	var got struct {
		Verdict, Error string
		Outputs        []string
		Headers        map[string]string
		Logs           []struct{ Text string }
		Call           int64 `json:"call_ns"`
	}
	out := d.try(0, "guest.wasm -s echo -b x --json")
	if err := json.Unmarshal([]byte(out), &got); err != nil || got.Verdict != "send" || len(got.Outputs) != 2 ||
		got.Headers["Body"] != "x" || len(got.Logs) != 1 || got.Logs[0].Text != "saw x" || got.Call <= 0 {
		d.Errorf("%v: %s", err, out)
	}
	out = d.try(1, "guest.wasm -s panic --json 2>/dev/null")
	if err := json.Unmarshal([]byte(out), &got); err != nil || !strings.HasPrefix(got.Error, "guest_failed") {
		d.Errorf("%v: %s", err, out)
	}
}

func byName(d desk) {
	d.try(2, "probe", "no routes file")
	d.write("routes.toml", `
		brokers.nats.embedded = { dir = "data" }
		guests.probe.file = "guest.wasm"
		guests.judge.file = "guest.wasm"
		[routes.r]
		from = { broker = "nats", stream = "IN", subjects = ["in"], create = true }
		classify = "probe"
		dead_letter_policy = "judge"
		to.a = { broker = "nats", stream = "OUT", subject = "out", create = true }`)
	if out := d.try(0, "probe -s echo", `warning  route "r" has no output "b"`); strings.Count(out, "warning") != 1 {
		d.Errorf("want one warning:\n%s", out)
	}
	d.try(2, "judge", "--reason")
	d.try(0, "judge --reason loop", "ruling   park")
	d.try(2, "prob", "probe, judge")
}

func TestPolicyAloneNeedsAReason(t *testing.T) {
	d := newDesk(t)
	d.sh(0, "router guest new . --lang rust")
	d.write("src/lib.rs", `use router_guest::{Case, Ruling};
		router_guest::export! { dead_letter: rule }
		fn rule(_: &Case) -> Ruling { Ruling::Discard }`)
	d.sh(0, "make")
	d.try(2, "guest.wasm", "not a classifier", "--reason")
	d.try(0, "guest.wasm --reason loop", "ruling   discard\n")
}

func TestCloudEvents(t *testing.T) {
	d := newDesk(t)
	d.write("guest.wasm", string(toolchains.Rust(t, "guests/examples/cloudevents")))
	guest := `guest.wasm --guest-config '{"types": {"order.created": "orders", "order.*": ["audit", "search"]}}' `
	d.try(0, guest+"-H ce-type=order.created", "send to orders\n")
	d.try(0, guest+`--content-type application/cloudevents+json -b '{"specversion":"1.0","type":"order.paid"}'`, "send to audit, search\n")
	d.try(0, guest+"-H ce-type=other", "unmatched")
	d.try(1, "guest.wasm", "types is needed")
}

func TestPriority(t *testing.T) {
	d := newDesk(t)
	d.write("guest.wasm", string(toolchains.AssemblyScript(t, "guests/examples/priority")))
	d.try(0, "guest.wasm --priority 5 --hops 1 --app-id a -H A=1", "send to urgent\n")
	d.try(0, "guest.wasm --priority 4 --hops 9 -b body", "send to normal\n")
	d.try(0, "guest.wasm -H A=Priority -H Priority=high -H Z=1", "send to urgent\n")
	d.try(0, "guest.wasm -H Priority=low --priority 9", "send to normal\n")
	d.try(0, "guest.wasm -H Priority=soon", "refuse: the Priority header is neither high nor low\n")
}

func TestAssemblyScriptAbortReachesTheHost(t *testing.T) {
	d := newDesk(t)
	d.sh(0, `cp "$CHECKOUT"/guests/examples/priority/*.* .`)
	d.insert("index.ts", "function classify", `assert(priority < 10, "no such priority");`)
	d.env = append(d.env, "ASC="+toolchains.Asc(t))
	d.sh(0, `"$ASC" index.ts --outFile guest.wasm -O0`)
	d.try(1, "guest.wasm --priority 10", "stderr   abort: no such priority at index.ts:", "guest_failed")
}
