package redrive

import (
	"os"
	"path/filepath"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/expr"
	"wasmrouter/test/rig"
)

func TestEditingOneBody(t *testing.T) {
	t.Parallel()
	const from, original = `{ broker = "rabbit", queue = "in", dead_letters = true }`, "{\"city\": \"東京\",\n\"ok\": false}"
	r := rig.New(t)
	r.CreateQueue("in")
	route(r, from, rig.With(rig.ToQueue, `when = "body.ok"`))
	router := r.Start("main")
	zipped, err := expr.Compress("gzip", []byte(original))
	rig.Must(t, err)
	r.PublishAMQP("", "in", amqp.Publishing{MessageId: "a", ContentEncoding: "gzip", Body: zipped, Headers: amqp.Table{
		"NServiceBus.FailedQ": "Sales.Billing", "NServiceBus.ExceptionInfo.Message": "not ok\r\nat \x1b[31mPay",
	}})
	r.WaitForStream(storeName, 1)
	router.Stop()
	run(t, r, "parked show 1", 0, "origin             Sales.Billing\n", "error              not ok\n                   at \\x1b[31mPay\n")

	temp := t.TempDir()
	r.Write("an editor", []byte(`cp "$2" seen; ls -l "$2" > mode; cp "$1" "$2"`))
	r.Env = append(r.Env, "TMPDIR="+temp, "EDITOR=false", "VISUAL=sh 'an editor' typed")
	edit := func(typed, flags string, status int, parts ...string) (kept []string) {
		t.Helper()
		r.Write("typed", []byte(typed))
		run(t, r, "parked edit 1 "+flags, status, parts...)
		kept, err := filepath.Glob(filepath.Join(temp, "router-edit-*", "*"))
		rig.Must(t, err)
		return kept
	}
	read := func(path string) string {
		data, err := os.ReadFile(path)
		rig.Must(t, err)
		return string(data)
	}
	rig.Equal(t, "files", len(edit("\ufeff"+original+"\n", "", 0, "the body is unchanged")), 0)
	rig.Equal(t, "what the editor saw", read(filepath.Join(r.Dir, "seen")), original)
	rig.Contains(t, read(filepath.Join(r.Dir, "mode")), "-rw-------", "parked-1.json")
	rig.Equal(t, "files", len(edit(" \n", "", 0, "is empty")), 0)
	kept := edit(`{"ok": true,}`, "", 2, "the original is JSON", "your edit is kept")
	rig.Equal(t, "the kept edit", read(kept[0]), `{"ok": true,}`)
	run(t, r, "parked edit 1 --dry-run --body-file "+kept[0], 2, "the original is JSON")
	rig.Equal(t, "files", len(edit(`{"ok": false}`, "", 1, "failed as unmatched")), 2)
	rig.Equal(t, "the original", r.Show(r.Parked()[0], "--body"), string(zipped))

	const saved = "\ufeff{\"city\": \"東京\",\r\n\"ok\": true}\r\n"
	rig.Equal(t, "files", len(edit(saved, "--dry-run", 0, "- body.ok: false", "+ body.ok: true")), 3)
	rig.Equal(t, "files", len(edit(saved, "--op mine --note typo", 0, "1 delivered")), 3)
	arrived := r.DrainQueue("out")
	rig.Equal(t, "sent and parked", []int{len(arrived), r.StreamLength(storeName)}, []int{1, 0})
	plain, err := expr.Decompress("gzip", arrived[0].Body)
	rig.Must(t, err)
	rig.Equal(t, "the body", string(plain), "{\"city\": \"東京\",\n\"ok\": true}")
	run(t, r, "ops show mine", 0, "edit --id 1", "typo", "new body", "edited ids         1\n")
	run(t, r, "parked edit 1", 1, "no message is parked with id 1")
}
