package inspect

import (
	"encoding/base64"
	"os"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func importText(r *rig.Rig, text string, flags ...string) rig.Result {
	r.Write("in.jsonl", []byte(text))
	return r.Command(append([]string{"parked", "import", "in.jsonl"}, flags...)...)
}

func withoutIDs(export string) string {
	return regexp.MustCompile(`"id":\d+,"route"`).ReplaceAllString(export, `"route"`)
}

func TestExportEditImportRedrive(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Brokers + rig.Route("orders", rig.FromQueue, rig.With(rig.ToQueue, `when = "body.amount > 0"`)))
	router := r.Start("orders")
	for i, body := range []string{`{ "amount": -5 }`, `{"amount":0,"id":9007199254740993}`, "\x00\xff", strings.Repeat("x", 2<<20)} {
		r.PublishAMQP("", "in", amqp.Publishing{MessageId: "m", Body: []byte(body), Headers: amqp.Table{"n": int64(1<<62 + 1), "raw": []byte{0xff}}})
		r.WaitForParked(i + 1)
	}
	router.Stop()
	exported := r.Command("parked", "export")
	export := exported.Stdout
	rig.Contains(t, exported.Stderr, `"body_json" is missing from 1 record`)

	// Each bad line is named, and the good one before them is not imported.
	first, _, _ := strings.Cut(export, "\n")
	edited := strings.Replace(first, `"body_json":{"amount":-5}`, `"body_json":{"amount":5}`, 1)
	bad := importText(r, strings.Join([]string{
		edited, "", first[:50], strings.Replace(first, `"route":"orders"`, `"route":"a.*"`, 1), strings.Replace(first, `"subject":"in"`, `"subject":"x"`, 1),
		strings.Replace(first, `"reason":"unmatched"`, `"reason":">"`, 1), strings.Replace(first, `"version":1`, `"version":2`, 1),
	}, "\n"))
	rig.Equal(t, "the status", bad.Status, 2)
	rig.Contains(t, bad.Stderr, "line 3: it is not one whole", "line 4: the route", `line 5: "subject" only repeats`, `line 6: ">" is not a reason`,
		"line 7: it has format version 2", "nothing was imported")

	// The route parked these under other duplicate keys than an import has, so only their content can show that they are there.
	rig.Contains(t, importText(r, export).Stdout, "Imported 0 messages. Left out 4")

	// An edited copy is parked beside its original, and only once.
	rig.Contains(t, importText(r, edited).String(), "Imported 1 message.", "router parked purge --id 1")
	again := rig.JSONLines[struct {
		Outcome      string
		ID, Original int
	}](t, importText(r, edited+"\n"+edited, "--json").Stdout)
	rig.Equal(t, "the second import", again[0] == again[1] && again[0].Outcome == "already_parked" && again[0].ID == 5 && again[0].Original == 1, true)
	r.Output("redrive", "--id", "5")
	rig.ExactlyOnce(t, []rig.Message{{ID: "m", Body: []byte(`{"amount":5}`)}}, r.DrainQueue("out"))
	rig.Equal(t, "the originals are untouched", r.Output("parked", "export") == export, true)

	// Two lines that were made from one record are not each other's original, or the advice would purge one of them.
	twoLines := edited + "\n" + strings.Replace(edited, `"amount":5`, `"amount":6`, 1)
	rig.Contains(t, importText(r, twoLines).Stderr, "router parked purge --id 1\n")
	r.Output("parked", "purge", "--id", "1", "--yes")
	rig.Equal(t, "the advice once the original is gone", importText(r, twoLines).Stderr, "")

	// A store that fills up says how far the import came, and the same file completes it.
	r.Output("parked", "purge", "--all", "--yes")
	conf := r.Stream("router_parked").CachedInfo().Config
	conf.MaxMsgs = 2
	r.PutStream(conf)
	half := importText(r, export)
	rig.Equal(t, "the status", half.Status, 1)
	rig.Contains(t, half.Stderr, "line 3: ", "only 2 of 4 records are parked, up to line 2")
	conf.MaxMsgs = -1
	r.PutStream(conf)
	rig.Contains(t, importText(r, export).Stdout, "Imported 2 messages. Left out 2")
	rig.Equal(t, "the purged records are back as they were", withoutIDs(r.Output("parked", "export")) == withoutIDs(export), true)
}

func TestAnExportOfTheFirstReleaseImports(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Brokers + rig.Route("renamed", rig.FromQueue, rig.ToQueue))
	released, err := os.ReadFile("testdata/released.jsonl")
	rig.Must(t, err)
	rig.Contains(t, importText(r, string(released)).String(), "Imported 1 message.", `has no route "orders"`, "--through")
	body := base64.StdEncoding.EncodeToString([]byte(r.Show(r.Parked()[0], "--body")))
	rig.Contains(t, string(released), `"body":"`+body+`"`)
}
