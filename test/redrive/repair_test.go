package redrive

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/operation"
	"wasmrouter/test/rig"
)

// parkedBodies parks a message for each body, with the ids m-0, m-1 and so on, and the records 1, 2 and so on.
func parkedBodies(t *testing.T, bodies ...string) (*rig.Rig, []rig.Message) {
	t.Helper()
	r := rig.New(t)
	var sent []rig.Message
	route(r, rig.FromStream, toNowhere)
	router := r.Start("main")
	for i, body := range bodies {
		sent = append(sent, rig.Message{ID: fmt.Sprint("m-", i), Body: []byte(body)})
		r.PublishNATS("in.new", sent[i:])
		r.WaitForStream(storeName, i+1)
	}
	router.Stop()
	return r, sent
}

func bodies(messages []rig.Message) (all []string) {
	for _, m := range messages {
		all = append(all, string(m.Body))
	}
	slices.Sort(all)
	return all
}

func readReport(t *testing.T, r *rig.Rig, name string) []operation.Result {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(r.Dir, name))
	rig.Must(t, err)
	lines := rig.JSONLines[operation.Result](t, string(data))
	slices.SortStableFunc(lines, func(a, b operation.Result) int { return int(a.ID) - int(b.ID) })
	return lines
}

func TestEditsAreShownSentAndProved(t *testing.T) {
	t.Parallel()
	r, _ := parkedBodies(t, `{"qty": "2", "card": 1}`, `{"qty": "many"}`, `{"qty": "3"}`, `<qty/>`, `{"qty": "0"}`)
	route(r, rig.FromStream, rig.With(rig.ToStream, `when = "body.qty > 0"`), `unmatched = "drop"`)
	before := r.Parked()
	const fix = `redrive --all --set body.qty=int(body.qty) --set headers["a=b"]=[1,2][0] --remove body.card`
	for flags, want := range map[string]string{
		"--set body.qty": "write PATH=EXPR", "--set body.cur=EUR": "needs quotes", "--remove qty": "a path begins with",
		"--transform nope": `no guest "nope"`, "--to nope": "it has out", "--through mian": `"main"`, "--report no/such/file": "nothing was done",
	} {
		run(t, r, "redrive --all "+flags, 2, want)
	}
	for _, verb := range []string{"redrive", "replay main"} {
		run(t, r, verb+" --where body.qty==nil", 0, "1 message that could not be judged", "No message matches")
	}
	run(t, r, fix+" --dry-run", 0, `- body.qty: "2"`, "+ body.qty: 2", "- body.card: 1", "+ headers.a=b: 1")
	predicted := rig.JSONLines[admin.Prediction](t, run(t, r, fix+" --dry-run --json", 0))
	rig.Equal(t, "the third's first change", predicted[2].Edits[0].Changes[0], admin.Change{Path: "body.qty", Before: new(`"3"`), After: new("3")})
	rig.Equal(t, "operations so far", len(operations(t, r)), 0)

	run(t, r, fix+" --op fix --note ticket-7 --report fix.jsonl", 1, "2 delivered, 3 parked, 0 dropped", "failed as transform_failed")
	rig.Equal(t, "sent", bodies(r.ReadStream("OUT")), []string{`{"qty": 2}`, `{"qty": 3}`})
	rig.Equal(t, "the records left", r.Parked(), []rig.Parked{before[1], before[3], before[4]})
	var outcomes []string
	for _, line := range readReport(t, r, "fix.jsonl") {
		outcomes = append(outcomes, fmt.Sprint(line.MessageID, " ", line.Outcome, " ", line.ParkedAs))
	}
	rig.Equal(t, "the report", outcomes, []string{"m-0 delivered 0", "m-1 parked 2", "m-2 delivered 0", "m-3 parked 4", "m-4 parked 5"})
	run(t, r, "ops show fix", 0, "ticket-7", "body.qty=int(body.qty)", "fix.jsonl", "edited ids         1, 3\n")

	run(t, r, "parked purge --all --yes --op rest --note junk --report fix.jsonl", 0, "3 of 3 deleted")
	run(t, r, "ops show rest", 0, "junk", "purged ids         2, 4-5\n")
	rig.Equal(t, "the last line", readReport(t, r, "fix.jsonl")[7].Outcome, operation.Purged)
	run(t, r, "replay main --to-seq 1 --report replay.jsonl", 1)
	rig.Equal(t, "the record of a replayed message", readReport(t, r, "replay.jsonl")[0].ParkedAs, r.Parked()[0].ID)
	run(t, r, "ops show nope", 2, "there is no operation nope")
}

// A report whose reader has gone stops a redrive between the confirm and the removal, as a kill can.
func TestAnEditedCopyIsMergedOnlyWithItself(t *testing.T) {
	t.Parallel()
	r, _ := parkedBodies(t, `{"n":0}`)
	route(r, rig.FromStream, rig.With(rig.ToStream, `dedupe_by = "id"`))
	r.CreateStream("OUT", "out.>")
	pipe := filepath.Join(r.Dir, "pipe")
	rig.Must(t, syscall.Mkfifo(pipe, 0o600))
	for _, edits := range []string{"", "--set body.n=1", "--set body.n=2", "--set body.n=1"} {
		// The pipe is full, so no line fits before its reader closes it.
		reader, err := syscall.Open(pipe, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
		rig.Must(t, err)
		for err == nil {
			_, err = syscall.Write(reader, make([]byte, 4096))
		}
		command := r.Background(strings.Fields("redrive --all --report pipe " + edits)...)
		rig.Eventually(t, func() error {
			if !strings.Contains(command.Log(), "as operation") {
				return os.ErrNotExist
			}
			return nil
		})
		rig.Must(t, syscall.Close(reader))
		rig.Equal(t, "status", command.Wait(), 1)
		rig.Contains(t, command.Log(), "the report cannot be written")
		rig.Equal(t, "the record", r.Parked()[0].ID, 1)
	}
	rig.Equal(t, "stored", bodies(r.ReadStream("OUT")), []string{`{"n":0}`, `{"n":1}`, `{"n":2}`})
}

func TestAResumeAppliesTheSameEdits(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), rig.Messages("m", 200, 0)
	var want []rig.Message
	for i := range sent {
		sent[i].Body = fmt.Appendf(nil, `{"n":"%d","name":"Ann"}`, i)
		if i%2 == 0 {
			sent[i].Body = []byte(`{"n":"none"}`)
		} else {
			want = append(want, rig.Message{ID: sent[i].ID, Body: fmt.Appendf(nil, `{"n":%d,"name":"X"}`, i)})
		}
	}
	route(r, rig.FromStream, toNowhere)
	park(r, sent)
	r.AddGuest("guests/examples/mask")
	withMask := func(mask string) {
		route(r, rig.FromStream, rig.ToStream, `[guests.mask]`, `file = "guests/mask.wasm"`, `timeout = "1m"`, `config = { fields = ["name"], mask = "`+mask+`" }`)
	}
	withMask("X")
	r.NoRace = true // compiling a guest under the race detector takes long
	command := r.Background(strings.Fields("redrive --all --set body.n=int(body.n) --transform mask --op it --rate 3 --note first --report it.jsonl")...)
	r.WaitForStream("OUT", 2)
	command.Signal(os.Interrupt)
	rig.Equal(t, "status", command.Wait(), 1)

	run(t, r, "redrive --all --op it", 2, "give the same arguments")
	withMask("Y")
	run(t, r, "redrive --op it", 2, "has changed since operation it began: it has another config")
	withMask("X")
	path := filepath.Join(r.Dir, "guests/mask.wasm")
	module, err := os.ReadFile(path)
	rig.Must(t, err)
	rig.Must(t, os.Remove(path))
	r.Write("guests/mask.wasm", append(slices.Clone(module), 0, 2, 1, 'x')) // with an empty custom section
	run(t, r, "redrive --op it", 2, "its sha256 was")
	r.Write("guests/mask.wasm", module)

	run(t, r, "redrive --op it --note second", 1, "200 of 200 done: 100 delivered, 100 parked")
	rig.ExactlyOnce(t, want, r.ReadStream("OUT"))
	rig.Equal(t, "lines", len(readReport(t, r, "it.jsonl")), 200)
	op := operations(t, r)[0]
	rig.Equal(t, "notes and ids", []any{op.Note, op.IDs.Count()}, []any{"first\nsecond", uint64(100)})
}

func TestOneOutputAtATimeLosesNothing(t *testing.T) {
	t.Parallel()
	r, _ := parkedBodies(t, `{"for":"both"}`, `{"for":"none"}`, `not JSON`)
	const when = `when = "body.for == 'both'"`
	route(r, rig.FromStream, rig.With(rig.ToStream, when), `to.late = { broker = "rabbit", queue = "late", `+when+` }`)
	run(t, r, "redrive --all --to out --dry-run", 0, "stay parked for late")
	for range 2 {
		run(t, r, "redrive --all --to out", 0, "2 of the delivered stay parked")
		rig.Equal(t, "sent", r.StreamLength("OUT"), 3)
		rig.Equal(t, "parked", rig.ReasonsOf(t, r.Parked()), rig.Reasons{"m-0": "unmatched", "m-2": "condition_failed"})
	}
	run(t, r, "redrive --reason unmatched --to out --set body.n=1", 1, "has confirmed the message before")
	r.CreateQueue("late")
	run(t, r, "redrive --all --to late", 0, "2 delivered")
	rig.Equal(t, "late", bodies(r.DrainQueue("late")), []string{`not JSON`, `{"for":"both"}`})
	rig.Equal(t, "sent and parked", []int{r.StreamLength("OUT"), r.StreamLength(storeName)}, []int{3, 0})
}

func TestAFailedCopyLeavesTheOriginalAndARenamedRouteTakesIt(t *testing.T) {
	t.Parallel()
	r, sent := parkedBodies(t, `{"list":[1,2]}`)
	route(r, rig.FromStream, rig.ToStream, `to.other = { broker = "rabbit", exchange = "amq.direct" }`)
	run(t, r, "redrive --all --set body.list=[3]", 1, "failed as unroutable")
	left := r.Parked()[0]
	rig.Equal(t, "the parked body", r.Show(left, "--body"), string(sent[0].Body))
	rig.Contains(t, r.Show(left), "with edits: ", "to.out             confirmed")

	// Here "out" is another destination, which does not have the message.
	r.Routes(rig.Brokers + rig.Route("renamed", rig.FromStream, rig.ToQueue, `split = "body.list"`))
	run(t, r, "redrive --all", 2, "--route main --through NEW_NAME")
	run(t, r, "redrive --route main --through renamed", 0, "1 delivered")
	rig.Equal(t, "through the renamed route", bodies(r.DrainQueue("out")), []string{"1", "2"})
	rig.Equal(t, "the edited copy", bodies(r.ReadStream("OUT")), []string{`{"list":[3]}`})
	rig.Equal(t, "parked", r.StreamLength(storeName), 0)
}

func TestAMistakenCommandRemovesNoRecord(t *testing.T) {
	t.Parallel()
	r, _ := parkedBodies(t, `{"n":1}`)
	before := r.Parked()
	r.Routes(rig.Brokers + rig.Route("main", rig.FromStream, rig.ToStream) +
		rig.Route("filter", rig.FromQueue, rig.With(rig.ToStream, `when = "body.n > 1"`), `unmatched = "drop"`))

	// A script's variable that is not set must not widen the selection.
	for _, flag := range []string{"--cause", "--message-id", "--id", "--where", "--reason", "--until"} {
		run(t, r, "parked purge --yes --route main "+flag+"=", 2, flag+" is empty")
	}
	run(t, r, "redrive --all --to=", 2, "--to is empty")
	run(t, r, "replay main --all --where=", 2, "--where is empty")
	run(t, r, "parked edit 1 --through=", 2, "--through is empty")

	run(t, r, "redrive --all --through filter", 1, "would be dropped", "message failed again, and keeps its record")
	rig.Equal(t, "the records", r.Parked(), before)
}
