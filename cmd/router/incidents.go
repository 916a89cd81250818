package main

import (
	"log/slog"

	"wasmrouter/engine"
)

// incidents receives what the adapters report.
type incidents struct{ log *slog.Logger }

func (i *incidents) report(incident engine.Incident) {
	i.log.Error("incident", "route", incident.Route, "kind", incident.Kind, "messages", incident.Messages, "detail", incident.Detail, "fix", incident.Fix)
}
