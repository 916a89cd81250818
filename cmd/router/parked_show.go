package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/parking"
	"wasmrouter/internal/display"
)

// maxShownBody is how much of a body is shown without --body or --json.
const maxShownBody = 16 << 10

type parkedShowCommand struct {
	ID   uint64 `arg:"" help:"The record's id, from parked list."`
	JSON bool   `xor:"form" help:"Print the whole record as one JSON object, with the body in base64."`
	Body bool   `xor:"form" help:"Write only the body, exactly as it is, to a file or a pipe."`
}

func (c parkedShowCommand) Run(ctx context.Context, g *globals) error {
	if c.Body && isTerminal(os.Stdout) {
		return admin.Usagef("--body writes raw bytes: send them to a file or a pipe")
	}
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		record, err := a.ParkedRecord(ctx, c.ID)
		switch {
		case err != nil:
		case c.JSON:
			err = printJSON(os.Stdout, admin.Export(record))
		case c.Body:
			_, err = os.Stdout.Write(record.Message.Body)
		default:
			printRecord(record)
		}
		return err
	})
}

func printField(name, value string) {
	if value != "" {
		fmt.Printf("%-18s %s\n", display.Escape(name), display.Escape(value))
	}
}

// printLines prints a field whose value may have several lines, one below the other.
func printLines(name, value string) {
	for line := range strings.Lines(value) {
		if text := strings.TrimRight(line, "\r\n"); text != "" {
			printField(name, strings.ReplaceAll(text, "\t", "    "))
			name = ""
		}
	}
}

func printRecord(r *parking.Record) {
	m := r.Message
	printField("id", fmt.Sprint(r.ID))
	printField("parked", r.ParkedAt.Local().Format(time.RFC3339))
	printField("route", r.Route)
	printField("reason", string(r.Reason))
	printDetail(r)
	printField("attempts", fmt.Sprint(r.Attempts))
	if r.Sequence == 0 {
		printField("source", m.Origin)
	} else {
		printField("source", fmt.Sprintf("%s, sequence %d", m.Origin, r.Sequence))
	}
	if r.Death != nil {
		printDeath(r.Death)
	}
	printField("subject", m.Subject)
	printField("message id", m.ID)
	if m.Hops > 0 {
		printField("hops", fmt.Sprintf("%d, last by route %s", m.Hops, m.Route))
	}
	for _, role := range slices.Sorted(maps.Keys(r.Guests)) {
		printField(role, "sha256 "+r.Guests[role])
	}
	for _, name := range r.Confirmed {
		if _, tried := r.Evidence[name]; !tried {
			printField("to."+name, "confirmed in an earlier attempt")
		}
	}
	if len(r.ConfirmedParts) > 0 {
		printField("parts", fmt.Sprintf("%d confirmed, which a redrive leaves out", len(r.ConfirmedParts)))
	}
	for _, name := range slices.Sorted(maps.Keys(r.Evidence)) {
		printField("to."+name, describeEvidence(r.Evidence[name]))
	}
	if properties, err := json.Marshal(m.Properties); err == nil && m.Properties != (message.Properties{}) {
		printField("properties", string(properties))
	}
	if len(m.Headers) > 0 {
		fmt.Println("\nheaders")
	}
	for _, h := range m.Headers {
		fmt.Printf("  %s: %s\n", display.Escape(h.Name), display.Escape(h.Value.String()))
	}
	printBody(m)
}

// printDetail leaves out a detail that only repeats what printDeath shows.
func printDetail(r *parking.Record) {
	if r.Death == nil || r.Detail != r.Death.String() {
		printLines("detail", r.Detail)
	}
}

// printDeath shows where a dead letter failed, and below that the application's error, which may be a stack trace.
func printDeath(d *message.Death) {
	place := *d
	place.Error, place.Note = "", ""
	printField("death", place.String())
	printField("origin", d.Queue)
	printLines("error", cmp.Or(d.Error, d.Note))
}

func describeEvidence(e broker.Evidence) string {
	text := fmt.Sprintf("%s, sent: %s", e.Outcome, e.Sent)
	if e.Level != "" {
		text += ", " + string(e.Level)
	}
	if e.Stream != "" {
		text += fmt.Sprintf(", stream %s sequence %d", e.Stream, e.Sequence)
	}
	if e.Took > 0 {
		text += ", took " + e.Took.Round(10*time.Microsecond).String()
	}
	if e.Cause != "" {
		text += fmt.Sprintf(", %s: %s", e.Cause, e.Detail)
	}
	return text
}

func printBody(m *message.Message) {
	view := admin.ViewBody(m, maxShownBody)
	form := string(view.Form)
	if view.Decompressed != "" {
		form += ", after " + display.Escape(view.Decompressed)
	}
	fmt.Printf("\nbody (%s, as %s)\n", display.Plural(len(m.Body), "byte"), form)
	for line := range strings.Lines(view.Text) {
		fmt.Println("  " + display.Escape(strings.TrimSuffix(line, "\n")))
	}
	if view.Clipped {
		fmt.Println("  … --body writes all of it")
	}
}
