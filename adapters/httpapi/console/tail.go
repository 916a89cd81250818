package console

import (
	"context"
	"net/http"
	"strings"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/tail"
	"wasmrouter/internal/display"
)

// maxTailTime ends the tail of a page that was left open.
const maxTailTime = 15 * time.Minute

// tailLine is one line of a live tail. It has one of its fields.
type tailLine struct {
	// Sample is for the API, and Row is the same as HTML for a page.
	Sample  *tail.Sample       `json:"sample,omitempty"`
	Row     string             `json:"row,omitempty"`
	Replica *admin.TailReplica `json:"replica,omitempty"`
	Counts  *tailCounts        `json:"counts,omitempty"`
	Error   string             `json:"error,omitempty"`
}

type tailCounts struct {
	Shown     uint64 `json:"shown"`
	Skipped   uint64 `json:"skipped"`
	Unmatched uint64 `json:"unmatched"`
	NotJudged uint64 `json:"not_judged"`
}

func countsLine(c admin.TailCounts) tailLine {
	return tailLine{Counts: &tailCounts{Shown: c.Shown, Skipped: c.Skipped(), Unmatched: c.Unmatched, NotJudged: c.Unjudged}}
}

func (s *Server) apiTail(w http.ResponseWriter, r *http.Request) {
	s.streamTail(w, r, apiParams(r, "where", "limit"), func(sample *tail.Sample) (tailLine, error) { return tailLine{Sample: sample}, nil })
}

func (s *Server) tailRows(w http.ResponseWriter, r *http.Request) {
	s.streamTail(w, r, formParams(r), func(sample *tail.Sample) (tailLine, error) {
		var row strings.Builder
		err := routeTemplate.ExecuteTemplate(&row, "sample", sample)
		return tailLine{Row: row.String()}, err
	})
}

// streamTail writes JSON Lines until the client leaves. An error is the last line, and gives the status too if it is also the first.
func (s *Server) streamTail(w http.ResponseWriter, r *http.Request, p *params, lineOf func(*tail.Sample) (tailLine, error)) {
	ctx, cancel := context.WithTimeout(r.Context(), maxTailTime)
	defer cancel()
	w.Header().Set("Content-Type", "application/jsonl")
	lines, began := display.JSONLines(w), false
	write := func(line tailLine) error {
		began = true
		if err := lines.Encode(line); err != nil {
			return err
		}
		return http.NewResponseController(w).Flush()
	}
	options := admin.TailOptions{Route: r.PathValue("route"), Where: p.Get("where"), Limit: p.number("limit")}
	counts, err := limited(s.tails, func() (admin.TailCounts, error) {
		if p.err != nil {
			return admin.TailCounts{}, p.err
		}
		return s.service.Admin(new(admin.Activity)).Tail(ctx, options, func(event admin.TailEvent) (err error) {
			var line tailLine
			switch event := event.(type) {
			case admin.TailSample:
				line, err = lineOf(event.Sample)
			case admin.TailReplica:
				line.Replica = &event
			case admin.TailCounts:
				line = countsLine(event)
			}
			if err != nil {
				return err
			}
			return write(line)
		})
	})
	last := countsLine(counts)
	if err != nil {
		f := classify(err)
		if !began {
			writeJSON(w, f.Status, f)
			return
		}
		last = tailLine{Error: f.Detail}
	}
	_ = write(last) // an error means that the client has gone
}
