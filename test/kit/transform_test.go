package kit

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"

	"wasmrouter/test/rig"
	"wasmrouter/test/toolchains"
)

func TestGoTransformStarter(t *testing.T) { useTransformStarter(newWorkspace(t), "go") }

func useTransformStarter(w workspace, lang string) {
	w.sh(0, "router guest new . --kind transform --lang "+lang, `transform = "NAME"`)
	w.sh(0, "make test; make")
	w.runGuest(0, `guest.wasm --id 7 -H k=v --body '{"items": [1.10, {}]}'`, "verdict  send 2 messages\n"+
		"message  1\nid       7#1\nheader   Item: 1\nheader   k: v\nbody     1.10\n"+
		"message  2\nid       7#2\nheader   Item: 2\nheader   k: v\nbody     {}\n")
	w.runGuest(0, `guest.wasm --body '{"items": []}'`, "verdict  drop\n")
	w.runGuest(0, "guest.wasm --body hello", "verdict  refuse: the body is not a batch")
	w.runGuest(1, "guest.wasm --reason loop", "needs router_dead_letter")
}

func TestMaskExample(t *testing.T) {
	w := newWorkspace(t)
	w.write("mask.wasm", string(toolchains.Go(t, "guests/examples/mask")))
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, err := zipper.Write([]byte(`{"name":"Ann","to":"ann@example.org"}`))
	rig.Must(t, err)
	rig.Must(t, zipper.Close())
	w.write("body.gz", zipped.String())
	w.runGuest(0, `mask.wasm --guest-config '{ fields = ["name"] }' --id 7 --content-encoding gzip -f body.gz`,
		"verdict  send 1 message\nmessage  1\nid       7\nproperty content_encoding: gzip\n"+`body     {"name":"***","to":"***"}`)
	w.runGuest(1, "mask.wasm --content-encoding gzip -b {}", "transform_failed")
}

func TestCSVExample(t *testing.T) {
	w := newWorkspace(t)
	w.write("csv.wasm", string(toolchains.Go(t, "guests/examples/csv")))
	w.write("rows.csv", "\ufeffa;b\r\n"+strings.Repeat("1;2\r\n", 10_000))
	row := `{"properties":{"content_type":"application/json"},"body":"{\"a\":\"1\",\"b\":\"2\"}"}`
	if n := strings.Count(w.runGuest(0, `csv.wasm --guest-config '{ delimiter = ";" }' -f rows.csv --json`), row); n != 10_000 {
		t.Errorf("got %d rows", n)
	}
}
