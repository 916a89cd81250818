package main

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
)

// trial is what one call to a guest gave.
type trial struct {
	Verdict string            `json:"verdict,omitempty"`
	Ruling  string            `json:"ruling,omitempty"`
	Outputs []string          `json:"outputs,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Reason  string            `json:"reason,omitempty"`
	Delay   time.Duration     `json:"delay_ns,omitempty"`

	Error     string        `json:"error,omitempty"`
	Warnings  []string      `json:"warnings,omitempty"`
	Logs      []trialLog    `json:"logs"`
	BodyBytes int           `json:"body_bytes"`
	Call      time.Duration `json:"call_ns,omitempty"`
	Load      time.Duration `json:"load_ns,omitempty"`
	SHA256    string        `json:"sha256,omitempty"`

	// set is Headers in the order of their names.
	set message.Headers
}

type trialLog struct {
	Stream string `json:"stream"`
	Text   string `json:"text"`
}

// setVerdict fails a verdict that no route would accept.
func (t *trial) setVerdict(v pipeline.Verdict) error {
	t.Verdict = [...]string{pipeline.Send: "send", pipeline.Drop: "drop", pipeline.Refuse: "refuse"}[v.Choice]
	t.Outputs, t.Reason, t.set, t.Headers = v.Outputs, v.Reason, t.set.With(v.Headers...), map[string]string{}
	var err error
	for _, h := range t.set {
		t.Headers[h.Name] = h.Value.String()
		if failure := pipeline.CheckHeader(h.Name); failure != nil {
			err = failure
		}
	}
	return err
}

func (t *trial) setRuling(r pipeline.PolicyDecision) {
	t.Ruling = [...]string{pipeline.Park: "park", pipeline.Retry: "retry", pipeline.Divert: "divert", pipeline.Discard: "discard"}[r.Action]
	t.Delay = r.Delay
	if r.Action == pipeline.Divert {
		t.Outputs = []string{r.Output}
	}
}

func (t *trial) checkOutputs(routes []*config.Route) {
	for _, route := range routes {
		for _, name := range t.Outputs {
			if !slices.ContainsFunc(route.Rules.Outputs, func(o config.OutputRule) bool { return o.Name == name }) {
				t.Warnings = append(t.Warnings, fmt.Sprintf("route %q has no output %q, so it would not deliver this message", route.Rules.Name, name))
			}
		}
	}
}

// print leaves the error to the caller.
func (t *trial) print() {
	line := func(name, value string) {
		if value != "" {
			fmt.Printf("%-8s %s\n", name, harmless(value))
		}
	}
	for _, log := range t.Logs {
		line(log.Stream, log.Text)
	}
	var rest string
	switch {
	case len(t.Outputs) > 0:
		rest = " to " + strings.Join(t.Outputs, ", ")
	case t.Verdict == "send":
		rest = " to no output, so the message is unmatched"
	case t.Reason != "":
		rest = ": " + t.Reason
	case t.Delay > 0:
		rest = " after " + t.Delay.String()
	case t.Ruling == "retry":
		rest = " on the route's schedule"
	}
	if t.Verdict != "" {
		line("verdict", t.Verdict+rest)
	} else {
		line("ruling", t.Ruling+rest)
	}
	for _, h := range t.set {
		line("header", h.Name+": "+h.Value.String())
	}
	for _, warning := range t.Warnings {
		line("warning", warning)
	}
	if t.SHA256 != "" {
		line("time", fmt.Sprintf("%v for a body of %s, after %v to load", t.Call.Round(time.Microsecond), plural(t.BodyBytes, "byte"), t.Load.Round(time.Millisecond)))
	}
}

// trialLogger keeps what the guest prints, at any log level, and passes the host's own records on.
type trialLogger struct {
	slog.Handler
	trial *trial
}

func (trialLogger) Enabled(context.Context, slog.Level) bool { return true }

func (l trialLogger) WithAttrs(attrs []slog.Attr) slog.Handler {
	return trialLogger{l.Handler.WithAttrs(attrs), l.trial}
}

func (l trialLogger) Handle(ctx context.Context, r slog.Record) error {
	var printed trialLog
	for attr := range r.Attrs {
		switch attr.Key {
		case "stream":
			printed.Stream = attr.Value.String()
		case "text":
			printed.Text = attr.Value.String()
		}
	}
	if printed.Stream != "" {
		l.trial.Logs = append(l.trial.Logs, printed)
	} else if l.Handler.Enabled(ctx, r.Level) {
		return l.Handler.Handle(ctx, r)
	}
	return nil
}
