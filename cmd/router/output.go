package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"text/tabwriter"
	"time"

	"github.com/lmittmann/tint"
	"golang.org/x/term"

	"wasmrouter/internal/display"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func (g *globals) logger() *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(g.LogLevel)) // the flag allows only valid names
	if g.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(display.EscapeJSON(os.Stderr), &slog.HandlerOptions{Level: level}))
	}
	options := &tint.Options{Level: level, TimeFormat: time.RFC3339, NoColor: true}
	if isTerminal(os.Stderr) {
		options.TimeFormat, options.NoColor = time.TimeOnly, os.Getenv("NO_COLOR") != ""
	}
	// tint lets escape sequences in values through.
	options.ReplaceAttr = func(_ []string, a slog.Attr) slog.Attr {
		if kind := a.Value.Kind(); kind == slog.KindString || kind == slog.KindAny && a.Key != slog.LevelKey {
			a.Value = slog.StringValue(display.Escape(a.Value.String()))
		}
		return a
	}
	return slog.New(tint.NewTextHandler(os.Stderr, options))
}

// printLine prints one line, escaped for a terminal.
func printLine(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, display.Escape(fmt.Sprintf(format, args...)))
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

// cell escapes text for a table, and cuts it to at most width characters, of which the last marks the cut.
func cell(text string, width int) string {
	shown := []rune(display.Escape(text))
	if len(shown) > width {
		shown = append(shown[:width-1], '…')
	}
	return string(shown)
}

func printJSON[T any](w io.Writer, all ...T) error {
	lines := display.JSONLines(w)
	for _, one := range all {
		if err := lines.Encode(one); err != nil {
			return err
		}
	}
	return nil
}
