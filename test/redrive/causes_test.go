package redrive

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/shell"

	"wasmrouter/engine/parking"
	"wasmrouter/test/rig"
)

// printed returns the words that a shell makes of the first group of pattern in a command's output.
func printed(t *testing.T, output, pattern string) []string {
	t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(output)
	if found == nil {
		t.Fatalf("no %s in:\n%s", pattern, output)
	}
	words, err := shell.Fields(found[1], nil)
	rig.Must(t, err)
	return words
}

func TestFindingAndSelectingGroups(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	route(r, rig.FromStream, strings.Replace(toNowhere, "body.ok", "int(body.n) < 0", 1))
	var sent []rig.Message
	for i := range 300 {
		body := []string{`{"n":%d,"shop":"Ann's $HOME"}`, `{"n":"x%d","shop":"b"}`, `<n>%d</n>`}[[]int{0, 1, 0, 1, 0, 2}[i%6]]
		sent = append(sent, rig.Message{ID: fmt.Sprint("m-", i), Body: fmt.Appendf(nil, body, i)})
	}
	park(r, sent) // 150 are unmatched, 100 have no number, and 50 are XML
	listed := func(selectors ...string) []rig.Parked {
		return rig.JSONLines[rig.Parked](t, r.Output(append([]string{"parked", "list", "--json"}, selectors...)...))
	}

	failed := rig.JSONLines[parking.CauseGroup](t, run(t, r, "parked --json", 0))[0]
	rig.Equal(t, "the causes", len(failed.Causes), 2)
	rig.Equal(t, "the counts", []uint64{failed.Count, failed.Causes[0].Count, failed.Causes[1].Count, failed.EstimatedFrom}, []uint64{150, 100, 50, 0})
	summary := run(t, r, "parked --limit 1", 0, failed.Causes[0].ID, `"#"`, "50     (others)")
	rig.Equal(t, "the printed cause", len(listed(printed(t, summary, `router parked list (.*)`)...)), 100)

	const notJudged = "left out 50 messages that could not be judged"
	shops := run(t, r, "parked --by body.shop", 0, notJudged, "--by fails on parked record", "the body is not JSON")
	rig.Equal(t, "the printed condition", len(listed(printed(t, shops, `150 .*(--where .*)`)...)), 150)
	run(t, r, "parked --by reason --limit 1 --json", 0, `{"others":150}`)
	for _, command := range []string{"parked", "parked list", "parked export", "redrive", "parked purge --yes"} {
		run(t, r, command+" --where body.n==nil", 0, notJudged, "--where fails on parked record")
	}

	rig.Equal(t, "by message id", len(listed("--message-id", "m-7")), 1)
	next := listed(printed(t, run(t, r, "parked list --limit 140", 0), `(--after \d+)`)...)
	rig.Equal(t, "the next page", []int{len(next), int(next[0].ID)}, []int{160, 141})
	rig.Equal(t, "past the end", len(listed("--after", "18446744073709551615")), 0)
	run(t, r, "parked --cause oops", 2, "CAUSE column")
	run(t, r, "parked --by amount", 2, "--by: unknown name amount")

	route(r, rig.FromStream, rig.ToStream)
	run(t, r, "redrive --cause "+failed.Causes[0].ID, 0, "100 delivered")
	run(t, r, "parked purge --yes --cause "+failed.Causes[1].ID, 0, "50 of 50 deleted")
	rig.Equal(t, "what is left", len(listed("--reason", "unmatched")), r.StreamLength(storeName))
	rig.Equal(t, "left", r.StreamLength(storeName), 150)
}
