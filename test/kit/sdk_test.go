//go:build sdk

package kit

import (
	"encoding/json"
	"strings"
	"testing"

	"wasmrouter/test/toolchains"
)

// newRustWorkspace also has cargo on its PATH, and the SDK's crates.
func newRustWorkspace(t *testing.T) workspace {
	w := newWorkspace(t, toolchains.RustBin(t))
	w.env = append(w.env, "CARGO_HOME="+toolchains.CargoHome(t))
	return w
}

func TestRustTutorial(t *testing.T) {
	followTutorial(newRustWorkspace(t), tutorial{"rust", "src/lib.rs", "fn sorts_by_size", "src/lib.rs", "fn classify"})
}

func TestRustTransformStarter(t *testing.T) { useTransformStarter(newRustWorkspace(t), "rust") }

func TestRun(t *testing.T) {
	w := newRustWorkspace(t)
	w.sh(0, "router guest new . --lang rust")
	w.write("src/lib.rs", w.read("testdata/probe.rs"))
	w.sh(0, "make")
	for name, test := range map[string]func(workspace){
		"every field": everyField, "bodies": bodies, "policy": policy, "failures": failures, "JSON": asJSON, "by name": byName,
		"transform": transform,
	} {
		t.Run(name, func(t *testing.T) { test(workspace{t, w.dir, w.env}) })
	}
}

func everyField(w workspace) {
	w.runGuest(0, `guest.wasm -b hi -s s --id i --origin o -H 'z: 1; a=2' -H a:b=é,2 --route r --hops 3 --content-type ct `+
		`--content-encoding ce --type t --correlation-id c --reply-to rt --app-id a --expiration 9 --priority 200 --timestamp 1970-01-01T00:01:00Z`,
		`body: [104, 105], subject: "s", id: "i", origin: "o", headers: [("a:b", "é,2"), ("z", "1; a=2")], route: "r", hops: 3, `+
			`content_type: "ct", content_encoding: "ce", type: "t", correlation_id: "c", reply_to: "rt", app_id: "a", `+
			`expiration: "9", priority: 200, timestamp: 60`)
}

func bodies(w workspace) {
	w.write("body", "red\x1b[31m")
	w.runGuest(0, "guest.wasm -s echo -f body", `stderr   saw red\x1b[31m`, "verdict  send to a, b\n", `header   Body: red\x1b[31m`, "of 8 bytes")
	w.runGuest(0, "guest.wasm -s echo -f - --log-level error <body", "saw red")
	w.runGuest(1, "guest.wasm -f /dev/zero --memory-mib 2", "larger than the guest's 2048 KiB")
	w.runGuest(2, "guest.wasm -f absent", "absent")
}

func policy(w workspace) {
	w.runGuest(0, "guest.wasm --reason too_large --detail d --output a --attempts 2 --max-attempts 7", `TooLarge d Some("a") 2/7`, "ruling   park\n")
	w.runGuest(0, "guest.wasm --reason loop -s retry", "Loop  None 1/5", "ruling   retry after 1m30s\n")
	w.runGuest(0, "guest.wasm --reason refused -s divert", "ruling   divert to b\n")
	w.runGuest(0, "guest.wasm --reason refused -s discard", "ruling   discard\n")
}

func transform(w workspace) {
	w.runGuest(0, "guest.wasm --transform -H Secret=1 -H k=v --priority 3 -b 'a\nb'", "message  1\nheader   k: v\nproperty priority: 3\nbody     a\\nb\n")
	w.runGuest(0, "guest.wasm --transform -s binary", "base64   /w==\n")
	w.runGuest(1, "guest.wasm --transform -s reserved", "guest_failed", `the header "Router-Hops" is reserved`)
	w.runGuest(2, "guest.wasm --transform --reason loop", "--transform")
}

func failures(w workspace) {
	w.runGuest(1, "guest.wasm -s panic", "stderr   panicked at src/lib.rs:", "no such tenant", "guest_failed")
	w.sh(1, "router guest run guest.wasm -s spin", "timeout", "100ms")
	w.runGuest(1, "guest.wasm -s reserved", `"Router-Hops", which is reserved`)
	w.runGuest(1, "absent.wasm", "absent.wasm")
	w.runGuest(2, "guest.wasm -H bare", "NAME=VALUE")
	w.runGuest(2, "guest.wasm --reason unrutable", "unroutable")
	w.runGuest(2, "guest.wasm --attempts 2", "go with --reason")
	w.runGuest(2, "guest.wasm --guest-config 5", "must be one table")
}

func asJSON(w workspace) {
	var got struct {
		Verdict, Error string
		Outputs        []string
		Headers        map[string]string
		Logs           []struct{ Text string }
		Call           int64 `json:"call_ns"`
	}
	out := w.runGuest(0, "guest.wasm -s echo -b x --json")
	if err := json.Unmarshal([]byte(out), &got); err != nil || got.Verdict != "send" || len(got.Outputs) != 2 ||
		got.Headers["Body"] != "x" || len(got.Logs) != 1 || got.Logs[0].Text != "saw x" || got.Call <= 0 {
		w.Errorf("%v: %s", err, out)
	}
	out = w.runGuest(1, "guest.wasm -s panic --json 2>/dev/null")
	if err := json.Unmarshal([]byte(out), &got); err != nil || !strings.HasPrefix(got.Error, "guest_failed") {
		w.Errorf("%v: %s", err, out)
	}
}

func byName(w workspace) {
	w.runGuest(2, "probe", "no routes file")
	w.write("routes.toml", `
		brokers.nats.embedded = { dir = "data" }
		guests.probe.file = "guest.wasm"
		guests.judge.file = "guest.wasm"
		guests.editor.file = "guest.wasm"
		[routes.r]
		from = { broker = "nats", stream = "IN", subjects = ["in"], create = true }
		classify = "probe"
		transform = "editor"
		dead_letter_policy = "judge"
		to.a = { broker = "nats", stream = "OUT", subject = "out", create = true }`)
	if out := w.runGuest(0, "probe -s echo", `warning  route "r" has no output "b"`); strings.Count(out, "warning") != 1 {
		w.Errorf("want one warning:\n%s", out)
	}
	w.runGuest(0, "editor", "verdict  send 1 message\n")
	w.runGuest(2, "judge", "--reason")
	w.runGuest(0, "judge --reason loop", "ruling   park")
	w.runGuest(2, "prob", "probe, judge")
}

func TestPolicyAloneNeedsAReason(t *testing.T) {
	w := newRustWorkspace(t)
	w.sh(0, "router guest new . --lang rust")
	w.write("src/lib.rs", `use router_guest::{Case, Ruling};
		router_guest::export! { dead_letter: rule }
		fn rule(_: &Case) -> Ruling { Ruling::Discard }`)
	w.sh(0, "make")
	w.runGuest(2, "guest.wasm", "not a classifier", "--reason")
	w.runGuest(0, "guest.wasm --reason loop", "ruling   discard\n")
}

func TestCloudEvents(t *testing.T) {
	w := newWorkspace(t)
	w.write("guest.wasm", string(toolchains.Rust(t, "guests/examples/cloudevents")))
	guest := `guest.wasm --guest-config '{"types": {"order.created": "orders", "order.*": ["audit", "search"]}}' `
	w.runGuest(0, guest+"-H ce-type=order.created", "send to orders\n")
	w.runGuest(0, guest+`--content-type application/cloudevents+json -b '{"specversion":"1.0","type":"order.paid"}'`, "send to audit, search\n")
	w.runGuest(0, guest+"-H ce-type=other", "unmatched")
	w.runGuest(1, "guest.wasm", "types is needed")
}

func TestPriority(t *testing.T) {
	w := newWorkspace(t)
	w.write("guest.wasm", string(toolchains.AssemblyScript(t, "guests/examples/priority")))
	w.runGuest(0, "guest.wasm --priority 5 --hops 1 --app-id a -H A=1", "send to urgent\n")
	w.runGuest(0, "guest.wasm --priority 4 --hops 9 -b body", "send to normal\n")
	w.runGuest(0, "guest.wasm -H A=Priority -H Priority=high -H Z=1", "send to urgent\n")
	w.runGuest(0, "guest.wasm -H Priority=low --priority 9", "send to normal\n")
	w.runGuest(0, "guest.wasm -H Priority=soon", "refuse: the Priority header is neither high nor low\n")
}

func TestAssemblyScriptAbortReachesTheHost(t *testing.T) {
	w := newWorkspace(t)
	w.sh(0, `cp "$CHECKOUT"/guests/examples/priority/*.* .`)
	w.insert("index.ts", "function classify", `assert(priority < 10, "no such priority");`)
	w.env = append(w.env, "ASC="+toolchains.Asc(t))
	w.sh(0, `"$ASC" index.ts --outFile guest.wasm -O0`)
	w.runGuest(1, "guest.wasm --priority 10", "stderr   abort: no such priority at index.ts:", "guest_failed")
}
