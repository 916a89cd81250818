package main

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

// shownBody is how much of a body is shown without --body or --json.
const shownBody = 16 << 10

type parkedShowCommand struct {
	ID   uint64 `arg:"" help:"The record's id, from parked list."`
	JSON bool   `xor:"form" help:"Print the whole record as one JSON object, with the body in base64."`
	Body bool   `xor:"form" help:"Write only the body, exactly as it is, to a file or a pipe."`
}

// exported is a record as JSON, without loss.
type exported struct {
	*parking.Record
	Body []byte `json:"body"`
}

func export(r *parking.Record) exported { return exported{r, r.Message.Body} }

func (c parkedShowCommand) Run(ctx context.Context, g *globals) error {
	if c.Body && isTerminal(os.Stdout) {
		return usagef("--body writes raw bytes: send them to a file or a pipe")
	}
	d, err := g.open()
	if err != nil {
		return err
	}
	defer d.close()
	record, err := d.lot.Get(ctx, c.ID)
	switch {
	case errors.Is(err, store.ErrNotFound), c.ID == 0:
		return fmt.Errorf("no message is parked with id %d: see router parked list", c.ID)
	case err != nil:
	case c.JSON:
		err = jsonLines(os.Stdout).Encode(export(record))
	case c.Body:
		_, err = os.Stdout.Write(record.Message.Body)
	default:
		printRecord(record)
	}
	return err
}

func field(name, value string) {
	if value != "" {
		fmt.Printf("%-18s %s\n", harmless(name), harmless(value))
	}
}

func printRecord(r *parking.Record) {
	m := r.Message
	field("id", fmt.Sprint(r.ID))
	field("parked", r.ParkedAt.Local().Format(time.RFC3339))
	field("route", r.Route)
	field("reason", string(r.Reason))
	field("detail", r.Detail)
	field("attempts", fmt.Sprint(r.Attempts))
	if r.Sequence == 0 {
		field("source", m.Origin)
	} else {
		field("source", fmt.Sprintf("%s, sequence %d", m.Origin, r.Sequence))
	}
	if r.Death != nil {
		field("death", r.Death.String())
	}
	field("subject", m.Subject)
	field("message id", m.ID)
	if m.Hops > 0 {
		field("hops", fmt.Sprintf("%d, last by route %s", m.Hops, m.Route))
	}
	for _, role := range slices.Sorted(maps.Keys(r.Guests)) {
		field(role, "sha256 "+r.Guests[role])
	}
	for _, name := range r.Confirmed {
		if _, tried := r.Evidence[name]; !tried {
			field("to."+name, "confirmed in an earlier attempt")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Evidence)) {
		field("to."+name, describe(r.Evidence[name]))
	}
	if properties, err := json.Marshal(m.Properties); err == nil && m.Properties != (message.Properties{}) {
		field("properties", string(properties))
	}
	if len(m.Headers) > 0 {
		fmt.Println("\nheaders")
	}
	for _, h := range m.Headers {
		fmt.Printf("  %s: %s\n", harmless(h.Name), harmless(h.Value.String()))
	}
	printBody(m.Body)
}

func describe(e broker.Evidence) string {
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

func printBody(body []byte) {
	shown := body[:min(len(body), shownBody)]
	form, text := "text", string(shown)
	var indented bytes.Buffer
	switch {
	case !utf8.Valid(body) || bytes.IndexByte(shown, 0) >= 0:
		form, text = "hex", hex.Dump(shown)
	case len(body) == len(shown) && json.Indent(&indented, body, "", "  ") == nil && indented.Len() < 8*shownBody:
		form, text = "JSON", indented.String()
	}
	fmt.Printf("\nbody (%s, as %s)\n", plural(len(body), "byte"), form)
	for line := range strings.Lines(text) {
		fmt.Println("  " + harmless(strings.TrimSuffix(line, "\n")))
	}
	if len(shown) < len(body) {
		fmt.Println("  … --body writes all of it")
	}
}
