package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/message"
	"wasmrouter/internal/display"
)

// These bound what a dry run prints of a changed message. --json has it all.
const (
	shownParts = 10
	shownBytes = 300
)

func (f operationFlags) dryRun(ctx context.Context, planned *admin.PlannedOperation) error {
	if f.JSON {
		out := bufio.NewWriter(os.Stdout)
		lines := display.JSONLines(out)
		_, err := planned.DryRun(ctx, func(p admin.Prediction) error { return lines.Encode(p) })
		return errors.Join(err, out.Flush())
	}
	result, err := planned.DryRun(ctx, func(admin.Prediction) error { return nil })
	if result == nil {
		return err
	}
	table := newTable(os.Stdout)
	fmt.Fprintln(table, "ROUTE\tCOUNT\tWOULD GO\tFIRST\tDETAIL")
	for _, group := range result.Groups {
		fmt.Fprintf(table, "%s\t%d\t%s\t%d\t%s\n", group.First.Route, group.Count, group.Outcome, group.First.ID, cell(group.First.Detail, 100))
	}
	err = errors.Join(table.Flush(), err)
	for _, group := range result.Groups {
		if group.Edited > 0 {
			printEdits(group)
		}
		if group.Changed > 0 {
			printChanges(group)
		}
	}
	if planned.Repair.Edits() && !slices.ContainsFunc(result.Groups, func(g *admin.PredictionGroup) bool { return g.Edited > 0 }) {
		fmt.Println("The edits would change no message.")
	}
	fmt.Println("This was a dry run: nothing was sent, and no broker was asked whether it would take them.")
	return err
}

// printEdits shows what the operation's own edits would do to the first message in a group that they change.
func printEdits(group *admin.PredictionGroup) {
	first := group.FirstEdited
	printLine(os.Stdout, "%s, %s: the edits would change %d of %d. Here is message %d:", first.Route, group.Outcome, group.Edited, group.Count, first.ID)
	for _, diff := range first.Edits[:min(len(first.Edits), shownParts)] {
		if len(first.Edits) > 1 {
			printLine(os.Stdout, "  as %s", diff.MessageID)
		}
		for _, change := range diff.Changes {
			if change.Before != nil {
				printLine(os.Stdout, "  - %s: %s", change.Path, message.Clip(*change.Before, shownBytes))
			}
			if change.After != nil {
				printLine(os.Stdout, "  + %s: %s", change.Path, message.Clip(*change.After, shownBytes))
			}
		}
		if diff.Omitted > 0 {
			printLine(os.Stdout, "  and %s", display.Plural(diff.Omitted, "more change"))
		}
	}
	if more := len(first.Edits) - shownParts; more > 0 {
		printLine(os.Stdout, "  and %d more, which --json shows", more)
	}
}

// printChanges shows what would become of the first message in a group that is split or changed.
func printChanges(group *admin.PredictionGroup) {
	first := group.FirstChanged
	printLine(os.Stdout, "%s, %s: %d of %d would be changed, and the outputs would get %s. Here is message %d:",
		first.Route, group.Outcome, group.Changed, group.Count, display.Plural(group.Messages, "message"), first.ID)
	for _, m := range first.Messages[:min(len(first.Messages), shownParts)] {
		printPredicted(&m)
	}
	if more := len(first.Messages) - shownParts; more > 0 {
		printLine(os.Stdout, "  and %d more, which --json shows", more)
	}
}

func printPredicted(m *admin.PredictedMessage) {
	heading := fmt.Sprintf("  %s to %s as %s", m.MessageID, m.Output, m.Address)
	if m.Exchange != "" {
		heading += " on exchange " + m.Exchange
	}
	if !m.Changed {
		heading += ", unchanged"
	}
	printLine(os.Stdout, "%s", heading)
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		printLine(os.Stdout, "    header %s: %s", name, message.Clip(m.Headers[name].String(), shownBytes))
	}
	for _, name := range m.RemovedHeaders {
		printLine(os.Stdout, "    header %s is removed", name)
	}
	for _, name := range slices.Sorted(maps.Keys(m.Properties)) {
		if m.Properties[name] == "" {
			printLine(os.Stdout, "    property %s is removed", name)
		} else {
			printLine(os.Stdout, "    property %s: %s", name, m.Properties[name])
		}
	}
	if m.Body != nil {
		printLine(os.Stdout, "    body: %s", message.Clip(*m.Body, shownBytes))
	} else if m.BinaryBody != nil {
		printLine(os.Stdout, "    body: %s, not text", display.Plural(len(m.BinaryBody), "byte"))
	}
}
