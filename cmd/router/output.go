package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/lmittmann/tint"
	"golang.org/x/term"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func (g *globals) logger() *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(g.LogLevel)) // the flag allows only valid names
	if g.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(harmlessJSON{os.Stderr}, &slog.HandlerOptions{Level: level}))
	}
	options := &tint.Options{Level: level, TimeFormat: time.RFC3339, NoColor: true}
	if isTerminal(os.Stderr) {
		options.TimeFormat, options.NoColor = time.TimeOnly, os.Getenv("NO_COLOR") != ""
	}
	// tint lets escape sequences in values through.
	options.ReplaceAttr = func(_ []string, a slog.Attr) slog.Attr {
		if kind := a.Value.Kind(); kind == slog.KindString || kind == slog.KindAny && a.Key != slog.LevelKey {
			a.Value = slog.StringValue(harmless(a.Value.String()))
		}
		return a
	}
	return slog.New(tint.NewTextHandler(os.Stderr, options))
}

// harmless writes as escapes whatever a terminal would act on, or not show.
func harmless(s string) string {
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}

// harmlessJSON escapes what JSON allows raw but a terminal acts on, such as C1
// controls and changes of direction. Each write must be whole lines of JSON.
type harmlessJSON struct{ w io.Writer }

func (h harmlessJSON) Write(lines []byte) (int, error) {
	out := make([]byte, 0, len(lines))
	for _, r := range string(lines) {
		if r == '\n' || strconv.IsGraphic(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	if _, err := h.w.Write(out); err != nil {
		return 0, err
	}
	return len(lines), nil
}

// jsonLines returns an encoder that writes one object a line.
func jsonLines(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(harmlessJSON{w})
	encoder.SetEscapeHTML(false)
	return encoder
}

func plural[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.FormatUint(uint64(n), 10) + " " + noun + "s"
}
