package sandbox

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOutputLogBoundsWhatAGuestPrints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		w := newOutputLog(slog.New(slog.NewTextHandler(&log, nil))).stream("stdout")
		for _, s := range []string{"in two", " parts\x1b\n\n", strings.Repeat("y", 5000) + "\n", strings.Repeat("flood\n", 1000)} {
			if n, err := w.Write([]byte(s)); n != len(s) || err != nil {
				t.Fatal(n, err)
			}
		}
		if n := strings.Count(log.String(), "\n"); n != lineBurst {
			t.Errorf("logged %d lines, want %d", n, lineBurst)
		}
		time.Sleep(time.Second) // synctest's clock, so it takes no real time
		if _, err := w.Write([]byte("unfinished")); err != nil {
			t.Fatal(err)
		}
		w.flush()
		for _, want := range []string{
			`text="in two parts\x1b"`,
			"text=" + strings.Repeat("y", maxLine) + "\n",
			fmt.Sprintf("dropped_lines=%d\n", 1002-lineBurst),
			"text=unfinished",
		} {
			if !strings.Contains(log.String(), want) {
				t.Errorf("the log lacks %q", want)
			}
		}
	})
}
