package recipes

import (
	"slices"
	"strings"

	"wasmrouter/test/docs"
	"wasmrouter/test/rig"
)

const tutorialPage = "docs/tutorial.md"

// testTutorial follows the tutorial, with the page's own messages, commands and edit.
func testTutorial(r *recipe) {
	r.expectAsShown([]string{"check"}, "routes.toml is valid: 1 route, 0 guests")
	router := r.Start("orders")

	js := r.embeddedServer("nats")
	var orders []string
	for _, args := range pageCalls(r.t, tutorialPage, "nats") {
		subject, body := args[1], args[2] // of `nats pub SUBJECT BODY`
		_, err := js.Publish(r.t.Context(), subject, []byte(body))
		rig.Must(r.t, err)
		orders = append(orders, body)
	}
	small, large, textAmount := orders[0], orders[1], orders[2]
	rig.Equal(r.t, "the order in orders.rest", string(r.take("orders.rest").Body), small)
	rig.Equal(r.t, "the order in orders.large", string(r.take("orders.large").Body), large)
	// The first report that says "flowing" may be from before the outputs were inspected.
	r.WaitForStatus("orders", func(s rig.RouteStatus) bool {
		return s.State == "flowing" && !slices.ContainsFunc(s.Outputs, func(out rig.OutputStatus) bool { return out.Level == "" })
	})
	r.expectAsShown([]string{"status"}, "flowing", "large: accepted (unverified), rest: accepted (unverified)")

	router.WaitForLog("message parked")
	r.expectAsShown([]string{"parked"}, "orders  condition_failed  1", "5d7c050a62  orders")
	r.expectAsShown([]string{"parked", "show"}, `">" cannot compare text with a number, at column 13`, "ORDERS, sequence 3", `"amount": "4000"`)

	r.applyTutorialEdit()
	router.Stop()
	router = r.Start("orders")
	r.expectAsShown([]string{"redrive", "--dry-run"}, "orders  1      to large", "This was a dry run: nothing was sent")
	rig.Contains(r.t, r.Output("redrive", "--all"), "1 of 1 done: 1 delivered, 0 parked, 0 dropped")
	r.expectAsShown([]string{"parked"}, "No parked messages.")
	rig.Equal(r.t, "the redriven order", string(r.take("orders.large").Body), textAmount)
	router.Stop()
	expectQueue(r.t, r.Rig, "orders.large")
	expectQueue(r.t, r.Rig, "orders.rest")
}

// expectAsShown runs the tutorial's command that has the words. Both its output and the page must have each phrase.
func (r *recipe) expectAsShown(words []string, phrases ...string) {
	r.t.Helper()
	rig.Contains(r.t, r.Output(pageCommand(r.t, tutorialPage, words...)...), phrases...)
	var shown strings.Builder
	for _, block := range docs.ReadPage(r.t, root, tutorialPage).Blocks {
		shown.WriteString(block.Text)
	}
	rig.Contains(r.t, shown.String(), phrases...)
}

// applyTutorialEdit makes the change that the page shows as a diff of one line.
func (r *recipe) applyTutorialEdit() {
	r.t.Helper()
	blocks := docs.ReadPage(r.t, root, tutorialPage).Blocks
	diff := blocks[slices.IndexFunc(blocks, func(b docs.Block) bool { return b.Language == "diff" })]
	removed, added, _ := strings.Cut(strings.TrimPrefix(diff.Text, "-"), "\n+")
	rig.Equal(r.t, "the line that the diff removes", parse(r.t, removed).child("to").child("large"),
		r.file.child("routes").child("orders").child("to").child("large"))
	r.edit("routes.orders.to.large", parse(r.t, added).child("to").child("large"))
}
