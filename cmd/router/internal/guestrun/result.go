package guestrun

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	"wasmrouter/internal/display"
)

// result is what one call to a guest gave.
type result struct {
	Verdict  string            `json:"verdict,omitempty"`
	Decision string            `json:"ruling,omitempty"`
	Outputs  []string          `json:"outputs,omitempty"`
	Headers  map[string]string `json:"headers,omitempty"`
	Messages []part            `json:"messages,omitempty"`
	Reason   string            `json:"reason,omitempty"`
	Delay    time.Duration     `json:"delay_ns,omitempty"`

	Error     string        `json:"error,omitempty"`
	Warnings  []string      `json:"warnings,omitempty"`
	Logs      []logLine     `json:"logs"`
	BodyBytes int           `json:"body_bytes"`
	Call      time.Duration `json:"call_ns,omitempty"`
	Load      time.Duration `json:"load_ns,omitempty"`
	SHA256    string        `json:"sha256,omitempty"`

	// sortedHeaders is Headers in the order of their names.
	sortedHeaders message.Headers
}

type logLine struct {
	Stream string `json:"stream"`
	Text   string `json:"text"`
}

// setVerdict fails a verdict that no route would accept.
func (r *result) setVerdict(v pipeline.Verdict) error {
	r.Verdict = [...]string{pipeline.Send: "send", pipeline.Drop: "drop", pipeline.Refuse: "refuse"}[v.Choice]
	r.Outputs, r.Reason, r.sortedHeaders, r.Headers = v.Outputs, v.Reason, r.sortedHeaders.With(v.Headers...), map[string]string{}
	var err error
	for _, h := range r.sortedHeaders {
		r.Headers[h.Name] = h.Value.String()
		if failure := pipeline.CheckHeader(h.Name); failure != nil {
			err = failure
		}
	}
	return err
}

func (r *result) setDecision(d pipeline.PolicyDecision) {
	r.Decision = [...]string{pipeline.Park: "park", pipeline.Retry: "retry", pipeline.Divert: "divert", pipeline.Discard: "discard"}[d.Action]
	r.Delay = d.Delay
	if d.Action == pipeline.Divert {
		r.Outputs = []string{d.Output}
	}
}

func (r *result) checkOutputs(routes []*config.Route) {
	for _, route := range routes {
		for _, name := range r.Outputs {
			if !slices.ContainsFunc(route.Rules.Outputs, func(o config.OutputRule) bool { return o.Name == name }) {
				r.Warnings = append(r.Warnings, fmt.Sprintf("route %q has no output %q, so it would not deliver this message", route.Rules.Name, name))
			}
		}
	}
}

// line prints a value beside its name, unless it is empty.
func line(name, value string) {
	if value != "" {
		fmt.Printf("%-8s %s\n", name, display.Escape(value))
	}
}

// print leaves the error to the caller.
func (r *result) print() {
	for _, log := range r.Logs {
		line(log.Stream, log.Text)
	}
	var rest string
	switch {
	case len(r.Outputs) > 0:
		rest = " to " + strings.Join(r.Outputs, ", ")
	case len(r.Messages) > 0:
		rest = " " + display.Plural(len(r.Messages), "message")
	case r.Verdict == "send":
		rest = " to no output, so the message is unmatched"
	case r.Reason != "":
		rest = ": " + r.Reason
	case r.Delay > 0:
		rest = " after " + r.Delay.String()
	case r.Decision == "retry":
		rest = " on the route's schedule"
	}
	if r.Verdict != "" {
		line("verdict", r.Verdict+rest)
	} else {
		line("ruling", r.Decision+rest)
	}
	for _, h := range r.sortedHeaders {
		line("header", h.Name+": "+h.Value.String())
	}
	for i, p := range r.Messages {
		p.print(i + 1)
	}
	for _, warning := range r.Warnings {
		line("warning", warning)
	}
	if r.SHA256 != "" {
		line("time", fmt.Sprintf("%v for a body of %s, after %v to load", r.Call.Round(time.Microsecond), display.Plural(r.BodyBytes, "byte"), r.Load.Round(time.Millisecond)))
	}
}

// captureHandler keeps what the guest prints, at any log level, and passes the host's own records on.
type captureHandler struct {
	slog.Handler
	result *result
}

func (captureHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h captureHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return captureHandler{h.Handler.WithAttrs(attrs), h.result}
}

func (h captureHandler) Handle(ctx context.Context, r slog.Record) error {
	var printed logLine
	for attr := range r.Attrs {
		switch attr.Key {
		case "stream":
			printed.Stream = attr.Value.String()
		case "text":
			printed.Text = attr.Value.String()
		}
	}
	if printed.Stream != "" {
		h.result.Logs = append(h.result.Logs, printed)
	} else if h.Handler.Enabled(ctx, r.Level) {
		return h.Handler.Handle(ctx, r)
	}
	return nil
}
