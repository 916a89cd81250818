//go:build chaos

// Package sweep runs a route between each kind of queue and stream, under the policies and
// limits that users commonly set, and accounts for every message by its id.
package sweep

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }

// result is one row of the summary.
type result struct {
	account
	name          string
	sent, repeats int
	// reported is how many of the source's discards the incidents count.
	reported int
	took     time.Duration
	failed   bool
}

// startRabbit returns a node that tries a retry again 2 s after a full source queue has refused it.
// By default that takes minutes, during which no client can read the message to account for it.
func startRabbit(t *testing.T) *brokers.Rabbit {
	node := brokers.PrivateRabbit(t, "")
	_, err := node.Ctl("eval", "application:set_env(rabbit, dead_letter_worker_publisher_confirm_timeout, 2000).")
	rig.Must(t, err)
	return node
}

func TestSweep(t *testing.T) {
	node, all := startRabbit(t), cases()
	results := make([]result, len(all))
	t.Cleanup(func() { printSummary(results) })
	for i, c := range all {
		t.Run(c.name(), func(t *testing.T) {
			t.Parallel()
			row, began := &results[i], time.Now()
			row.name = c.name()
			t.Cleanup(func() { row.failed, row.took = t.Failed(), time.Since(began) })
			r := newRun(t, node, c)
			if c.refusedKey != "" {
				r.checkRefused()
				return
			}
			if err := r.play(); err != nil {
				t.Error(err)
			}
			row.account, row.sent = r.finalAccount(), len(r.sent)
			row.repeats = len(rig.Account(r.sent, r.arrived).Duplicated)
			row.reported = r.reportedDiscards()
			r.judge(row.account)
			if t.Failed() {
				t.Logf("of %d messages: %s", row.sent, row.account)
			}
		})
	}
}

func (r *run) checkRefused() {
	r.start()
	rig.Must(r.t, r.await("the router to refuse the route", func() bool {
		return strings.Contains(r.log(), r.refusedKey+":") || rig.CountLog(r.log(), "route flowing") > 0
	}))
	if rig.CountLog(r.log(), "route flowing") > 0 {
		r.t.Fatalf("the route flows, but %s should have been refused", r.refusedKey)
	}
	rig.Equal(r.t, "exit status", r.router().Wait(), 2)
}

func printSummary(results []result) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CASE\tSENT\tDELIVERED\tPARKED\tWAITING\tSOURCE LIMIT\tIN INCIDENTS\tDESTINATION LIMIT\tLOST\tREPEATS\tTIME\tRESULT")
	for _, row := range results {
		if row.name == "" { // left out by -run
			continue
		}
		verdict := "ok"
		if row.failed {
			verdict = "FAIL"
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%s\t%s\n", row.name, row.sent, row.delivered, len(row.parked),
			len(row.remaining), row.sourceDiscarded, row.reported, row.destinationDiscarded, len(row.missing), row.repeats,
			row.took.Round(time.Second), verdict)
	}
	table.Flush()
}
